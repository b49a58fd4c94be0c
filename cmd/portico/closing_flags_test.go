package main

import (
	"flag"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/cli"
	"github.com/portico-proxy/portico/internal/model"
)

// flagSamples has values for each flag of serve that could reach Envoy's resources.
// They must leave the Services of electedInEveryMode served: a flag that takes a Service
// away closes its connections, of course.
var flagSamples = map[string][]string{
	"accept-proxy-protocol":             {"true"},
	"access-log":                        {"true"},
	"auto-ports":                        {"20000-20010", "21000-21010"},
	"backend-cidrs":                     {"10.0.0.0/8", "10.0.0.0/16"},
	"backends-from":                     {"endpointslices"},
	"bind-address":                      {"192.0.2.1", "::"},
	"cluster-domain":                    {"a.example", "b.example"},
	"default-load-balancer":             {"true"},
	"downstream-tcp-keepalive-interval": {"7s", "8s"},
	"downstream-tcp-keepalive-probes":   {"2", "3"},
	"downstream-tcp-keepalive-time":     {"7s", "8s"},
	"envoy-admin-port":                  {"9100", "9101"},
	"envoy-admin-socket":                {"/a", "/b"},
	"default=accept-proxy-protocol":     {"true"},
	"default=connect-timeout":           {"2s", "3s"},
	"default=deny-ranges":               {"192.0.2.0/24", "198.51.100.0/24"},
	"default=idle-timeout":              {"1h", "2h"},
	"default=max-connections":           {"5", "6"},
	"default=proxy-protocol":            {"v1", "v2"},
	"default=source-ranges":             {"192.0.2.0/24", "198.51.100.0/24"},
	"envoy-descriptors":                 {"10000", "20000"},
	"envoy-memory":                      {"1Gi", "2Gi"},
	"envoy-workers":                     {"1", "4"},
	"namespace-policy":                  {"true"},
	"envoy-sni-port":                    {"443", "444"},
	"envoy-stats-address":               {"192.0.2.1", "192.0.2.2"},
	"envoy-stats-port":                  {"8100", "8101"},
	"envoy-tunneling-port":              {"8088", "8089"},
	"expose-annotation-key":             {"portico/expose", "portico/expose,other/expose"},
	"load-balancer-class":               {"a/b", "c/d"},
	"zone":                              {"a", "b"},
	"node-name":                         {"a"},
	"reserved-ports":                    {"1", "2"},
	"sni-listener-idle-timeout":         {"1h", "2h"},
	"tunneling-connection-idle-timeout": {"1h", "2h"},
	"tunneling-stream-idle-timeout":     {"1h", "2h"},
	"upstream-tcp-keepalive-interval":   {"7s", "8s"},
	"upstream-tcp-keepalive-probes":     {"2", "3"},
	"upstream-tcp-keepalive-time":       {"7s", "8s"},
}

// flagsWithoutSamples choose the Services, or shape no Service's listener or cluster.
var flagsWithoutSamples = []string{
	"f", "kubeconfig", "name", "namespace", "remote-ttl", "external-names", "front-service", "envoy-placeholder-port", "publish-address",
	"listen-address", "admin-address", "envoy-node-name", "tls-cert", "tls-key", "tls-client-ca", "drain-timeout", "log-debug", "log-format",
	"admission-address", "admission-cert", "admission-key",
	"handover-socket", // It comes with a new pod, and so with a new Envoy.
	"default",         // Its keys have the samples.
}

const electedInEveryMode = `
apiVersion: v1
kind: Namespace
metadata: {name: default, annotations: {portico/idle-timeout: 3h}}
---
apiVersion: v1
kind: Service
metadata: {name: db, annotations: {portico/expose: "5432,SNI,Tunneling", portico/hostnames: db.example.com, portico/active: elect}}
spec: {ports: [{port: 5432}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: db, labels: {kubernetes.io/service-name: db}}
addressType: IPv4
ports: [{port: 5432}]
endpoints: [{addresses: [10.0.0.1], targetRef: {kind: Pod, name: db-0}}]
`

// served is what Envoy has for electedInEveryMode.
type served struct {
	listeners map[string]*listenerv3.Listener
	// active has the elected cluster, and the address of its host's check.
	active []proto.Message
	// probePort is where the kubelet asks whether Envoy is ready.
	probePort uint32
}

