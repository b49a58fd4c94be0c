package plan

import (
	"encoding/json"
	"net/netip"
	"strconv"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// object is anything that a test gives to the planner.
type object interface{ fact(*Config) (Key, Fact) }

// api is an API object of a cluster.
type api[T runtime.Object] struct {
	cluster string
	value   T
}

func (a api[T]) fact(c *Config) (Key, Fact) { return c.Parse(a.cluster, a.value) }

func (a api[T]) with(edit func(T)) api[T] { edit(a.value); return a }

func (a api[T]) in(cluster string) api[T] { a.cluster = cluster; return a }

func (c *Cluster) fact(*Config) (Key, Fact) { return c.Key(), c }

// metaOf puts a name without a namespace into "shop".
func metaOf(name string) metav1.ObjectMeta {
	n, ok := model.ParseName(name)
	if !ok {
		n = model.Name{Namespace: "shop", Name: name}
	}
	return metav1.ObjectMeta{Namespace: n.Namespace, Name: n.Name, UID: types.UID(n.String())}
}

// portSpec reads "[NAME=]PORT[:NODEPORT][/PROTOCOL]".
func portSpec(spec string) corev1.ServicePort {
	name, rest, named := strings.Cut(spec, "=")
	if !named {
		name, rest = "", spec
	}
	numbers, protocol, _ := strings.Cut(rest, "/")
	port, nodePort, _ := strings.Cut(numbers, ":")
	number := func(s string) int32 { n, _ := strconv.Atoi(s); return int32(n) }
	return corev1.ServicePort{
		Name: name, Port: number(port), NodePort: number(nodePort),
		Protocol: corev1.Protocol(strings.ToUpper(protocol)), TargetPort: intstr.FromInt32(number(port)),
	}
}

// svc makes a Service, of type NodePort if a port has one. Annotations are
// "KEY: VALUE", and a key without a slash is one of ours.
func svc(name, ports string, annotations ...string) api[*corev1.Service] {
	s := &corev1.Service{ObjectMeta: metaOf(name), Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeClusterIP}}
	for _, spec := range annotation.SplitList(ports) {
		if s.Spec.Ports = append(s.Spec.Ports, portSpec(spec)); portSpec(spec).NodePort != 0 {
			s.Spec.Type = corev1.ServiceTypeNodePort
		}
	}
	for _, a := range annotations {
		key, value, _ := strings.Cut(a, ": ")
		if !strings.Contains(key, "/") {
			key = annotation.Prefix + key
		}
		metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, value)
	}
	return api[*corev1.Service]{value: s}
}

func createdIn(year int) func(*corev1.Service) {
	return func(s *corev1.Service) { s.CreationTimestamp = metav1.Date(year, 1, 1, 0, 0, 0, 0, time.UTC) }
}

func holding(claims string) func(*corev1.Service) {
	return func(s *corev1.Service) {
		s.Status.Conditions = []metav1.Condition{{Type: "portico/Claims", Status: metav1.ConditionTrue, Reason: "Held", Message: claims}}
	}
}

func dualStack(s *corev1.Service) {
	s.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}
}

func loadBalancer(s *corev1.Service) {
	s.Spec.Type, s.Spec.LoadBalancerClass = corev1.ServiceTypeLoadBalancer, new("portico/envoy")
}

func localTraffic(s *corev1.Service) {
	s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
}

// pods makes the EndpointSlice "SERVICE[#SUFFIX]". Each pod is its address and
// any of "unready", "terminating", "pod=NAME" and "node=NAME".
func pods(service, ports string, list ...string) api[*discoveryv1.EndpointSlice] {
	owner, _, _ := strings.Cut(service, "#")
	s := &discoveryv1.EndpointSlice{ObjectMeta: metaOf(service), AddressType: discoveryv1.AddressTypeIPv4}
	s.Labels = map[string]string{discoveryv1.LabelServiceName: metaOf(owner).Name}
	for _, spec := range annotation.SplitList(ports) {
		p := portSpec(spec)
		s.Ports = append(s.Ports, discoveryv1.EndpointPort{Name: &p.Name, Port: &p.Port, Protocol: &p.Protocol})
	}
	for _, spec := range list {
		words := strings.Fields(spec)
		e := discoveryv1.Endpoint{Addresses: words[:1]}
		if parseIP(words[0]).Is6() {
			s.AddressType = discoveryv1.AddressTypeIPv6
		}
		for _, word := range words[1:] {
			switch key, value, _ := strings.Cut(word, "="); key {
			case "unready":
				e.Conditions = discoveryv1.EndpointConditions{Ready: new(false), Serving: new(false)}
			case "terminating":
				e.Conditions = discoveryv1.EndpointConditions{Ready: new(false), Terminating: new(true)}
			case "pod":
				e.TargetRef = &corev1.ObjectReference{Kind: "Pod", Name: value}
			case "node":
				e.NodeName = &value
			}
		}
		s.Endpoints = append(s.Endpoints, e)
	}
	return api[*discoveryv1.EndpointSlice]{value: s}
}

func node(name, internalIP string) api[*corev1.Node] {
	return api[*corev1.Node]{value: &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: internalIP}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}}
}

// elected makes a Service's Lease. Each pod is "POD=ADDRESS" for the unnamed
// port, and the first is the active one.
func elected(service string, recorded ...string) api[*coordinationv1.Lease] {
	meta := metaOf(service)
	record := model.Record{Service: meta.Namespace + "/" + meta.Name, UID: string(meta.UID)}
	for i, spec := range recorded {
		pod, target, _ := strings.Cut(spec, "=")
		entry := model.PodTargets{Pod: pod, Targets: map[string]netip.AddrPort{"": netip.MustParseAddrPort(target)}}
		if i == 0 {
			record.Active = entry
		} else {
			record.Former = append(record.Former, entry)
		}
	}
	text, _ := json.Marshal(record)
	meta.Annotations = map[string]string{model.RecordAnnotation: string(text)}
	return api[*coordinationv1.Lease]{value: &coordinationv1.Lease{ObjectMeta: meta}}
}
