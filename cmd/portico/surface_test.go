package main

import (
	"flag"
	"go/ast"
	"go/types"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"go.uber.org/zap"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/admin"
	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/cli"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/internal/report"
	"github.com/portico-proxy/portico/internal/status"
	"github.com/portico-proxy/portico/internal/store"
	"github.com/portico-proxy/portico/reconcile"
	"github.com/portico-proxy/portico/xds"
)

// TestPublicSurface pins every name that users build on. surface.golden shows
// additions in a diff, and -update rewrites it. surface.released lists what has
// been released and may never change or go, so -update leaves it alone.
func TestPublicSurface(t *testing.T) {
	var lines []string
	add := func(kind string, names []string) {
		for _, name := range slices.Sorted(slices.Values(names)) {
			lines = append(lines, strings.TrimSpace(kind+" "+name)+"\n")
		}
	}
	for _, cmd := range slices.Concat(commands, oldPrograms) {
		names := []string{""}
		flagsOf(cmd).VisitAll(func(f *flag.Flag) { names = append(names, "-"+f.Name+"="+f.DefValue) })
		add("command "+titleOf(cmd), names)
	}
	add("annotation", annotation.AllKeys())
	add("policy", annotation.PolicyNames())
	add("condition", constants(t, "ConditionType"))
	add("reason", constants(t, "Reason"))
	for _, family := range ownMetrics(t) {
		add("metric", []string{metricName(family)})
	}
	add("resource", resourceNames(t))
	add("json", jsonFields("status", reflect.TypeFor[report.Status]()))
	add("json", jsonFields("explain", reflect.TypeFor[report.Explanation]()))
	add("json", jsonFields("kubectl-get", reflect.TypeFor[report.List]()))
	add("json", jsonFields("kubectl-status", reflect.TypeFor[report.Fleet]()))
	add("go", goAPI(t, "envoy", "reconcile", "xds"))
	golden(t, "testdata/surface.golden", strings.Join(lines, ""))

	released, err := os.ReadFile("testdata/surface.released")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(released)) {
		if !slices.Contains(lines, line) {
			t.Errorf("this was released, and is now gone or changed: %s", line)
		}
	}
}

func golden(t *testing.T, path, got string) {
	t.Helper()
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(strings.Split(string(want), "\n"), strings.Split(got, "\n")); diff != "" {
		t.Errorf("%s is stale; if the change is meant, run make update:\n%s", path, diff)
	}
}

// constants lists the values of one of the model's string types.
func constants(t *testing.T, typeName string) (values []string) {
	for _, file := range sourceOf(t, "internal/model") {
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.ValueSpec); ok && spec.Type != nil && types.ExprString(spec.Type) == typeName {
				values = append(values, strings.Trim(types.ExprString(spec.Values[0]), `"`))
			}
		}
	}
	return values
}

func ownMetrics(t *testing.T) []*dto.MetricFamily {
	registry := prometheus.NewRegistry()
	xds.NewServer(xds.Options{Log: zap.NewNop(), Metrics: registry})
	// Some metrics have a series only for a Service that ends TLS.
	outcomes, db := store.New(), model.Name{Namespace: "ns", Name: "db"}
	credentials := &model.Credentials{Certificate: model.SecretRef{Name: "db", Info: &model.CertificateInfo{}}}
	outcomes.Post(map[model.Name]store.Entry{db: {Outcome: &model.Outcome{Service: db, Backends: []model.Backend{{TLS: credentials}}}}})
	admin.New(admin.Config{Store: outcomes, Self: func() status.Replica { return status.Replica{} }, Staleness: func() time.Duration { return 0 }, Unreadable: func() int { return 0 }, Metrics: registry})
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(families, func(f *dto.MetricFamily) bool { return !strings.HasPrefix(f.GetName(), "portico_") })
}

func metricName(family *dto.MetricFamily) string {
	var labels []string
	for _, label := range family.GetMetric()[0].GetLabel() {
		labels = append(labels, label.GetName())
	}
	if len(labels) == 0 {
		return family.GetName()
	}
	return family.GetName() + "{" + strings.Join(labels, ",") + "}"
}

const everyMode = `
apiVersion: v1
kind: Service
metadata:
  namespace: ns
  name: node-port
  annotations: {portico/expose: "true"}
spec:
  type: NodePort
  ports: [{name: a, port: 53, nodePort: 30053}, {name: b, port: 53, nodePort: 30053, protocol: UDP}]
---
apiVersion: v1
kind: Service
metadata:
  namespace: ns
  name: chosen
  annotations: {portico/expose: "SNI, Tunneling, 80, 8080:80", portico/hostnames: a.example.com}
spec:
  ports: [{name: http, port: 80}]
`

func resourceNames(t *testing.T) (names []string) {
	source := reconcile.Files([]string{cli.StdinPath}, strings.NewReader(everyMode))
	planner, err := reconcile.Once(t.Context(), plan.Config{SNIPort: 443, TunnelPort: 8088}, source, zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	var changes []model.Change
	for _, o := range planner.Outcomes() {
		changes = append(changes, model.Change{Service: o.Service, New: o})
	}
	translator := envoy.NewTranslator(envoy.Options{SNIPort: 443, TunnelPort: 8088})
	resources, _ := translator.Apply(changes)
	for _, r := range slices.Concat(resources, translator.Tunnels(), translator.SNI()) {
		names = append(names, r.Type[strings.LastIndex(r.Type, ".")+1:]+" "+r.Name)
	}
	return names
}

func jsonFields(path string, t reflect.Type) (names []string) {
	if t.Kind() == reflect.Slice {
		return jsonFields(path+"[]", t.Elem())
	}
	if t.Kind() == reflect.Pointer {
		return jsonFields(path, t.Elem())
	}
	if t.Kind() != reflect.Struct || t.PkgPath() != module+"internal/report" && t.PkgPath() != module+"internal/model" {
		return []string{path}
	}
	for field := range t.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); field.Anonymous {
			names = append(names, jsonFields(path, field.Type)...)
		} else if name != "-" && field.IsExported() {
			names = append(names, jsonFields(path+"."+name, field.Type)...)
		}
	}
	return names
}
