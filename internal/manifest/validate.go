package manifest

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/portico-proxy/portico/internal/model"
)

// validate makes those checks of an API server that later stages rely on. Unlike
// an API server it allows loopback addresses, and any port as a nodePort.
func (d *decoder) validate() {
	if d.id.kind == serviceKind {
		d.label("metadata.name", d.id.name.Name)
	} else if len(validation.IsDNS1123Subdomain(d.id.name.Name)) > 0 {
		d.invalid("metadata.name", "%s is not a valid name: use at most 253 of a-z, 0-9, '-' and '.'", model.Quote(d.id.name.Name))
	}
	if d.id.kind != nodeKind {
		d.label("metadata.namespace", d.id.name.Namespace)
	}
	switch v := d.value.(type) {
	case *corev1.Service:
		d.validateService(&v.Spec)
	case *discoveryv1.EndpointSlice:
		d.validateSlice(v)
	case *endpoints:
		d.validateEndpoints(v)
	case *corev1.Pod:
		d.validatePod(v)
	}
}

func (d *decoder) validateService(s *corev1.ServiceSpec) {
	oneOf(d, "spec.type", s.Type, corev1.ServiceTypeClusterIP, corev1.ServiceTypeNodePort, corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeExternalName)
	oneOf(d, "spec.sessionAffinity", s.SessionAffinity, corev1.ServiceAffinityNone, corev1.ServiceAffinityClientIP)
	if s.ExternalTrafficPolicy != "" {
		oneOf(d, "spec.externalTrafficPolicy", s.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster, corev1.ServiceExternalTrafficPolicyLocal)
	}
	if s.IPFamilyPolicy != nil {
		oneOf(d, "spec.ipFamilyPolicy", *s.IPFamilyPolicy, corev1.IPFamilyPolicySingleStack, corev1.IPFamilyPolicyPreferDualStack, corev1.IPFamilyPolicyRequireDualStack)
	}
	for i, family := range s.IPFamilies {
		oneOf(d, at("spec.ipFamilies", i), family, corev1.IPv4Protocol, corev1.IPv6Protocol)
	}
	if s.ClusterIP != corev1.ClusterIPNone {
		for i, ip := range s.ClusterIPs {
			d.address(twinPath("spec.clusterIP", at("spec.clusterIPs", i), ip == s.ClusterIP), ip)
		}
		if len(s.Ports) == 0 && s.Type != corev1.ServiceTypeExternalName {
			d.invalid("spec.ports", "is missing")
		}
	}

	names, numbers := map[string]bool{}, map[string]bool{}
	for i, p := range s.Ports {
		path := at("spec.ports", i)
		d.portName(path, p.Name, len(s.Ports), names)
		d.protocol(path, p.Protocol)
		d.port(path+".port", p.Port)
		if p.TargetPort.Type == intstr.String {
			if len(validation.IsValidPortName(p.TargetPort.StrVal)) > 0 {
				d.invalid(path+".targetPort", "%s is neither a port's name nor a number without quotes", model.Quote(p.TargetPort.StrVal))
			}
		} else if p.TargetPort.IntVal != p.Port {
			d.port(path+".targetPort", p.TargetPort.IntVal)
		}
		once := func(field string, number int32) {
			key := fmt.Sprint(field, number, p.Protocol)
			if numbers[key] {
				d.invalid(path+field, "%d is used twice", number)
			}
			numbers[key] = true
		}
		once(".port", p.Port)
		if p.NodePort != 0 {
			d.port(path+".nodePort", p.NodePort)
			once(".nodePort", p.NodePort)
		}
	}
}

func (d *decoder) validateSlice(s *discoveryv1.EndpointSlice) {
	if s.Labels[discoveryv1.LabelServiceName] == "" {
		d.file.warnf(d.lineOf("metadata.labels"), "%s: belongs to no Service: it lacks the label %s", d.id, discoveryv1.LabelServiceName)
	}
	oneOf(d, "addressType", s.AddressType, discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6, discoveryv1.AddressTypeFQDN)
	names := map[string]bool{}
	for i, p := range s.Ports {
		path := at("ports", i)
		d.portName(path, *p.Name, 1, names) // one of a slice's ports may be unnamed
		d.protocol(path, *p.Protocol)
		if p.Port != nil {
			d.port(path+".port", *p.Port)
		}
	}
	ipv4, ipv6 := s.AddressType == discoveryv1.AddressTypeIPv4, s.AddressType == discoveryv1.AddressTypeIPv6
	if !ipv4 && !ipv6 {
		return
	}
	for i, e := range s.Endpoints {
		path := at("endpoints", i) + ".addresses"
		if len(e.Addresses) == 0 {
			d.invalid(path, "is missing")
		}
		for j, text := range e.Addresses {
			if ip := d.address(at(path, j), text); ip.IsValid() && ip.Is4() != ipv4 {
				d.invalid(at(path, j), "%s is not of the slice's addressType, %s", model.Quote(text), s.AddressType)
			}
		}
	}
}

