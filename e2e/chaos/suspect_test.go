package chaos

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/e2e/rig"
	"github.com/portico-proxy/portico/internal/annotation"
)

// entries has, for each annotation, values at the edges of what it takes and
// values that aim at the bystanders.
var entries = map[string][]string{
	"expose": {"true", "SNI", "Tunneling", "SNI, Tunneling, true", "80", "53/udp", "5353:dns", "5432:web", "7000:web", "7000:dns", "443:web",
		"9:web", "8088:web", "30080:web", "80-81", "1:web", "65535:web", "80, 80", "auto", "auto:web", "auto:53"},
	"expose-pods": {"7000-7001:web", "5431-5433:web", "5352-5353:dns", "8-10:alt", "65534-65535:web", "80-81:sctp"},
	"hostnames": {"web=db.example.com", "web=DB.Example.Com.", "web=young.example.com", "web=*.example.com", "web=*.shop.example.com",
		"web=x.shop.example.com", "alt=x.shop.example.com", "web=xn--bcher-kva.example", "web=a", "web=" + strings.Repeat("a.", 126) + "a"},
	"source-ranges":         ranges,
	"deny-ranges":           ranges,
	"proxy-protocol":        {"v1", "v2", "web=v2", "alt=v1"},
	"accept-proxy-protocol": {"true", "false"},
	"idle-timeout":          {"0", "1ns", "1ms", "1s", "8760h", "2562047h"},
	"connect-timeout":       {"1ns", "999us", "1ms", "1h", "2562047h"},
	"max-connections":       {"1", "2147483647", "4294967295"},
	"balance":               {"source-ip", "least-connections", "round-robin"},
	"health-check": {"tcp", "tcp:1", "tcp:65535;interval=100ms;timeout=100ms", "tcp;interval=1ns", "tcp;interval=24h;fall=100;rise=100",
		"http:80/", "http:80/a?b=%00#c", "http:80//é", "http:80/a b", "http:80/%REQ(x)%"},
	"node-selector": {"edge", "a in (b)"},
	"pool-allow":    {"*", "good", "good/db"},
	"pool-weights":  {"good/db=10000", "good/member=1", "suspect=0", "suspect=10000"},
	"join":          {"good/pool", "good/db;port=web", "good/pool;port=web;capacity=10000;priority=7", "suspect;capacity=0"},
	"clusters":      {"local", "*", "east > local", "local=10000"},
	"export":        {"true"},
	"active":        {"elect", "exclusive", "probe"},
	"active-prefer": {"pod"},
	"companion":     {"db", "pool"},
}

var ranges = []string{"10.0.0.0/8", "10.1.2.3/8", "0.0.0.0/0", "::/0", "::ffff:10.0.0.0/104", "::ffff:0:0/96", "::ffff:0:0/95", "::",
	"255.255.255.255", "2001:db8::/32", "2001:DB8::1/32", "0.0.0.0/1", "128.0.0.0/1"}

var noise = []string{"", "\x00", "\xff", "\n", "\r\n", " ", "*", ".", ":", "/", "-", "=", ";", ">", "%", "\u202e", "K", "99999999999", "\"", "{"}

// suspects makes up Services.
type suspects struct{ *rand.Rand }

func (s suspects) oneOf(from ...string) string { return from[s.IntN(len(from))] }

// value is mostly well formed, since a Service that is closed shows little.
func (s suspects) value(key string) string {
	known := entries[strings.TrimPrefix(key, "portico/")]
	if known == nil {
		known = noise
	}
	value := s.oneOf(known...)
	for isList := len(known) > 8 && key != "portico/health-check"; isList && s.IntN(2) == 0; {
		value += "," + s.oneOf(known...)
	}
	if s.IntN(12) == 0 {
		at := s.IntN(len(value) + 1)
		value = value[:at] + s.oneOf(noise...) + value[at:]
	}
	return value
}

func (s suspects) service() *corev1.Service {
	service := newService("team", "suspect", s.value("portico/expose"),
		rig.TCP("web", 80), rig.TCP("alt", 81), rig.UDP("dns", 53), corev1.ServicePort{Name: "sctp", Port: 80, Protocol: corev1.ProtocolSCTP})
	if s.IntN(2) == 0 {
		service.CreationTimestamp = born(2021)
	}
	if s.IntN(2) == 0 {
		service.Spec.Type = corev1.ServiceTypeNodePort
		for i := range service.Spec.Ports {
			service.Spec.Ports[i].NodePort = int32(31000 + i)
		}
	}
	service.Spec.IPFamilies = [][]corev1.IPFamily{nil, nil, {corev1.IPv6Protocol}, {corev1.IPv6Protocol, corev1.IPv4Protocol}}[s.IntN(4)]
	service.Annotations["portico/hostnames"] = s.value("portico/hostnames")
	keys := annotation.AllKeys()
	for range s.IntN(6) {
		key := s.oneOf(keys...)
		service.Annotations[key] = s.value(key)
	}
	return service
}

func (s suspects) slice(service *corev1.Service, name string) *discoveryv1.EndpointSlice {
	slice := newSlice(service, name)
	slice.AddressType = discoveryv1.AddressType(s.oneOf("IPv4", "IPv4", "IPv4", "IPv6", "IPv6", "FQDN"))
	for i := range slice.Ports {
		slice.Ports[i].Port = []*int32{new(int32(8080)), new(int32(8080)), new(int32(65535)), new(int32(0)), new(int32(70000)), nil}[s.IntN(6)]
	}
	for range s.IntN(6) {
		maybe := func() *bool { return []*bool{nil, new(true), new(false)}[s.IntN(3)] }
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{s.oneOf("10.244.200.1", "10.244.200.2", "10.244.200.3", "010.244.200.1", "::ffff:10.244.200.1",
				"fd00:244::c801", "FD00:244:0::c801", "fd00:244::c802%lo", "nothing", "")},
			Conditions: discoveryv1.EndpointConditions{Ready: maybe(), Serving: maybe(), Terminating: maybe()},
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Name: s.oneOf("pod", "other", "pod-0", "pod-1", "other-1", s.oneOf(noise...))},
			NodeName:   new(s.oneOf(noise...)),
		})
	}
	return slice
}

func born(year int) metav1.Time { return metav1.Date(year, 1, 1, 0, 0, 0, 0, time.UTC) }

func newService(namespace, name, expose string, ports ...corev1.ServicePort) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: name, CreationTimestamp: born(2023), Annotations: map[string]string{"portico/expose": expose},
		},
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeClusterIP, Ports: ports},
	}
}

func newSlice(service *corev1.Service, suffix string, addresses ...string) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, ObjectMeta: metav1.ObjectMeta{
		Namespace: service.Namespace, Name: fmt.Sprint(service.Name, "-", suffix), Labels: map[string]string{discoveryv1.LabelServiceName: service.Name},
	}}
	for _, port := range service.Spec.Ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &port.TargetPort.IntVal})
	}
	for _, address := range addresses {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{address}})
	}
	return slice
}
