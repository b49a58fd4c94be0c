package writeback

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

func addrs(list string) (ips []netip.Addr) {
	for ip := range strings.FieldsSeq(list) {
		ips = append(ips, netip.MustParseAddr(ip))
	}
	return ips
}

func TestAddresses(t *testing.T) {
	const a, b, both = "10.0.0.1", "10.0.0.2", "10.0.0.1 10.0.0.2"
	fine := []witness{accepting("b"), accepting("a")}
	publish := func(s *situation) { s.onNodes, s.published = false, []string{"192.0.2.1", "2001:db8::1", "lb.example"} }
	for _, tt := range []struct {
		name, recorded string
		witnesses      []witness
		edit           func(*situation)
		want           string
	}{
		{name: "sorted", witnesses: fine, want: both},
		{name: "the first comes at once", witnesses: []witness{accepting("a"), settling("b")}, edit: func(s *situation) { s.now = s.Since }, want: a},
		{name: "the rest come together", recorded: a, witnesses: append(fine[:2:2], settling("c")), edit: func(s *situation) { s.now = s.Since }, want: a},
		{name: "but not never", recorded: a, witnesses: append(fine[:2:2], settling("c")), want: both},
		{name: "refused on one", recorded: both, witnesses: []witness{accepting("a"), refusing("b", "80/tcp")}, want: a},
		{name: "refused on the last", recorded: b, witnesses: []witness{refusing("b", "80/tcp")}},
		{name: "another mode's port is refused", witnesses: []witness{refusing("b", "443/tcp")}, want: b},
		{name: "restart", recorded: both, witnesses: []witness{accepting("a"), settling("b")}, want: both},
		{name: "new leader", recorded: a, witnesses: []witness{unheard(accepting("a")), unheard(accepting("b"))}, want: a},
		{name: "stopping", recorded: both, witnesses: []witness{accepting("a"), stopping("b")}, want: a},
		{name: "replaced on its node", recorded: both, witnesses: []witness{accepting("a"), settling("b"), stopping("b")}, want: both},
		{name: "expired", recorded: both, witnesses: []witness{accepting("a")}, want: a},
		{name: "the last stays", recorded: b, witnesses: []witness{stopping("b")}, want: b},
		{name: "unless it is excluded", recorded: b, edit: func(s *situation) { s.nodes["b"].Excluded = true }},
		{name: "nodes not known", recorded: b, witnesses: fine, edit: func(s *situation) { s.nodes = nil }, want: b},
		{name: "port lost", recorded: both, witnesses: fine, edit: func(s *situation) { s.Frontends = nil }},

		{name: "selector", witnesses: fine, edit: func(s *situation) { s.Balancer.Selector = "edge" }, want: b},
		{name: "local", witnesses: fine, edit: func(s *situation) { s.Balancer.Local, s.Balancer.PodNodes = true, []string{"a"} }, want: a},
		{name: "family", witnesses: fine, edit: func(s *situation) { s.Balancer = &model.Balancer{IPv6: true} }, want: "fd00::1"},
		{name: "external is not mixed with internal", witnesses: fine, edit: func(s *situation) { s.nodes["b"].External = addrs("192.0.2.2") }, want: "192.0.2.2"},
		{name: "external on an unlisted node", witnesses: fine, edit: func(s *situation) { s.nodes["c"].External = addrs("192.0.2.3") }, want: both},
		{name: "annotation", witnesses: fine, edit: func(s *situation) { s.nodes["b"].Annotated = addrs("192.0.2.9") }, want: a + " 192.0.2.9"},

		{name: "one address", witnesses: fine, edit: publish, want: "lb.example 192.0.2.1"},
		{name: "one address, not accepted", edit: publish},
		{name: "one address stays", recorded: "192.0.2.1", edit: publish, want: "lb.example 192.0.2.1"},
	} {
		s := situation{Entry: entry(model.LoadBalancer, 80), witnesses: tt.witnesses, now: at(60), onNodes: true,
			nodes: map[string]*plan.Node{
				"a": {Name: "a", Internal: addrs(a + " fd00::1")},
				"b": {Name: "b", Internal: addrs(b), Labels: map[string]string{"edge": ""}},
				"c": {Name: "c", Internal: addrs("10.0.0.3")},
			}}
		s.Balancer = &model.Balancer{IPv4: true}
		for _, ip := range addrs(tt.recorded) {
			s.recorded.Ingress = append(s.recorded.Ingress, model.Ingress{IP: ip, Proxy: true, Ports: []model.Port{tcp(80)}})
		}
		if tt.edit != nil {
			tt.edit(&s)
		}
		v := decide(s)
		var got []string
		for _, in := range apiIngress(v.Ingress) {
			if got = append(got, in.IP+in.Hostname); len(in.Ports) != 1 || (in.IPMode != nil) != (in.IP != "") {
				t.Errorf("%s: %+v", tt.name, in)
			}
		}
		if strings.Join(got, " ") != tt.want {
			t.Errorf("%s: got %v, want %s", tt.name, got, tt.want)
		}
		if c, _ := v.Conditions.Get(model.Exposed); got == nil && s.Frontends != nil && c.True {
			t.Errorf("%s: no address, yet %+v", tt.name, c)
		}
	}
}
