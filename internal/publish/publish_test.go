package publish

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/internal/store"
	"github.com/portico-proxy/portico/xds"
)

const sniPort, tunnelPort = 443, 8088

// pipeline is the way from an object to the xDS server.
type pipeline struct {
	*Publisher
	config  plan.Config
	planner *plan.Planner
}

func newPipeline(log *zap.Logger) *pipeline {
	config := plan.Config{SNIPort: sniPort, TunnelPort: tunnelPort}
	translator := envoy.NewTranslator(envoy.Options{SNIPort: sniPort, TunnelPort: tunnelPort, StatsPort: 8002, AdminPort: 9001})
	return &pipeline{New(translator, xds.NewServer(xds.Options{}), nil, store.New(), log), config, plan.New(config)}
}

func (p *pipeline) see(objects ...runtime.Object) {
	for _, o := range objects {
		p.planner.Set(p.config.Parse("", o))
	}
	changes, onNode := p.planner.Flush()
	p.Publish(changes, onNode, time.Now())
}

func (p *pipeline) entry(n int) store.Entry {
	entry, _ := p.store.Get(nameOf(n))
	return entry
}

func nameOf(n int) model.Name { return model.Name{Namespace: fmt.Sprint("team-", n), Name: "web"} }

func service(n int, expose string) *corev1.Service {
	s := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: nameOf(n).Namespace, Name: "web", Annotations: map[string]string{"portico/expose": expose}},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 80, NodePort: int32(30000 + n)}}},
	}
	if expose == "SNI" {
		s.Annotations["portico/hostnames"] = nameOf(n).Namespace + ".example.com"
	}
	return s
}

// slice has three pods, of which the last differs by round.
func slice(n, round int) *discoveryv1.EndpointSlice {
	s := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: nameOf(n).Namespace, Name: "web", Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Port: new(int32(8080))}},
	}
	for _, last := range []int{1, 2, 3 + round%250} {
		s.Endpoints = append(s.Endpoints, discoveryv1.Endpoint{Addresses: []string{fmt.Sprintf("10.%d.%d.%d", n/256, n%256, last)}})
	}
	return s
}

func TestOneLinePerVersion(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	p := newPipeline(zap.New(core))
	first := []runtime.Object{}
	for n := range 201 {
		first = append(first, service(n, "true"), slice(n, 0))
	}
	step := func(name string, objects []runtime.Object, want ...string) {
		t.Helper()
		p.see(objects...)
		var got []string
		for _, line := range logs.TakeAll() {
			fields := line.ContextMap()
			got = append(got, fmt.Sprint(line.Level, " ", fields["changed"], " ", fields["removed"], " ", fields["reason"]))
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: -want +got:\n%s", name, diff)
		}
	}
	step("the first plan", first, "info <nil> <nil> <nil>")
	step("nothing new", first)
	step("an endpoint", []runtime.Object{slice(200, 1)}, "info [Cluster team-200/web-30200] <nil> <nil>")
	if got := p.entry(200).Sequence; got != 1 {
		t.Errorf("an endpoint moved the Service's sequence to %d", got)
	}
	step("a mistake", []runtime.Object{service(1, "yes")},
		"info <nil> [Cluster team-1/web-30001 Listener team-1/web-30001] <nil>", "warn <nil> <nil> InvalidAnnotation")
	step("is told once", []runtime.Object{slice(1, 1)})
}

func TestNACKsFindTheirServices(t *testing.T) {
	const listener, cluster = "type.googleapis.com/envoy.config.listener.v3.Listener", "type.googleapis.com/envoy.config.cluster.v3.Cluster"
	p := newPipeline(zap.NewNop())
	p.see(service(1, "true, 80"), service(2, "SNI"), service(3, "true"))
	got := map[string]model.Rejection{}
	for resource, why := range map[xds.Key]string{
		{Type: listener, Name: "team-1/web-30001:80@2001:db8::1"}: "held",
		{Type: listener, Name: "team-1/web-30001"}:                "taken",
		{Type: cluster, Name: "team-3/web-30003"}:                 "invalid",
		{Type: listener, Name: "team-3/web-30003"}:                "held",
		{Type: listener, Name: model.SNIListener}:                 "taken",
		{Type: listener, Name: model.StatsListener}:               "in use",
		{Type: listener, Name: "gone/web-1"}:                      "gone",
	} {
		p.addRejection(got, resource, why)
	}
	tcp := func(number uint16) model.Port { return model.Port{Number: number, Protocol: model.TCP} }
	want := map[string]model.Rejection{
		"team-1/web":        {Ports: []model.Port{tcp(80), tcp(30001)}, Why: "held"},
		"team-3/web":        {Why: "invalid"},
		model.SNIListener:   {Ports: []model.Port{tcp(sniPort)}, Why: "taken"},
		model.StatsListener: {Why: "in use"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestAFirstPlanCostsInProportionToItsSize(t *testing.T) {
	for _, mode := range []string{"SNI", "Tunneling"} {
		allocationsEach := func(services int) float64 {
			var objects []runtime.Object
			for n := range services {
				objects = append(objects, service(n, mode))
			}
			return testing.AllocsPerRun(1, func() { newPipeline(zap.NewNop()).see(objects...) }) / float64(services)
		}
		if few, many := allocationsEach(100), allocationsEach(1000); many > 1.2*few {
			t.Errorf("%s: a Service takes %.0f allocations among 1,000, and %.0f among 100", mode, many, few)
		}
	}
}