func (d *decoder) validateEndpoints(e *endpoints) {
	for i, subset := range e.Subsets {
		path := at("subsets", i)
		for j, a := range subset.Addresses {
			d.address(at(path+".addresses", j)+".ip", a.IP)
		}
		for j, a := range subset.NotReadyAddresses {
			d.address(at(path+".notReadyAddresses", j)+".ip", a.IP)
		}
		names := map[string]bool{}
		for j, p := range subset.Ports {
			path := at(path+".ports", j)
			d.portName(path, p.Name, len(subset.Ports), names)
			d.protocol(path, p.Protocol)
			d.port(path+".port", p.Port)
		}
	}
}

func (d *decoder) validatePod(p *corev1.Pod) {
	for i, ip := range p.Status.PodIPs {
		d.address(twinPath("status.podIP", at("status.podIPs", i)+".ip", i == 0 && d.root.Get("status").Get("podIP") != nil), ip.IP)
	}
	check := func(path string, containers []corev1.Container) {
		for i := range containers {
			for j, port := range containers[i].Ports {
				path := at(at(path, i)+".ports", j)
				d.protocol(path, port.Protocol)
				d.port(path+".containerPort", port.ContainerPort)
			}
		}
	}
	check("spec.containers", p.Spec.Containers)
	check("spec.initContainers", p.Spec.InitContainers)
}

// twinPath picks between a field and its plural, which is defaulted from it.
func twinPath(singular, plural string, isSingular bool) string {
	if isSingular {
		return singular
	}
	return plural
}

func (d *decoder) invalid(path, format string, args ...any) {
	if len(d.faults) < maxFaults {
		d.fault(d.lineOf(path), path, fmt.Sprintf(format, args...))
	}
}

func (d *decoder) label(path, name string) {
	if len(validation.IsDNS1123Label(name)) > 0 {
		d.invalid(path, "%s is not a valid name: use at most 63 of a-z, 0-9 and inner '-'", model.Quote(name))
	}
}

// portName checks the name of one of count ports, and adds it to those taken.
func (d *decoder) portName(path, name string, count int, taken map[string]bool) {
	switch path += ".name"; {
	case name == "" && (count > 1 || taken[name]):
		d.invalid(path, "is missing: each of several ports needs a name")
	case taken[name]:
		d.invalid(path, "%s is used twice", model.Quote(name))
	case name != "":
		d.label(path, name)
	}
	taken[name] = true
}

func (d *decoder) protocol(path string, p corev1.Protocol) {
	oneOf(d, path+".protocol", p, corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP)
}

func (d *decoder) port(path string, number int32) {
	if number == 0 {
		d.invalid(path, "is missing or 0: a port is from 1 to 65535")
	} else if len(validation.IsValidPortNum(int(number))) > 0 {
		d.invalid(path, "%d is out of range: a port is from 1 to 65535", number)
	}
}

func (d *decoder) address(path, text string) netip.Addr {
	ip, err := netip.ParseAddr(text)
	if err != nil || ip.Zone() != "" || ip.Is4In6() {
		d.invalid(path, "%s is not an IP address such as 10.0.0.1 or fd00::1", model.Quote(text))
		return netip.Addr{}
	}
	return ip
}

func oneOf[T ~string](d *decoder, path string, value T, valid ...T) {
	if slices.Contains(valid, value) {
		return
	}
	words := make([]string, len(valid))
	for i, v := range valid {
		words[i] = string(v)
	}
	if value == "" {
		d.invalid(path, "is missing: write one of %s", strings.Join(words, ", "))
	} else {
		d.invalid(path, "%s is not one of %s", model.Quote(string(value)), strings.Join(words, ", "))
	}
}
