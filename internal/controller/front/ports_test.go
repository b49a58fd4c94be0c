package front

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/store"
)

func entry(ports ...uint16) store.Entry {
	o := &model.Outcome{Service: model.Name{Namespace: "ns", Name: "db"}}
	for _, number := range ports {
		o.Frontends = append(o.Frontends, model.Frontend{Port: model.Port{Number: number, Protocol: model.TCP}})
	}
	return store.Entry{Outcome: o}
}

func TestFrontPorts(t *testing.T) {
	has := func(name string, port, nodePort int32) corev1.ServicePort {
		return corev1.ServicePort{Name: name, Port: port, NodePort: nodePort, Protocol: corev1.ProtocolTCP}
	}
	e := entry(30001, 30001, 6443)
	e.Frontends[1].Port.Protocol = model.UDP
	wanted := allPorts([]FixedPort{{"sni-listener", 6443}}, []store.Entry{e})
	const udp = "ns-db-30001-udp:30001:0"
	for _, tt := range []struct {
		name string
		have []corev1.ServicePort
		want string // name:port:nodePort
	}{
		{"a stranger goes", []corev1.ServicePort{has("http", 80, 1)}, "sni-listener:6443:0 ns-db-30001:30001:0 " + udp},
		{"place, name and nodePort stay", []corev1.ServicePort{has("ns-db-80-30001", 30001, 1), has("tls", 6443, 2)}, "ns-db-80-30001:30001:1 tls:6443:2 " + udp},
		{"the oldest name follows its Service", []corev1.ServicePort{has("ns-db", 30999, 1)}, "ns-db:30001:1 sni-listener:6443:0 " + udp},
		{"a fixed port moves", []corev1.ServicePort{has("sni-listener", 30001, 1)}, "sni-listener:6443:1 ns-db-30001:30001:0 " + udp},
		{"an unnamed port is named", []corev1.ServicePort{has("", 6443, 1)}, "sni-listener:6443:1 ns-db-30001:30001:0 " + udp},
	} {
		ports := frontPorts(tt.have, wanted)
		var got []string
		for _, p := range ports {
			if got = append(got, fmt.Sprintf("%s:%d:%d", p.Name, p.Port, p.NodePort)); p.TargetPort.IntVal != p.Port {
				t.Errorf("%s: %+v", tt.name, p)
			}
		}
		if strings.Join(got, " ") != tt.want {
			t.Errorf("%s: got %v, want %s", tt.name, got, tt.want)
		}
		if diff := cmp.Diff(ports, frontPorts(ports, wanted)); diff != "" {
			t.Errorf("%s: a second pass differs:\n%s", tt.name, diff)
		}
	}
}

func TestFrontNamesAreValidAndUnique(t *testing.T) {
	long := entry(30001, 30002)
	long.Service.Name = strings.Repeat("a-", 31) + "a"
	have := []corev1.ServicePort{{Name: "ns-db-81", Port: 80, Protocol: corev1.ProtocolTCP}}
	names := map[string]bool{}
	for _, p := range frontPorts(have, allPorts(nil, []store.Entry{long, entry(80, 81)})) {
		if faults := validation.IsDNS1123Label(p.Name); faults != nil {
			t.Errorf("%q: %v", p.Name, faults)
		}
		names[p.Name] = true
	}
	if len(names) != 4 {
		t.Errorf("four ports have the names %v", names)
	}
}
