package manifest

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/portico-proxy/portico/internal/manifest/tree"
	"github.com/portico-proxy/portico/internal/model"
)

// validate makes those checks of an API server that later stages rely on. Unlike
// an API server it allows loopback addresses, and any port as a nodePort. It checks
// the tree, which has the lines, once every value is known to be of the right type.
func (d *decoder) validate() {
	metadata := d.root.Get("metadata")
	if name := metadata.Get("name"); d.id.kind == "Service" || d.id.kind == "Namespace" {
		d.checkLabel(name)
	} else if len(validation.IsDNS1123Subdomain(name.Text)) > 0 {
		d.faultf(name, "%s is not a valid name: use at most 253 of a-z, 0-9, '-' and '.'", model.Quote(name.Text))
	}
	if isNamespaced(d.id.kind) {
		d.checkLabel(metadata.Get("namespace"))
	}
	switch v := d.value.(type) {
	case *corev1.Service:
		d.validateService(&v.Spec, d.root.Get("spec"))
		d.validateServicePorts(v.Spec.Ports, d.root.Get("spec").Get("ports"))
	case *discoveryv1.EndpointSlice:
		d.validateSlice(v)
	case *endpoints:
		d.validateEndpoints()
	case *corev1.Pod:
		d.validatePod(v)
	}
}

func (d *decoder) validateService(s *corev1.ServiceSpec, spec *tree.Node) {
	d.checkOptional(spec.Get("type"), "ClusterIP", "NodePort", "LoadBalancer", "ExternalName")
	d.checkOptional(spec.Get("sessionAffinity"), "None", "ClientIP")
	d.checkOptional(spec.Get("externalTrafficPolicy"), "Cluster", "Local")
	if policy := spec.Get("ipFamilyPolicy"); policy.Kind != tree.Null {
		d.checkOneOf(policy, "SingleStack", "PreferDualStack", "RequireDualStack")
	}
	for _, family := range spec.Get("ipFamilies").Children {
		d.checkOneOf(family, "IPv4", "IPv6")
	}
	if s.ClusterIP == corev1.ClusterIPNone {
		return
	}
	clusterIPs := spec.Get("clusterIPs").Children
	if len(clusterIPs) < len(s.ClusterIPs) { // they were defaulted
		d.checkAddress(spec.Get("clusterIP"))
	}
	for _, ip := range clusterIPs {
		d.checkAddress(ip)
	}
	if len(s.Ports) == 0 && s.Type != corev1.ServiceTypeExternalName {
		d.faultf(spec.Get("ports"), "is missing")
	}
}

func (d *decoder) validateServicePorts(ports []corev1.ServicePort, list *tree.Node) {
	d.checkPortNames(list, len(ports) == 1)
	taken := map[[3]string]bool{}
	checkUnique := func(n *tree.Node, protocol corev1.Protocol) {
		key := [3]string{n.Key, n.Literal, string(protocol)}
		if taken[key] && n.Kind != tree.Null {
			d.faultf(n, "%s is used twice", n.Literal)
		}
		taken[key] = true
	}
	for i, n := range list.Children {
		d.checkPortAndProtocol(n, "port")
		checkUnique(n.Get("port"), ports[i].Protocol)
		if target := ports[i].TargetPort; target.StrVal != "" && len(validation.IsValidPortName(target.StrVal)) > 0 {
			d.faultf(n.Get("targetPort"), "%s is neither a port's name nor a number without quotes", model.Quote(target.StrVal))
		} else if target.StrVal == "" && target.IntVal != ports[i].Port {
			d.checkPort(n.Get("targetPort"))
		}
		if ports[i].NodePort != 0 {
			d.checkPort(n.Get("nodePort"))
			checkUnique(n.Get("nodePort"), ports[i].Protocol)
		}
	}
}

