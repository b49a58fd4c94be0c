package plan

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"github.com/portico-proxy/portico/internal/model"
)

// subset is a set of addresses with the same ports. EndpointSlices, Endpoints and
// Pods are all converted to it.
type subset struct {
	ports     []model.ServicePort // with the pods' port numbers
	addresses []address
	// fromEndpoints is set if it comes from an Endpoints object, which has only
	// the readiness that the Service publishes.
	fromEndpoints bool
	// kubernetesWritesHints is set if it comes from a slice of the EndpointSlice controller.
	kubernetesWritesHints bool
}

type address struct {
	ip        netip.Addr
	pod, node string
	// published is the readiness that the Service publishes, and own is the pod's.
	// They differ under publishNotReadyAddresses, which publishes every pod as ready.
	published, own readiness
	hints          *hints
}

// readiness is ordered from best to worst.
type readiness uint8

const (
	ready       readiness = iota
	terminating           // and still serving
	unready
)

func readinessOf(isReady, isServing, isTerminating bool) readiness {
	switch {
	case isReady:
		return ready
	case isServing && isTerminating:
		return terminating
	}
	return unready
}

// usesPodReadiness reports whether the Service goes by its pods' own readiness although
// it publishes them all as ready. An active/passive Service would otherwise never fail over.
func (s *service) usesPodReadiness() bool {
	return s.publishNotReady && s.request != nil && s.request.Active != ""
}

// stateOf returns the readiness that counts for one of the Service's addresses.
func (s *service) stateOf(a address) readiness {
	if s.usesPodReadiness() {
		return a.own
	}
	return a.published
}

// subsetsOf returns a Service's endpoints from the first source that has any.
func subsetsOf(v *view, s *service) []subset {
	if s.kind == corev1.ServiceTypeExternalName {
		return externalSubsets(v, s)
	}
	var subsets []subset
	for _, each := range read[*slice](v, s.id.as(slicesTopic)) {
		if each.fqdnSliceName == "" {
			subsets = append(subsets, each.subset)
		}
	}
	if subsets != nil {
		return subsets
	}
	if e := get[*endpoints](v, s.id.as(endpointsObject)); e != nil {
		return e.subsets
	}
	if len(s.selector) == 0 {
		return nil
	}
	selector := labels.SelectorFromValidatedSet(s.selector)
	for _, p := range read[*pod](v, rarestLabel(v, s)) {
		if selector.Matches(p.labels) {
			subsets = append(subsets, p.subsetFor(s))
		}
	}
	return subsets
}

// rarestLabel returns the topic of that label of a Service's selector which the fewest
// pods have. Every selected pod has all of the labels, so the choice changes only the
// cost of a plan, and which other pods' events replan the Service.
func rarestLabel(v *view, s *service) Key {
	return slices.MinFunc(labelTopics(s.id.cluster, s.name.Namespace, s.selector), func(a, b Key) int {
		return cmp.Or(cmp.Compare(len(v.planner.byTopic[a]), len(v.planner.byTopic[b])), a.compare(b))
	})
}

func labelTopics(cluster, namespace string, set labels.Set) []Key {
	topics := make([]Key, 0, len(set))
	for key, value := range set {
		topics = append(topics, Key{podsTopic, cluster, namespace + "/" + key + "=" + value})
	}
	return topics
}

// slice is the Fact of an EndpointSlice.
type slice struct {
	topic  Key
	subset subset
	// fqdnSliceName is set for a slice of type FQDN, which is kept only to warn of it.
	fqdnSliceName string
}

func (s *slice) topics() []Key { return []Key{s.topic} }

// parseSlice reads a slice as kube-proxy does: only the first address of an
// endpoint counts, and an absent condition means ready.
func parseSlice(cluster string, o *discoveryv1.EndpointSlice) Fact {
	owner := o.Labels[discoveryv1.LabelServiceName]
	if owner == "" || isRemoteCompanion(cluster, o.Labels) {
		return nil
	}
	s := &slice{topic: Key{slicesTopic, cluster, o.Namespace + "/" + owner}}
	if o.AddressType == discoveryv1.AddressTypeFQDN {
		s.fqdnSliceName = o.Name
		return s
	}
	for _, p := range o.Ports {
		s.subset.addPort(ptr.Deref(p.Name, ""), ptr.Deref(p.Port, 0), ptr.Deref(p.Protocol, ""))
	}
	s.subset.kubernetesWritesHints = kubernetesWritesHints(o)
	s.subset.addresses = make([]address, 0, len(o.Endpoints))
	for _, e := range o.Endpoints {
		if len(e.Addresses) == 0 {
			continue
		}
		if ip := parseIP(e.Addresses[0]); ip.Is6() == (o.AddressType == discoveryv1.AddressTypeIPv6) {
			c := e.Conditions
			isReady, isServing, isTerminating := ptr.Deref(c.Ready, true), ptr.Deref(c.Serving, true), ptr.Deref(c.Terminating, false)
			s.subset.addAddress(ip, e.TargetRef, e.NodeName, parseHints(e.Hints),
				readinessOf(isReady, isServing, isTerminating), readinessOf(isReady && isServing && !isTerminating, isServing, isTerminating))
		}
	}
	return s
}

