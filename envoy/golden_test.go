package envoy

import (
	"bytes"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	"github.com/portico-proxy/portico/internal/model"
)

var update = flag.Bool("update", false, "rewrite the files in testdata")

// golden compares messages with a file in testdata. A file there that ends in
// .golden.yaml must be a whole configuration: an end-to-end test has Envoy validate it.
func golden(t *testing.T, name string, messages ...proto.Message) {
	t.Helper()
	var documents [][]byte
	for _, m := range messages {
		document, err := YAML(m)
		if err != nil {
			t.Fatal(err)
		}
		documents = append(documents, document)
	}
	got, path := bytes.Join(documents, []byte("---\n")), filepath.Join("testdata", name)
	if *update {
		if err := os.WriteFile(path, got, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), string(got)); diff != "" {
		t.Errorf("%s differs; -update rewrites it (-want +got):\n%s", path, diff)
	}
}

func TestStatic(t *testing.T) {
	members := backend(func(b *model.Backend) {
		e := b.Endpoints
		e[0].Tier, e[0].Weight = 2, 90
		e[1].Tier, e[1].Weight, e[1].Origin.Service = 2, 10, model.Name{Namespace: "shop", Name: "green"}
		e[2].Tier, e[2].Origin = 7, model.Origin{Cluster: "east", Service: b.Service}
	})
	three := pods("10.0.0.1:80", "10.0.0.2:80", "10.0.0.3:80")
	for name, c := range map[string]struct {
		options  Options
		services []*model.Outcome
	}{
		"empty": {options: bothShared},
		"tcp":   {services: []*model.Outcome{service("web", 30080), service("no-pods", 30081, pods())}},
		"settings": {services: []*model.Outcome{
			service("db", 5432, ranges("192.0.2.0/24", "2001:db8::/32"), idle(time.Hour), capped(100), balance(model.LeastConnections), sendProxy(2),
				frontend(func(f *model.Frontend) { f.Addresses, f.AcceptProxy = addrs("0.0.0.0", "::"), true })),
			service("sticky", 80, pods("10.0.0.1:80", "10.0.0.1:81", "[fd00::1]:80"), balance(model.SourceIP)),
		}},
		"udp": {services: []*model.Outcome{
			service("dns", 53, udp, ranges("192.0.2.0/24", "2001:db8::/32"), healthChecked(8080, "/health")),
			service("game", 7777, udp, three, active(model.Elect, model.Disconnected, model.Open, model.Held)),
		}},
		"denied": {bothShared, []*model.Outcome{
			service("api", 443, ranges("192.0.2.0/24", "198.51.100.7/32"), denied("192.0.2.1/32"), denied("198.51.100.0/24"),
				sni("api.example.com"), tunnel("api.shop.svc.cluster.local:443")),
			service("ipv6-only", 80, denied("0.0.0.0/0")),
			service("dns", 53, udp, denied("192.0.2.1/32")),
		}},
		"health": {services: []*model.Outcome{
			service("same-port", 80, sendProxy(1), healthChecked(0, "")),
			service("other-port", 81, sendProxy(1), healthChecked(10254, "/healthz")),
		}},
		"active": {Options{StatsAddresses: addrs("::")}, []*model.Outcome{
			service("elect", 5432, three, active(model.Elect, model.Disconnected, model.Open, model.Held)),
			service("probe", 5433, healthChecked(8008, "/primary"), active(model.Probe)),
		}},
		"shared": {Options{SNIPort: 6443, TunnelPort: 8088, AcceptProxy: true}, []*model.Outcome{
			onlyShared(service("api", 443, ranges("192.0.2.0/24", "198.51.100.0/24"), sni("api.example.com"), tunnel("api.shop.svc.cluster.local:443"))),
			onlyShared(service("any", 443, idle(time.Hour), sni("*.example.com"), tunnel("any.shop.svc.cluster.local:443"))),
			closedName("closed", "closed.example.com"),
		}},
		"pool-logged": {Options{SNIPort: 6443, TunnelPort: 8088, AccessLog: true}, []*model.Outcome{
			service("pool", 443, three, members, sni("pool.example.com"), tunnel("pool.shop.svc.cluster.local:443")),
			service("dns", 53, udp, pods("10.0.0.1:53")),
		}},
		"host-network": {Options{ExclusivePorts: true, AdminSocket: "/run/portico/admin.sock", StatsAddresses: addrs("10.1.0.1"), StatsPort: 18002}, []*model.Outcome{
			service("db", 5432, active(model.Exclusive), pods("10.0.0.1:80"), frontend(func(f *model.Frontend) {
				f.Addresses, f.Freebind = addrs("203.0.113.1", "2001:db8::1"), true
				f.Name = model.OnAddress(f.Name, f.Addresses[0])
			})),
		}},
		"legacy": {Options{
			SNIPort: 6443, LegacyStats: true, SharedAccessLog: true,
			Downstream: Keepalive{Time: 1500 * time.Millisecond, Probes: 1000}, Upstream: Keepalive{Time: 24 * time.Hour, Interval: 5 * time.Second},
		}, []*model.Outcome{
			service("api", 30443, sni("api.example.com"), backend(func(b *model.Backend) { b.Port.Name = "https" })),
		}},
	} {
		t.Run(name, func(t *testing.T) {
			config, err := Static(c.options, c.services)
			if err != nil {
				t.Fatal(err)
			}
			golden(t, name+".golden.yaml", config)

			slices.Reverse(c.services)
			if reversed, _ := Static(c.options, c.services); !proto.Equal(config, reversed) {
				t.Error("the order of the Services shows in the configuration")
			}
		})
	}
}

