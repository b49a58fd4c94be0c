package envoy

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/portico-proxy/portico/internal/model"
)

var shortTypes = map[string]string{clusterType: "cluster", endpointsType: "endpoints", listenerType: "listener", routesType: "routes"}

// step applies changes, and sums up what is emitted: "-" marks a removal, and
// only the shared resources are named.
func step(t *testing.T, translator *Translator, changes []model.Change) string {
	t.Helper()
	resources, errs := translator.Apply(changes)
	if errs != nil {
		t.Fatal(errs)
	}
	return summary(slices.Concat(resources, translator.Tunnels(), translator.SNI()))
}

func summary(resources []Resource) string {
	var words []string
	for _, r := range resources {
		word := shortTypes[r.Type]
		if !strings.Contains(r.Name, "/") {
			word += ":" + r.Name
		}
		if r.Message == nil {
			word = "-" + word
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestWhatAnEditEmits(t *testing.T) {
	const both = "routes:tunneling_listener listener:sni_listener"
	moved := pods("10.0.0.3:80")
	renamed := backend(func(b *model.Backend) { b.Endpoints[0].Origin.Pod = "other" })
	for name, c := range map[string]struct {
		before, after []edit
		logged        bool
		want          string
	}{
		"nothing":            {},
		"a skipped endpoint": {after: []edit{backend(func(b *model.Backend) { b.Skipped = []model.Skipped{{Why: "not ready"}} })}},
		"a pod's name":       {after: []edit{renamed}},
		"a logged name":      {after: []edit{renamed}, logged: true, want: "cluster"},
		"a pod's node":       {after: []edit{backend(func(b *model.Backend) { b.Endpoints[0].Origin.Node = "n" })}, logged: true},
		"the mode":           {after: []edit{frontend(func(f *model.Frontend) { f.Mode = model.LoadBalancer })}},
		"an equal check":     {before: []edit{healthChecked(0, "")}, after: []edit{healthChecked(0, "")}},

		"endpoints":            {after: []edit{moved}, want: "cluster"},
		"the last pod":         {after: []edit{pods()}, want: "cluster"},
		"a weight":             {after: []edit{backend(func(b *model.Backend) { b.Endpoints[0].Weight = 9 })}, want: "cluster"},
		"capped endpoints":     {before: []edit{capped(5)}, after: []edit{capped(5), moved}, want: "endpoints"},
		"checked endpoints":    {before: []edit{healthChecked(0, ""), sendProxy(2)}, after: []edit{healthChecked(0, ""), sendProxy(2), pods()}, want: "endpoints"},
		"counted endpoints":    {before: []edit{balance(model.LeastConnections)}, after: []edit{balance(model.LeastConnections), moved}, want: "endpoints"},
		"hashed endpoints":     {before: []edit{balance(model.SourceIP)}, after: []edit{balance(model.SourceIP), moved}, want: "endpoints"},
		"a switch of the pods": {before: []edit{active(model.Elect, model.Open, model.Held)}, after: []edit{active(model.Elect, model.Disconnected, model.Open)}, want: "endpoints"},

		"balance":         {after: []edit{balance(model.SourceIP)}, want: "cluster endpoints"},
		"PROXY to pods":   {after: []edit{sendProxy(1)}, want: "cluster"},
		"connect timeout": {after: []edit{backend(func(b *model.Backend) { b.ConnectTimeout = time.Second })}, want: "cluster"},
		"a first cap":     {after: []edit{capped(5)}, want: "cluster endpoints"},
		"another cap":     {before: []edit{capped(5)}, after: []edit{capped(6)}, want: "cluster endpoints"},
		"no more cap":     {before: []edit{capped(5)}, want: "-endpoints cluster"},
		"a check's path":  {before: []edit{healthChecked(0, "/a")}, after: []edit{healthChecked(0, "/b")}, want: "cluster endpoints"},

		"idle timeout":       {after: []edit{idle(time.Minute)}, want: "listener " + both},
		"deny ranges":        {after: []edit{denied("192.0.2.0/24")}, want: "listener " + both},
		"ranges":             {after: []edit{ranges("192.0.2.0/24")}, want: "listener " + both},
		"PROXY from clients": {after: []edit{frontend(func(f *model.Frontend) { f.AcceptProxy = true })}, want: "listener"},
		"addresses":          {after: []edit{frontend(func(f *model.Frontend) { f.Addresses = addrs("::") })}, want: "listener"},
	} {
		t.Run(name, func(t *testing.T) {
			options := bothShared
			options.AccessLog = c.logged
			translator := NewTranslator(options)
			with := func(edits []edit) []model.Change {
				return changesTo(service("db", 5432, append(edits, sni("db.example.com"), tunnel("db:5432"))...))
			}
			step(t, translator, with(c.before))
			if got := step(t, translator, with(c.after)); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestLifeOfAService(t *testing.T) {
	translator := NewTranslator(bothShared)
	gone := model.Change{Service: model.Name{Namespace: "shop", Name: "a"}}
	for _, c := range []struct {
		what    string
		changes []model.Change
		want    string
	}{
		{"start", nil, "cluster:service_stats listener:service_stats listener:tunneling_listener routes:tunneling_listener listener:sni_listener"},
		{"no change", nil, ""},
		{"added", changesTo(service("a", 53, udp)), "cluster endpoints listener"},
		{"its pods move", changesTo(service("a", 53, udp, pods("10.0.0.9:53"))), "endpoints"},
		{"another takes its port", append(changesTo(service("b", 53, udp)), gone), "-cluster -endpoints -listener cluster endpoints listener"},
		{"added and gone in one batch", append(changesTo(service("a", 80, sni("a.example.com"))), gone), ""},
		{"back on a shared port", changesTo(onlyShared(service("a", 80, sni("a.example.com")))), "cluster listener:sni_listener"},
		{"gone", []model.Change{gone}, "-cluster listener:sni_listener"},
	} {
		if got := step(t, translator, c.changes); got != c.want {
			t.Errorf("%s: got %q, want %q", c.what, got, c.want)
		}
	}
}

func TestSNIListenerIsBuiltOnlyOnRequest(t *testing.T) {
	translator := NewTranslator(bothShared)
	step(t, translator, nil)
	for i := range 3 {
		resources, _ := translator.Apply(changesTo(onlyShared(service(fmt.Sprint("s", i), 443, sni(fmt.Sprint(i, ".example.com"))))))
		if got := summary(resources); got != "cluster" || !translator.SNIPending() {
			t.Fatalf("got %q and pending %v, want the cluster alone and the listener pending", got, translator.SNIPending())
		}
	}
	if len(translator.SNI()) != 1 || translator.SNIPending() || translator.SNI() != nil {
		t.Error("want the listener once")
	}
	if off := NewTranslator(Options{}); off.SNIPending() || off.SNI() != nil {
		t.Error("got an SNI listener though it is off")
	}
}

func TestAnInvalidServiceAffectsNoOther(t *testing.T) {
	for want, bad := range map[string]edit{
		"LoadBalancingWeight":        backend(func(b *model.Backend) { b.Endpoints[0].Weight = 0 }),
		"more than 32 bits":          backend(func(b *model.Backend) { b.Endpoints[0].Weight = math.MaxUint32 }),
		"is not an address and port": backend(func(b *model.Backend) { b.Endpoints[0].Address = netip.AddrPort{} }),
		"HttpHealthCheck.Path":       healthChecked(0, "/a\nb"),
		"no address to bind":         frontend(func(f *model.Frontend) { f.Addresses = nil }),
		"0 routes":                   frontend(func(f *model.Frontend) { f.Routes = nil }),
		"empty list of source":       frontend(func(f *model.Frontend) { f.Routes[0].Sources = []netip.Prefix{} }),
		"is not a server name":       sni("a*b.example.com"),
		"VirtualHost.Domains":        tunnel("a\nb:80"),
		"Route.Cluster": func(o *model.Outcome, f *model.Frontend, b *model.Backend) { // only inside an Any
			udp(o, f, b)
			f.Routes[0].Backend = ""
		},
	} {
		t.Run(want, func(t *testing.T) {
			translator := NewTranslator(bothShared)
			good := service("a", 80, sni("a.example.com"))
			step(t, translator, changesTo(good))

			resources, errs := translator.Apply(changesTo(service("a", 80, sendProxy(1), bad), service("b", 81)))
			if err := errs[good.Service]; len(errs) != 1 || err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got errors %v, want shop/a's alone", errs)
			}
			if len(resources) != 2 || resources[0].Name != "shop/b-81" || resources[1].Name != "shop/b-81" || translator.SNIPending() {
				t.Errorf("got %q and pending %v, want shop/b's resources alone", summary(resources), translator.SNIPending())
			}
			if got := step(t, translator, changesTo(good)); got != "" {
				t.Errorf("got %q when the mistake was undone, want nothing", got)
			}
		})
	}
}

func TestHealthCheckUsesItsPortsProxyProtocol(t *testing.T) {
	// The check of port 443 goes to port 80, which is the Service's too.
	o := service("ingress", 443, pods("10.0.0.1:443"), healthChecked(80, "/healthz"))
	o.Backends = append(o.Backends, service("ingress", 80, sendProxy(2)).Backends...)
	if got := checkProxyVersion(&o.Backends[0], o); got != 2 {
		t.Errorf("got version %d, want 2", got)
	}
}

// This checks the Translator's comparisons against its builders: a
// field that one reads and the other overlooks leaves a stale resource behind.
func TestResultDoesNotDependOnHistory(t *testing.T) {
	edits := []edit{
		pods("10.0.0.2:80", "10.0.0.3:80"), ranges("192.0.2.0/24"), idle(time.Hour), balance(model.SourceIP), capped(5),
		sendProxy(1), healthChecked(0, ""), healthChecked(8008, "/ok"), active(model.Elect, model.Disconnected), active(model.Probe), udp,
		backend(func(b *model.Backend) { b.Port.Name = "named" }),
		backend(func(b *model.Backend) { b.Endpoints[1].Tier, b.Endpoints[1].Origin.Cluster = 1, "east" }),
		frontend(func(f *model.Frontend) { f.Freebind = true }),
	}
	options := Options{SNIPort: 6443, TunnelPort: 8088, AccessLog: true, LegacyStats: true}
	serve := func(served map[string]string, translator *Translator, changes []model.Change) {
		resources, errs := translator.Apply(changes)
		if errs != nil {
			t.Fatal(errs)
		}
		for _, r := range slices.Concat(resources, translator.Tunnels(), translator.SNI()) {
			if key := shortTypes[r.Type] + " " + r.Name; r.Message == nil {
				delete(served, key)
			} else {
				served[key] = string(encode(t, r.Message))
			}
		}
	}

	random := rand.New(rand.NewPCG(1, 2))
	translator, served := NewTranslator(options), map[string]string{}
	var chosen [3]uint // a bit for each edit, for each Service
	for round := range 150 {
		// Hosts pass between Services, in batches of any order.
		var changes []model.Change
		for i, host := range random.Perm(len(chosen)) {
			chosen[i] ^= 1 << random.IntN(len(edits))
			var own []edit
			for bit, e := range edits {
				if chosen[i]&(1<<bit) != 0 {
					own = append(own, e)
				}
			}
			name := fmt.Sprint(host, ".example.com")
			change := changesTo(service(fmt.Sprint("s", i), uint16(80+i), append(own, sni(name), tunnel(name+":80"))...))[0]
			if random.IntN(8) == 0 {
				change.New = nil
			}
			changes = slices.Insert(changes, random.IntN(i+1), change)
		}
		serve(served, translator, changes)

		fresh := map[string]string{}
		serve(fresh, NewTranslator(options), changes)
		if !maps.Equal(fresh, served) {
			t.Fatalf("round %d (-fresh +served):\n%s", round, cmp.Diff(fresh, served))
		}
	}
}

func BenchmarkEndpointChange(b *testing.B) {
	for _, services := range []int{200, 20_000} {
		b.Run(fmt.Sprint(services), func(b *testing.B) {
			with := func(i int, edits ...edit) []model.Change {
				name := fmt.Sprint("s", i)
				return changesTo(service(name, uint16(1+i), append(edits, sni(name+".example.com"), tunnel(name+":80"))...))
			}
			var all []model.Change
			for i := range services {
				all = append(all, with(i)...)
			}
			translator := NewTranslator(bothShared)
			translator.Apply(all)
			turns := [][]model.Change{with(0, pods("10.0.0.1:80", "10.0.0.3:80")), with(0)}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if resources, _ := translator.Apply(turns[i%2]); len(resources) != 1 {
					b.Fatalf("got %q, want one cluster", summary(resources))
				}
			}
		})
	}
}