// isRemoteCompanion recognises endpoints that may point back at this cluster and make a loop.
func isRemoteCompanion(cluster string, labels map[string]string) bool {
	return cluster != "" && labels[model.CompanionLabel] != ""
}

// endpoints is the Fact of an Endpoints object.
type endpoints struct{ subsets []subset }

func (*endpoints) topics() []Key { return nil }

//nolint:staticcheck // Endpoints are deprecated, but all that some accounts may read.
func parseEndpoints(cluster string, o *corev1.Endpoints) Fact {
	if isRemoteCompanion(cluster, o.Labels) {
		return nil
	}
	e := &endpoints{subsets: make([]subset, len(o.Subsets))}
	for i, from := range o.Subsets {
		set := &e.subsets[i]
		set.fromEndpoints = true
		for _, p := range from.Ports {
			set.addPort(p.Name, p.Port, p.Protocol)
		}
		for _, a := range from.Addresses {
			set.addAddress(parseIP(a.IP), a.TargetRef, a.NodeName, nil, ready, ready)
		}
		for _, a := range from.NotReadyAddresses {
			set.addAddress(parseIP(a.IP), a.TargetRef, a.NodeName, nil, unready, unready)
		}
	}
	return e
}

// pod is the Fact of a Pod that has an address and has not finished.
type pod struct {
	cluster, namespace   string
	name, node           string
	labels               labels.Set
	ips                  []netip.Addr
	named                subset // only its ports: the containers' named ones
	serving, terminating bool
}

func (p *pod) topics() []Key { return labelTopics(p.cluster, p.namespace, p.labels) }

func parsePod(cluster string, o *corev1.Pod) Fact {
	p := &pod{
		cluster: cluster, namespace: o.Namespace, name: o.Name, node: o.Spec.NodeName,
		labels: o.Labels, terminating: o.DeletionTimestamp != nil,
	}
	for _, ip := range o.Status.PodIPs {
		p.ips = append(p.ips, parseIP(ip.IP))
	}
	if len(p.ips) == 0 && o.Status.PodIP != "" {
		p.ips = append(p.ips, parseIP(o.Status.PodIP))
	}
	if len(p.ips) == 0 || o.Status.Phase == corev1.PodSucceeded || o.Status.Phase == corev1.PodFailed {
		return nil
	}
	for _, c := range o.Status.Conditions {
		p.serving = p.serving || c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	}
	sidecars := filter(o.Spec.InitContainers, func(c corev1.Container) bool {
		return ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
	})
	for _, c := range slices.Concat(o.Spec.Containers, sidecars) {
		for _, port := range c.Ports {
			if port.Name != "" {
				p.named.addPort(port.Name, port.ContainerPort, port.Protocol)
			}
		}
	}
	return p
}

// subsetFor does for one pod what the EndpointSlice controller does.
func (p *pod) subsetFor(s *service) subset {
	var set subset
	for _, port := range s.ports {
		number := cmp.Or(port.target.IntVal, int32(port.Port.Number))
		if port.target.Type == intstr.String && port.target.StrVal != "" {
			named, _ := p.named.number(port.target.StrVal, port.Port.Protocol)
			number = int32(named)
		}
		set.addPort(port.Name, number, corev1.Protocol(port.Port.Protocol))
	}
	own := readinessOf(p.serving && !p.terminating, p.serving, p.terminating)
	published := own
	if s.publishNotReady {
		published = ready
	}
	for _, ip := range p.ips {
		set.addAddress(ip, &corev1.ObjectReference{Kind: "Pod", Name: p.name}, &p.node, nil, published, own)
	}
	return set
}

func (set *subset) addPort(name string, number int32, protocol corev1.Protocol) {
	if port, ok := portOf(number, protocol); ok {
		set.ports = append(set.ports, model.ServicePort{Name: name, Port: port})
	}
}

func (set *subset) addAddress(ip netip.Addr, target *corev1.ObjectReference, node *string, h *hints, published, own readiness) {
	a := address{ip: ip, node: ptr.Deref(node, ""), published: published, own: own, hints: h}
	if target != nil && cmp.Or(target.Kind, "Pod") == "Pod" {
		// Whoever writes the slice may put anything here, and it ends up in messages.
		const longestName = 253
		a.pod = model.Text(target.Name, longestName)
	}
	if ip.IsValid() {
		set.addresses = append(set.addresses, a)
	}
}

// number returns the subset's port of a name and protocol.
func (set *subset) number(name string, protocol model.Protocol) (uint16, bool) {
	for _, p := range set.ports {
		if p.Name == name && p.Port.Protocol == protocol {
			return p.Port.Number, true
		}
	}
	return 0, false
}

// parseIP reads an address as Kubernetes does, which allows leading zeros, and
// returns the invalid Addr if it cannot. A mapped address becomes IPv4, so that
// it cannot bypass a check for IPv4 ranges.
func parseIP(s string) netip.Addr {
	ip, _ := netip.AddrFromSlice(netutils.ParseIPSloppy(s))
	return ip.Unmap()
}