func TestStaticNamesEveryInvalidService(t *testing.T) {
	_, err := Static(bothShared, []*model.Outcome{service("a", 1, sni("a*.example.com")), service("b", 2), service("c", 0)})
	if err == nil || !strings.Contains(err.Error(), "shop/a: ") || !strings.Contains(err.Error(), "shop/c: ") || strings.Contains(err.Error(), "shop/b") {
		t.Errorf("got %v, want an error that names shop/a and shop/c", err)
	}
}

// TestServed shows what a static configuration cannot: EDS and RDS.
func TestServed(t *testing.T) {
	translator := NewTranslator(Options{TunnelPort: 8088})
	resources, errs := translator.Apply(changesTo(onlyShared(service("db", 5432, capped(10), tunnel("db:5432")))))
	if errs != nil {
		t.Fatal(errs)
	}
	var all, edited []proto.Message
	for _, r := range append(resources, translator.Tunnels()...) {
		if r.Name != model.StatsListener {
			all = append(all, r.Message)
		}
		m := proto.Clone(r.Message)
		if WithoutADS(m); !proto.Equal(m, r.Message) {
			edited = append(edited, m)
		}
	}
	golden(t, "served.yaml", all...)
	golden(t, "served-without-ads.yaml", edited...)
}

func TestBootstrap(t *testing.T) {
	for name, o := range map[string]BootstrapOptions{
		"bootstrap":         {},
		"bootstrap-sockets": {XDSAddress: "unix:/run/portico/xds.sock", AdminSocket: "/run/portico/admin.sock", MaxHeap: 8 << 30, LegacyStats: true},
		"bootstrap-central": {XDSAddress: "portico.example.svc:8001", NodeID: "edge", AdminPort: 9901, StateOfTheWorld: true, FullStats: true, MaxConnections: 500},
	} {
		config, err := Bootstrap(o)
		if err != nil {
			t.Fatal(err)
		}
		golden(t, name+".golden.yaml", config)
	}
}

func TestBootstrapWithTLS(t *testing.T) {
	tls := &ClientTLS{CA: "/tls/ca.crt", Cert: "/tls/tls.crt", Key: "/tls/tls.key", SecretsDir: "/etc/envoy"}
	config, err := Bootstrap(BootstrapOptions{XDSAddress: "portico.example.svc:8001", TLS: tls})
	if err != nil {
		t.Fatal(err)
	}
	files, err := tls.Secrets()
	if err != nil {
		t.Fatal(err)
	}
	text, err := YAML(config)
	if err != nil {
		t.Fatal(err)
	}
	messages := []proto.Message{config.StaticResources.Clusters[0].TransportSocket}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if !bytes.Contains(text, []byte("path: "+path+"\n")) {
			t.Errorf("the bootstrap does not refer to %s", path)
		}
		messages = append(messages, files[path])
	}
	golden(t, "tls.yaml", messages...)
}

func TestBootstrapMistakes(t *testing.T) {
	for _, c := range []struct {
		options BootstrapOptions
		want    string
	}{
		{BootstrapOptions{XDSAddress: "portico"}, "is not HOST:PORT or unix:PATH"},
		{BootstrapOptions{XDSAddress: "http://portico"}, "has no port"},
		{BootstrapOptions{XDSAddress: "portico:0"}, "has no port"},
		{BootstrapOptions{XDSAddress: "portico:65536"}, "has no port"},
		{BootstrapOptions{XDSAddress: "unix:"}, "has no path"},
		{BootstrapOptions{TLS: &ClientTLS{Cert: "c", Key: "k", SecretsDir: "d"}}, "needs a CA file"},
		{BootstrapOptions{TLS: &ClientTLS{CA: "a", Cert: "c", SecretsDir: "d"}}, "both a certificate and its key"},
		{BootstrapOptions{TLS: &ClientTLS{CA: "a"}}, "needs a folder"},
		{BootstrapOptions{XDSAddress: "unix:/s", TLS: &ClientTLS{CA: "a", SecretsDir: "d"}}, "needs a server name"},
	} {
		if _, err := Bootstrap(c.options); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v, want %q", c.options, err, c.want)
		}
	}
}