// servedWith sets one flag, or with no value leaves it out.
func servedWith(t *testing.T, name, value string) served {
	flags := map[string]string{"envoy-sni-port": "443", "envoy-tunneling-port": "8088", "envoy-memory": "1Gi", name: value}
	f := cli.NewFlags()
	o := cli.DeclareServe(f)
	for name, value := range flags {
		if value == "" {
			continue
		}
		if flag, key, keyed := strings.Cut(name, "="); keyed {
			name, value = flag, key+"="+value
		}
		if err := f.Set(name, value); err != nil {
			t.Fatalf("-%s: %v", name, err)
		}
	}
	if err := cli.CompleteServe(o, f.Given()); err != nil {
		t.Fatalf("-%s: %v", name, err)
	}
	o.Files, o.Plan.ElectAlone, o.Plan.NamespacesOptional = []string{cli.StdinPath}, true, true
	planner, err := o.PlanOnce(t.Context(), strings.NewReader(electedInEveryMode), io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	outcome, translator := planner.Outcomes()[0], envoy.NewTranslator(o.Envoy)
	resources, errs := translator.Apply([]model.Change{{Service: outcome.Service, New: outcome}})
	if errs != nil {
		t.Fatal(errs)
	}
	s := served{listeners: map[string]*listenerv3.Listener{}}
	for _, r := range slices.Concat(resources, translator.SNI()) {
		if l, is := r.Message.(*listenerv3.Listener); is && r.Name == model.StatsListener {
			s.probePort = l.Address.GetSocketAddress().GetPortValue()
		}
		if r.Name == model.StatsListener {
			continue
		}
		switch m := r.Message.(type) {
		case *listenerv3.Listener:
			s.listeners[r.Name] = m
		case *clusterv3.Cluster:
			s.active = append(s.active, m)
		case *endpointv3.ClusterLoadAssignment:
			s.active = append(s.active, m.Endpoints[0].LbEndpoints[0].GetEndpoint().HealthCheckConfig)
		}
	}
	if s.listeners["default/db-5432"] == nil || len(s.active) != 2 {
		t.Fatalf("with -%s=%s the Service is not served: %v", name, value, outcome.Problems)
	}
	return s
}

// closesOnChangeTo follows Envoy's rule: a listener may only gain filter chains. And some
// balancers close the connections of a pod that is no longer ready.
func (s served) closesOnChangeTo(next served) bool {
	if s.probePort != next.probePort {
		return true
	}
	for name, old := range s.listeners {
		now := proto.CloneOf(next.listeners[name])
		if now == nil {
			return true
		}
		old = proto.CloneOf(old) // A chain without filters denies clients, and so has no connections.
		old.FilterChains = slices.DeleteFunc(old.FilterChains, func(chain *listenerv3.FilterChain) bool { return chain.Filters == nil })
		now.FilterChains = slices.DeleteFunc(now.FilterChains, func(chain *listenerv3.FilterChain) bool {
			return !slices.ContainsFunc(old.FilterChains, func(c *listenerv3.FilterChain) bool { return proto.Equal(c, chain) })
		})
		if !proto.Equal(old, now) {
			return true
		}
	}
	return false
}

// A restart of Portico with other flags reconfigures running Envoys. The chart and
// the docs must know each flag with which that closes connections, or puts those of
// an active/passive Service out of a failover's reach.
func TestFlagsThatCloseConnections(t *testing.T) {
	flagsOf(serveCommand).VisitAll(func(f *flag.Flag) {
		if flagSamples[f.Name] == nil && !slices.Contains(flagsWithoutSamples, f.Name) {
			t.Errorf("add -%s to flagSamples, or to flagsWithoutSamples if it cannot change a listener or a cluster", f.Name)
		}
	})
	var chartFile strings.Builder
	var closing, detaching []string
	for _, name := range slices.Sorted(maps.Keys(flagSamples)) {
		samples := flagSamples[name]
		without, first, last := servedWith(t, name, ""), servedWith(t, name, samples[0]), servedWith(t, name, samples[len(samples)-1])
		var closesWhen []string
		for change, closes := range map[string]bool{
			"added":   without.closesOnChangeTo(first),
			"removed": first.closesOnChangeTo(without),
			// A switch can be written in two ways, of which one may be "=false".
			"changed": first.closesOnChangeTo(last) || len(samples) == 1 && without.closesOnChangeTo(first),
		} {
			if closes {
				closesWhen = append(closesWhen, change)
			}
		}
		if slices.Sort(closesWhen); closesWhen != nil {
			closing = append(closing, name)
			chartFile.WriteString(name + ": [" + strings.Join(closesWhen, ", ") + "]\n")
		} else if !slices.EqualFunc(without.active, first.active, proto.Equal) || !slices.EqualFunc(first.active, last.active, proto.Equal) {
			detaching = append(detaching, name)
		}
	}
	checkChartFile(t, "closing-flags.yaml", "The flags of `portico serve`, and the changes\n# to each, that make a running Envoy close connections.", []byte(chartFile.String()))

	page, err := os.ReadFile(filepath.Join(root, "docs/how-it-works/rollouts.md"))
	if err != nil {
		t.Fatal(err)
	}
	for heading, want := range map[string][]string{"Flags that close connections": closing, "Flags that a failover cannot follow": detaching} {
		_, section, _ := strings.Cut(string(page), "## "+heading+"\n")
		section, _, _ = strings.Cut(section, "\n#")
		named := slices.DeleteFunc(slices.Sorted(maps.Keys(flagSamples)), func(name string) bool { return !strings.Contains(section, "`-"+name+"`") })
		if diff := cmp.Diff(want, named); diff != "" {
			t.Errorf("the flags under %q in docs/how-it-works/rollouts.md (-want +got):\n%s", heading, diff)
		}
	}
}
