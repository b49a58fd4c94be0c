package status

import (
	"strings"
	"testing"

	"github.com/portico-proxy/portico/internal/model"
)

func frontOf(name, host string, ports ...model.Port) *model.Front {
	f := &model.Front{Service: model.Name{Namespace: "sys", Name: name}, LoadBalancer: true, Hosts: strings.Fields(host), Ports: map[model.Port]model.FrontPort{}}
	for _, port := range ports {
		f.Ports[port] = model.FrontPort{}
	}
	return f
}

func withFronts(fronts ...*model.Front) Network {
	n := Network{Fronts: fronts}
	for _, f := range fronts {
		n.FrontNames = append(n.FrontNames, f.Service)
	}
	return n
}

// TestFronts has a Service with the ports 80 and 81. Front a has 80, and b has 81.
func TestFronts(t *testing.T) {
	full := func(a, b *model.Front) { a.MaxPorts, b.MaxPorts, b.Ports = 1, 1, frontOf("", "", tcp(9)).Ports }
	for _, tt := range []struct {
		name   string
		edit   func(in *Input, a, b *model.Front)
		reason model.Reason
		text   string
	}{
		{"on two fronts", func(*Input, *model.Front, *model.Front) {}, model.Serving, "at a.example, b.example."},
		{"no room", func(_ *Input, a, b *model.Front) { full(a, b) }, model.FrontFull, "when there is room. Not affected: 80/tcp."},
		{"room on one", func(_ *Input, a, b *model.Front) { full(a, b); b.MaxPorts++ }, model.Pending, "No front Service has 81/tcp yet"},
		{"room that the API server refused", func(_ *Input, a, b *model.Front) {
			full(a, b)
			b.MaxPorts, b.Refusal = 0, model.FrontRefusal{Ports: 2, Cause: model.NodePortShortage}
		}, model.FrontFull, "sys/a takes at most 1 ports, sys/b needs more nodePorts"},
		{"no room but on a front that is missing", func(in *Input, a, b *model.Front) { full(a, b); in.Network.Fronts = in.Network.Fronts[:1] },
			model.Pending, "sys/b does not exist"},
		{"a missing front that is not needed", func(in *Input, _, _ *model.Front) { in.Network.FrontNames = append(in.Network.FrontNames, db) }, model.Serving, ""},
		{"no address", func(_ *Input, _, b *model.Front) { b.Hosts = nil }, model.Serving, "Warning: the front Service sys/b has no address"},
		{"no address, and a limit", func(_ *Input, _, b *model.Front) { b.Hosts, b.MaxPorts = nil, 50 }, model.Pending, "sys/b has no address yet"},
		{"no balancer", func(_ *Input, _, b *model.Front) { b.Hosts, b.MaxPorts, b.LoadBalancer = nil, 50, false }, model.Serving, "at a.example."},
		{"an error", func(_ *Input, _, b *model.Front) { b.Ports[tcp(81)] = model.FrontPort{Error: "Broken"} }, model.FrontFailed, "81/tcp: Broken."},
		{"not on the balancer", func(_ *Input, _, b *model.Front) { b.Ports[tcp(81)] = model.FrontPort{Unlisted: true} }, model.Pending, "sys/b does not list 81/tcp"},
		{"another Service's error", func(_ *Input, _, b *model.Front) { b.Ports[tcp(82)] = model.FrontPort{Error: "Broken"} }, model.Serving, ""},
		{"past a lowered limit", func(_ *Input, _, b *model.Front) { b.Ports[tcp(81)] = model.FrontPort{PastLimit: true} }, model.Serving, "may not serve 81/tcp"},
	} {
		in, a, b := input(model.ChosenPort, 80, 81), frontOf("a", "a.example", tcp(80)), frontOf("b", "b.example", tcp(81))
		in.Network, in.Replicas = withFronts(a, b), []Replica{inStep("")}
		tt.edit(&in, a, b)
		if c := exposedOf(Decide(in)); c.Reason != tt.reason || !strings.Contains(c.Message, tt.text) {
			t.Errorf("%s: got %+v, want %s with %q", tt.name, c, tt.reason, tt.text)
		}
	}
}

func TestEachRouteOfARangeWithoutRoomIsFrontFull(t *testing.T) {
	in, front := input(model.ChosenPort, 80, 81), frontOf("a", "a.example", tcp(9))
	in.Network, front.MaxPorts = withFronts(front), 2
	if got := RouteState(in, in.Frontends[0], &in.Backends[0]); got != model.FrontFull {
		t.Errorf("got %s", got)
	}
}
