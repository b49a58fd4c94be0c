package status

import (
	"strings"
	"testing"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

func TestAddressCondition(t *testing.T) {
	dns := model.Port{Number: 53, Protocol: model.UDP}
	front := func(ports ...model.Port) Network { return withFronts(frontOf("front", "lb.example", ports...)) }
	nodes := Network{OnNodes: true, Nodes: map[string]*plan.Node{
		"a": {Name: "a", Internal: addrs("10.0.0.1"), External: addrs("192.0.2.1")}, "b": {Name: "b", Internal: addrs("10.0.0.2")},
	}}
	for _, tt := range []struct {
		name    string
		network Network
		edit    func(*Input)
		want    string
	}{
		{name: "no address is known"},
		{name: "in the order of spec.ports", network: Network{PublishAddresses: []string{"203.0.113.7", "2001:db8::7"}},
			want: "tcp://203.0.113.7:5432 tcp://[2001:db8::7]:5432 udp://203.0.113.7:53 udp://[2001:db8::7]:53"},
		{name: "the front Service", network: front(dns, tcp(5432)), want: "tcp://lb.example:5432 udp://lb.example:53"},
		{name: "a port that the front lacks", network: front(dns), want: "udp://lb.example:53"},
		{name: "two names on the shared port, once", network: front(tcp(443)), want: "tcp://lb.example:443", edit: func(in *Input) {
			in.Frontends = []model.Frontend{{Mode: model.SNI, Port: tcp(443), Routes: []model.Route{{Host: "a", Backend: "b"}, {Host: "b", Backend: "b"}}}}
		}},
		{name: "a closed Service", network: front(dns), edit: func(in *Input) { in.Frontends = nil }},
		{name: "a chosen port on nodes", network: nodes, want: "tcp://10.0.0.1:5432 udp://10.0.0.1:53"},
		{name: "a LoadBalancer port on nodes", network: nodes, want: "tcp://192.0.2.1:5432 udp://10.0.0.1:53", edit: func(in *Input) {
			in.Frontends[1].Mode, in.Balancer = model.LoadBalancer, &model.Balancer{IPv4: true}
		}},
		{name: "a replica is being replaced", network: nodes, want: "tcp://10.0.0.1:5432 udp://10.0.0.1:53", edit: func(in *Input) { in.Replicas[0].Stopping = true }},
		{name: "the last node has gone", network: nodes, want: "tcp://10.0.0.2:1", edit: func(in *Input) {
			in.Replicas, in.Current.Conditions = nil, model.Conditions{{Type: model.Address, Message: "tcp://10.0.0.2:1"}}
		}},
	} {
		in := input(model.ChosenPort, 53, 5432)
		in.Frontends[0].Port, in.Frontends[0].Routes[0].Backend = dns, "c"
		in.Backends = append(in.Backends, model.Backend{Name: "c", PortIndex: 1})
		if in.Network, in.Replicas = tt.network, []Replica{inStep("a"), inState("b", model.NoEnvoy)}; tt.edit != nil {
			tt.edit(&in)
		}
		if got, present := Decide(in).Conditions.Get(model.Address); got.Message != tt.want || present != (tt.want != "") {
			t.Errorf("%s: got %+v, want %q", tt.name, got, tt.want)
		}
	}
}

func TestALongAddressConditionHasOnlyWholeAddresses(t *testing.T) {
	var ports []uint16
	for port := range uint16(2000) {
		ports = append(ports, 10000+port)
	}
	in := input(model.ChosenPort, ports...)
	in.Network.PublishAddresses = []string{"203.0.113.7"}
	got, _ := Decide(in).Conditions.Get(model.Address)
	if urls := strings.Fields(got.Message); len(urls) < 1000 || len(urls[len(urls)-1]) != len("tcp://203.0.113.7:10000") || strings.Contains(got.Message, "..") {
		t.Errorf("%d addresses, ending in %q", len(urls), got.Message[len(got.Message)-40:])
	}
}