func (d *decoder) validateSlice(s *discoveryv1.EndpointSlice) {
	if s.Labels[discoveryv1.LabelServiceName] == "" {
		d.warnf(d.root.Get("metadata").Get("labels"), "belongs to no Service: it lacks the label %s", discoveryv1.LabelServiceName)
	}
	d.checkOneOf(d.root.Get("addressType"), "IPv4", "IPv6", "FQDN")
	d.checkPortNames(d.root.Get("ports"), true)
	for _, n := range d.root.Get("ports").Children {
		if protocol := n.Get("protocol"); protocol.Kind != tree.Null {
			d.checkOneOf(protocol, protocols...)
		}
		if port := n.Get("port"); port.Kind != tree.Null {
			d.checkPort(port)
		}
	}
	ipv4 := s.AddressType == discoveryv1.AddressTypeIPv4
	if !ipv4 && s.AddressType != discoveryv1.AddressTypeIPv6 {
		return
	}
	for _, endpoint := range d.root.Get("endpoints").Children {
		addresses := endpoint.Get("addresses")
		if len(addresses.Children) == 0 {
			d.faultf(addresses, "is missing")
		}
		for _, n := range addresses.Children {
			if ip := d.checkAddress(n); ip.IsValid() && ip.Is4() != ipv4 {
				d.faultf(n, "%s is not of the slice's addressType, %s", model.Quote(n.Text), s.AddressType)
			}
		}
	}
}

func (d *decoder) validateEndpoints() {
	for _, subset := range d.root.Get("subsets").Children {
		for _, address := range slices.Concat(subset.Get("addresses").Children, subset.Get("notReadyAddresses").Children) {
			d.checkAddress(address.Get("ip"))
		}
		ports := subset.Get("ports")
		d.checkPortNames(ports, len(ports.Children) == 1)
		for _, n := range ports.Children {
			d.checkPortAndProtocol(n, "port")
		}
	}
}

func (d *decoder) validatePod(p *corev1.Pod) {
	spec, status := d.root.Get("spec"), d.root.Get("status")
	for i := range p.Status.PodIPs {
		if i == 0 && status.Get("podIP").Text != "" { // the first is defaulted from it
			d.checkAddress(status.Get("podIP"))
		} else {
			d.checkAddress(status.Get("podIPs").Children[i].Get("ip"))
		}
	}
	for _, container := range slices.Concat(spec.Get("containers").Children, spec.Get("initContainers").Children) {
		for _, n := range container.Get("ports").Children {
			d.checkPortAndProtocol(n, "containerPort")
		}
	}
}

func (d *decoder) checkLabel(n *tree.Node) {
	if n.Text != "" && len(validation.IsDNS1123Label(n.Text)) > 0 {
		d.faultf(n, "%s is not a valid name: use at most 63 of a-z, 0-9 and inner '-'", model.Quote(n.Text))
	}
}

func (d *decoder) checkPortNames(ports *tree.Node, oneMayBeUnnamed bool) {
	taken := map[string]bool{"": !oneMayBeUnnamed}
	for _, port := range ports.Children {
		name := port.Get("name")
		if d.checkLabel(name); taken[name.Text] && name.Text == "" {
			d.faultf(name, "is missing: each of several ports needs a name")
		} else if taken[name.Text] {
			d.faultf(name, "%s is used twice", model.Quote(name.Text))
		}
		taken[name.Text] = true
	}
}

var protocols = []string{"TCP", "UDP", "SCTP"}

func (d *decoder) checkPortAndProtocol(n *tree.Node, portKey string) {
	d.checkOptional(n.Get("protocol"), protocols...)
	d.checkPort(n.Get(portKey))
}

func (d *decoder) checkPort(n *tree.Node) {
	if number, _ := strconv.Atoi(n.Literal); number == 0 {
		d.faultf(n, "is missing or 0: a port is from 1 to 65535")
	} else if len(validation.IsValidPortNum(number)) > 0 {
		d.faultf(n, "%d is out of range: a port is from 1 to 65535", number)
	}
}

func (d *decoder) checkAddress(n *tree.Node) netip.Addr {
	ip, err := netip.ParseAddr(n.Text)
	if err != nil || ip.Zone() != "" || ip.Is4In6() {
		d.faultf(n, "%s is not an IP address such as 10.0.0.1 or fd00::1", model.Quote(n.Text))
		return netip.Addr{}
	}
	return ip
}

func (d *decoder) checkOptional(n *tree.Node, valid ...string) {
	if n.Text != "" && !slices.Contains(valid, n.Text) {
		d.faultf(n, "%s is not one of %s", model.Quote(n.Text), strings.Join(valid, ", "))
	}
}

func (d *decoder) checkOneOf(n *tree.Node, valid ...string) {
	if d.checkOptional(n, valid...); n.Text == "" {
		d.faultf(n, "is missing: write one of %s", strings.Join(valid, ", "))
	}
}
