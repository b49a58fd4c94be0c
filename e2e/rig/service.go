package rig

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Service is a Service in the cluster. Its fields are as last read or written.
type Service struct {
	*corev1.Service
	env *Env
}

// ServiceOption edits a Service.
type ServiceOption = func(*corev1.Service)

// Service creates a NodePort Service with the unnamed TCP port 80, which selects
// the pods of the app of the same name.
func (e *Env) Service(name string, options ...ServiceOption) *Service {
	e.t.Helper()
	s := &corev1.Service{ObjectMeta: e.Meta(name), Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeNodePort, Selector: map[string]string{appLabel: name}, Ports: []corev1.ServicePort{TCP("", 80)},
	}}
	for _, option := range options {
		option(s)
	}
	e.Create(s)
	return &Service{s, e}
}

// Expose sets portico/expose.
func Expose(value string) ServiceOption { return Annotate("portico/expose", value) }

// Annotate sets an annotation.
func Annotate(key, value string) ServiceOption {
	return func(s *corev1.Service) { metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, value) }
}

// Unannotate removes an annotation.
func Unannotate(key string) ServiceOption {
	return func(s *corev1.Service) { delete(s.Annotations, key) }
}

// Ports replaces the ports.
func Ports(ports ...corev1.ServicePort) ServiceOption {
	return func(s *corev1.Service) { s.Spec.Ports = slices.Clone(ports) }
}

// Selects makes the Service select the pods of another app.
func Selects(app string) ServiceOption {
	return func(s *corev1.Service) { s.Spec.Selector = map[string]string{appLabel: app} }
}

// LoadBalancer sets that type, with a class unless it is empty.
func LoadBalancer(class string) ServiceOption {
	return func(s *corev1.Service) {
		s.Spec.Type = corev1.ServiceTypeLoadBalancer
		if class != "" {
			s.Spec.LoadBalancerClass = &class
		}
	}
}

// Families sets the IP families.
func Families(families ...corev1.IPFamily) ServiceOption {
	return func(s *corev1.Service) {
		s.Spec.IPFamilies = families
		if len(families) > 1 {
			s.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
		}
	}
}

// ClusterIP is the option that sets that type.
func ClusterIP(s *corev1.Service) { s.Spec.Type = corev1.ServiceTypeClusterIP }

// Selectorless is the option that leaves the slices to the test.
func Selectorless(s *corev1.Service) { s.Spec.Selector = nil }

// TCP is a Service port that leads to a mock's MockPort.
func TCP(name string, port uint16) corev1.ServicePort {
	return servicePort(name, port, corev1.ProtocolTCP, MockPort)
}

// UDP is a Service port that leads to a mock's MockPort.
func UDP(name string, port uint16) corev1.ServicePort {
	return servicePort(name, port, corev1.ProtocolUDP, MockPort)
}

// TLS is a Service port that leads to a mock's MockTLSPort.
func TLS(name string, port uint16) corev1.ServicePort {
	return servicePort(name, port, corev1.ProtocolTCP, MockTLSPort)
}

func servicePort(name string, port uint16, protocol corev1.Protocol, target int32) corev1.ServicePort {
	return corev1.ServicePort{Name: name, Port: int32(port), Protocol: protocol, TargetPort: intstr.FromInt32(target)}
}

// String returns namespace/name.
func (s *Service) String() string { return s.Namespace + "/" + s.Name }

// Edit changes the Service.
func (s *Service) Edit(options ...ServiceOption) {
	s.env.t.Helper()
	s.env.Update(s.Service, func() {
		for _, option := range options {
			option(s.Service)
		}
	})
}

// Refresh reads the Service again, and returns it.
func (s *Service) Refresh() *Service {
	s.env.t.Helper()
	s.env.Refresh(s.Service)
	return s
}

// Delete deletes the Service.
func (s *Service) Delete() { s.env.t.Helper(); s.env.Delete(s.Service) }

// NodePort returns the nodePort of the first port.
func (s *Service) NodePort() uint16 { return uint16(s.Spec.Ports[0].NodePort) }

// Resource returns Envoy's name for the cluster of the first port, if that is TCP.
func (s *Service) Resource() string {
	if s.Spec.Type == corev1.ServiceTypeNodePort {
		return fmt.Sprintf("%s-%d", s, s.NodePort())
	}
	return fmt.Sprintf("%s-%d", s, s.Spec.Ports[0].Port)
}

// Condition reads a condition, such as "portico/Exposed". It is nil if absent.
func (s *Service) Condition(kind string) *metav1.Condition {
	s.env.t.Helper()
	return meta.FindStatusCondition(s.Refresh().Status.Conditions, kind)
}

// WaitCondition waits until a condition has the reason, and a message that holds
// all of the given texts. The reason "" waits for the condition to go.
func (s *Service) WaitCondition(kind, reason string, texts ...string) (found metav1.Condition) {
	s.env.t.Helper()
	Eventually(s.env.t, func() error {
		found = metav1.Condition{}
		if c := s.Condition(kind); c != nil {
			found = *c
		}
		lacks := func(text string) bool { return !strings.Contains(found.Message, text) }
		if found.Reason != reason || slices.ContainsFunc(texts, lacks) {
			return fmt.Errorf("%s of %s is %q (%s), want %q with %q", kind, s, found.Reason, found.Message, reason, texts)
		}
		return nil
	})
	return found
}

// Events returns the Events about the Service.
func (s *Service) Events() []corev1.Event {
	s.env.t.Helper()
	var events corev1.EventList
	s.env.List(&events)
	return slices.DeleteFunc(events.Items, func(e corev1.Event) bool { return e.InvolvedObject.Name != s.Name })
}

// Slice is an EndpointSlice that the test writes itself.
type Slice struct {
	*discoveryv1.EndpointSlice
	env *Env
}

// Slice creates a slice of ready endpoints, for all ports of the Service.
func (s *Service) Slice(addrs ...netip.Addr) *Slice {
	s.env.t.Helper()
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: s.env.Meta(unique(s.Name)), AddressType: discoveryv1.AddressTypeIPv4, Endpoints: endpoints(addrs),
	}
	slice.Labels = map[string]string{discoveryv1.LabelServiceName: s.Name, discoveryv1.LabelManagedBy: "rig"}
	if len(addrs) > 0 && addrs[0].Is6() {
		slice.AddressType = discoveryv1.AddressTypeIPv6
	}
	for _, port := range s.Spec.Ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &port.TargetPort.IntVal})
	}
	s.env.Create(slice)
	return &Slice{slice, s.env}
}

// Set replaces the endpoints.
func (s *Slice) Set(addrs ...netip.Addr) {
	s.env.t.Helper()
	s.env.Update(s.EndpointSlice, func() { s.Endpoints = endpoints(addrs) })
}

func endpoints(addrs []netip.Addr) []discoveryv1.Endpoint {
	list := make([]discoveryv1.Endpoint, len(addrs))
	for i, addr := range addrs {
		list[i] = discoveryv1.Endpoint{Addresses: []string{addr.String()}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}}
	}
	return list
}
