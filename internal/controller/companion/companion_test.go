package companion

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/portico-proxy/portico/internal/model"
)

var db = model.Name{Namespace: "ns", Name: "db"}

func tcp(number uint16) model.Port { return model.Port{Number: number, Protocol: model.TCP} }

func withCompanion(ports ...model.CompanionPort) *model.Outcome {
	return &model.Outcome{Service: db, UID: "uid", Companion: &model.Companion{Name: "primary", Ports: ports}}
}

func companionPort(name string, addresses ...string) model.CompanionPort {
	p := model.CompanionPort{Port: model.ServicePort{Name: name, Port: tcp(80)}}
	for _, address := range addresses {
		p.Endpoints = append(p.Endpoints, model.Endpoint{Address: netip.MustParseAddrPort(address)})
	}
	return p
}

func TestCompanionSlices(t *testing.T) {
	var many []string
	for i := range 1001 {
		many = append(many, fmt.Sprintf("10.0.%d.%d:80", i/250, i%250))
	}
	for _, tt := range []struct {
		name  string
		ports []model.CompanionPort
		want  []string // the ports of each slice, and how many endpoints it has
	}{
		{"nobody", []model.CompanionPort{companionPort("a")}, []string{"0"}},
		{"one pod", []model.CompanionPort{companionPort("a", "10.0.0.1:1"), companionPort("b", "10.0.0.1:2")}, []string{"a=1 b=2 1"}},
		{"target ports differ", []model.CompanionPort{companionPort("a", "10.0.0.1:1", "10.0.0.2:2", "10.0.0.3:1")}, []string{"a=1 2", "a=2 1"}},
		{"one address twice", []model.CompanionPort{companionPort("a", "10.0.0.1:1", "10.0.0.1:2")}, []string{"a=1 1", "a=2 1"}},
		{"too many", []model.CompanionPort{companionPort("a", many...)}, []string{"a=80 1000", "a=80 1"}},
	} {
		var got []string
		for _, s := range companionSlices("portico", withCompanion(tt.ports...)) {
			text := ""
			for _, p := range s.Ports {
				text += fmt.Sprintf("%s=%d ", *p.Name, *p.Port)
			}
			got = append(got, fmt.Sprint(text, len(s.Endpoints)))
		}
		if diff := cmp.Diff(tt.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", tt.name, diff)
		}
	}
}

func TestCompanionSteps(t *testing.T) {
	const anew = "delete Service, create Service, delete EndpointSlice, create EndpointSlice"
	for _, tt := range []struct {
		name string
		edit func(*model.Outcome, *corev1.Service)
		want string
	}{
		{"as wanted", func(_ *model.Outcome, s *corev1.Service) { s.Spec.ClusterIP, s.Labels["team"] = "10.96.0.1", "db" }, ""},
		{"switch", func(o *model.Outcome, _ *corev1.Service) { o.Companion.Ports[0] = companionPort("a", "10.0.0.2:80") }, "update EndpointSlice"},
		{"given a selector", func(_ *model.Outcome, s *corev1.Service) { s.Spec.Selector = map[string]string{"a": "b"} }, "update Service"},
		{"port changed", func(o *model.Outcome, _ *corev1.Service) { o.Companion.Ports[0].Port.Port = tcp(81) }, "update Service"},
		{"renamed", func(o *model.Outcome, _ *corev1.Service) { o.Companion.Name = "leader" }, anew},
		{"other family", func(o *model.Outcome, _ *corev1.Service) { o.Companion.IPv6 = true }, anew},
		{"new source", func(o *model.Outcome, _ *corev1.Service) { o.UID = "another" }, anew},
		{"not wanted", func(o *model.Outcome, _ *corev1.Service) { o.Companion = nil }, "delete Service, delete EndpointSlice"},
	} {
		o := withCompanion(companionPort("a", "10.0.0.1:80"))
		service, endpoints := companionService("portico", o), companionSlices("portico", o)
		tt.edit(o, service)
		var got []string
		for _, s := range companionSteps("portico", o, []*corev1.Service{service}, endpoints) {
			kind := "Service"
			if _, ok := s.object.(*discoveryv1.EndpointSlice); ok {
				kind = "EndpointSlice"
			}
			got = append(got, string(s.verb)+" "+kind)
		}
		if strings.Join(got, ", ") != tt.want {
			t.Errorf("%s: got %v, want %s", tt.name, got, tt.want)
		}
	}
}
