package status

import (
	"cmp"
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
	fine := []Replica{inStep("b"), inStep("a")}
	publish := func(s *Input) {
		s.Network.OnNodes, s.Network.PublishAddresses = false, []string{"192.0.2.1", "2001:db8::1", "lb.example"}
	}
	for _, tt := range []struct {
		name, recorded string
		replicas       []Replica
		edit           func(*Input)
		want           string
	}{
		{name: "sorted", replicas: fine, want: both},
		{name: "our own comes at once", replicas: []Replica{self("a", 5), inStep("b")}, edit: func(s *Input) { s.Now = s.Since }, want: a},
		{name: "the rest once the change has settled", recorded: a, replicas: []Replica{self("a", 5), inStep("b"), settling("c")}, want: both},
		{name: "refused on one", recorded: both, replicas: []Replica{inStep("a"), cannotBind(inStep("b"), 80)}, want: a},
		{name: "refused on the last", recorded: b, replicas: []Replica{cannotBind(inStep("b"), 80)}},
		{name: "another mode's port is refused", replicas: []Replica{cannotBind(inStep("b"), 443)}, want: b,
			edit: func(s *Input) {
				s.Frontends = append(s.Frontends, model.Frontend{Mode: model.ChosenPort, Port: tcp(443)})
			}},
		{name: "restart", recorded: both, replicas: []Replica{inStep("a"), settling("b")}, want: both},
		{name: "new leader", recorded: a, replicas: []Replica{onlyListed(inStep("a")), onlyListed(inStep("b"))}, want: a},
		{name: "stopping", recorded: both, replicas: []Replica{inStep("a"), stopping(inStep("b"))}, want: a},
		{name: "replaced on its node", recorded: both, replicas: []Replica{inStep("a"), settling("b"), stopping(inStep("b"))}, want: both},
		{name: "expired", recorded: both, replicas: []Replica{inStep("a")}, want: a},
		{name: "the last stays", recorded: b, replicas: []Replica{stopping(inStep("b"))}, want: b},
		{name: "unless it is excluded", recorded: b, edit: func(s *Input) { s.Network.Nodes["b"].Excluded = true }},
		{name: "nodes not known", recorded: b, replicas: fine, edit: func(s *Input) { s.Network.Nodes = nil }, want: b},
		{name: "port lost", recorded: both, replicas: fine, edit: func(s *Input) { s.Frontends = nil }},

		{name: "selector", replicas: fine, edit: func(s *Input) { s.Balancer.Selector = "edge" }, want: b},
		{name: "local", replicas: fine, edit: func(s *Input) { s.Balancer.Local, s.Balancer.PodNodes = true, []string{"a"} }, want: a},
		{name: "family", replicas: fine, edit: func(s *Input) { s.Balancer = &model.Balancer{IPv6: true} }, want: "fd00::1"},
		{name: "external is not mixed with internal", replicas: fine, edit: func(s *Input) { s.Network.Nodes["b"].External = addrs("192.0.2.2") }, want: "192.0.2.2"},
		{name: "external on an unlisted node", replicas: fine, edit: func(s *Input) { s.Network.Nodes["c"].External = addrs("192.0.2.3") }, want: both},
		{name: "annotation", replicas: fine, edit: func(s *Input) { s.Network.Nodes["b"].Annotated = addrs("192.0.2.9") }, want: a + " 192.0.2.9"},

		{name: "one address", replicas: fine, edit: publish, want: "lb.example 192.0.2.1"},
		{name: "one address, not accepted", edit: publish},
		{name: "one address stays", recorded: "192.0.2.1", edit: publish, want: "lb.example 192.0.2.1"},
	} {
		s := input(model.LoadBalancer, 80)
		s.Replicas, s.Network = tt.replicas, Network{OnNodes: true, Nodes: map[string]*plan.Node{
			"a": {Name: "a", Internal: addrs(a + " fd00::1")},
			"b": {Name: "b", Internal: addrs(b), Labels: map[string]string{"edge": ""}},
			"c": {Name: "c", Internal: addrs("10.0.0.3")},
		}}
		s.Balancer = &model.Balancer{IPv4: true}
		for _, ip := range addrs(tt.recorded) {
			s.Current.Ingress = append(s.Current.Ingress, model.Ingress{IP: ip, Proxy: true, Ports: []model.Port{tcp(80)}})
		}
		if tt.edit != nil {
			tt.edit(&s)
		}
		v := Decide(s)
		var got []string
		for _, in := range v.Ingress {
			if got = append(got, cmp.Or(in.Hostname, in.IP.String())); len(in.Ports) != 1 || in.Proxy != in.IP.IsValid() {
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
