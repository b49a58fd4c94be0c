package envoy

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"
	"time"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"

	"github.com/portico-proxy/portico/internal/model"
)

func encode(t *testing.T, m proto.Message) []byte {
	t.Helper()
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// listenersOf returns every listener that is served for these Services, by name.
func listenersOf(t *testing.T, o Options, services ...*model.Outcome) map[string]*listenerv3.Listener {
	t.Helper()
	translator := NewTranslator(o)
	resources, errs := translator.Apply(changesTo(services...))
	if errs != nil {
		t.Fatal(errs)
	}
	listeners := map[string]*listenerv3.Listener{}
	for _, r := range slices.Concat(resources, translator.Tunnels(), translator.SNI()) {
		if l, ok := r.Message.(*listenerv3.Listener); ok {
			listeners[r.Name] = l
		}
	}
	return listeners
}

// Envoy closes the connections of a filter chain whose bytes change, and those
// of a whole listener if anything else in it does. Envoys outlive an upgrade of
// Portico, so a release that renders the same Service differently cuts every
// user's connections. A new default, a reordered list or a new protobuf library
// is enough for that, which is why -update does not rewrite these sums. Change
// one only on purpose, and say so in the release notes. Adding a chain closes nothing,
// so the sums leave out the chains that the first release did not have.
func TestListenerBytesArePinned(t *testing.T) {
	services := []*model.Outcome{
		service("open", 80, sni("open.example.com"), tunnel("open:80")),
		service("ranged", 81, ranges("192.0.2.0/24", "2001:db8::/32"), idle(time.Hour), sni("*.example.com"),
			frontend(func(f *model.Frontend) { f.AcceptProxy = true })),
		service("dns", 53, udp, ranges("192.0.2.0/24")),
	}
	plain := listenersOf(t, bothShared, services...)
	logged := listenersOf(t, Options{SNIPort: 6443, TunnelPort: 8088, AccessLog: true, ExclusivePorts: true}, services...)
	for name, want := range map[string]string{
		"shop/open-80":       "504449ec4227 b8bdba6dba79",
		"shop/ranged-81":     "2098ee028fa6 08e9e72f73b7",
		"shop/dns-53-udp":    "f5d730c82158 3b20771c3d25",
		"sni_listener":       "0027bc84da3d 5f88471f8a36",
		"tunneling_listener": "44e0a15d7c8e 1ceadbf5f643",
	} {
		sum := func(l *listenerv3.Listener) string {
			l.FilterChains = slices.DeleteFunc(l.FilterChains, func(c *listenerv3.FilterChain) bool { return c.Name == "from ::ffff:192.0.2.0/120" })
			return fmt.Sprintf("%x", sha256.Sum256(encode(t, l)))[:12]
		}
		if got := sum(plain[name]) + " " + sum(logged[name]); got != want {
			t.Errorf("%s: got %q, want %q: an upgrade would close its connections", name, got, want)
		}
	}
}

func TestRangeHasAChainToItself(t *testing.T) {
	with := func(cidrs ...string) map[string]*listenerv3.Listener {
		return listenersOf(t, bothShared, service("db", 5432, ranges(cidrs...), sni("db.example.com")))
	}
	before, after := with("192.0.2.0/24", "198.51.100.0/24"), with("198.51.100.0/24")
	for _, name := range []string{"shop/db-5432", model.SNIListener} {
		l := before[name]
		revoked := len(l.FilterChains) - 2
		l.FilterChains = append(l.FilterChains[:revoked], l.FilterChains[revoked+1])
		if !proto.Equal(l, after[name]) {
			t.Errorf("%s: revoking a range changed more than its chain", name)
		}
	}
}
