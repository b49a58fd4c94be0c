package plan

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// isOurLoadBalancer reports whether a Service is a LoadBalancer of our class.
func (c *Config) isOurLoadBalancer(o *corev1.Service) bool {
	if o.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return false
	}
	if o.Spec.LoadBalancerClass == nil {
		return c.DefaultLoadBalancer
	}
	return c.LoadBalancerClass != "" && *o.Spec.LoadBalancerClass == c.LoadBalancerClass
}

// planBalancer records what decides a LoadBalancer Service's addresses.
func planBalancer(v *view, s *service, o *model.Outcome) {
	onNodes := v.NodeName != ""
	if onNodes && slices.ContainsFunc(o.Frontends, func(f model.Frontend) bool { return f.Mode == model.NodePort }) {
		o.Problems.Warn(model.NodePortCaptured,
			"Envoy is on the host network, where kube-proxy takes a nodePort's traffic before Envoy sees it; use a chosen port or type LoadBalancer")
	}
	if !s.request.loadBalancer {
		return
	}
	b := &model.Balancer{IPv4: s.families.ipv4, IPv6: s.families.ipv6, Selector: s.request.NodeSelector, Local: onNodes && s.localTraffic}
	for _, backend := range o.Backends {
		for _, e := range backend.Endpoints {
			if b.Local && backend.Pod == nil && e.State == model.Open && e.Origin.Cluster == "" && e.Origin.Node != "" {
				b.PodNodes = append(b.PodNodes, e.Origin.Node)
			}
		}
	}
	b.PodNodes = sortedSet(b.PodNodes)
	o.Balancer = b
}

// filterForNode returns an Outcome as this node's Envoy gets it. Status is
// written from the unfiltered one, which is the same on every replica.
func filterForNode(v *view, s *service, o *model.Outcome) *model.Outcome {
	if o == nil || !o.Exposing || v.NodeName == "" {
		return o
	}
	node := get[*Node](v, Key{nodeObject, "", v.NodeName})
	selected := o.Balancer != nil && node.matches(o.Balancer.Selector)
	here := *o
	here.Frontends = nil
	for _, f := range o.Frontends {
		switch {
		case f.Mode.Shared():
			here.Frontends = append(here.Frontends, f)
		case f.Mode != model.LoadBalancer || selected:
			here.Frontends = append(here.Frontends, node.listeners(v.Config, f, v.listeningFamilies(s))...)
		}
	}
	if o.Balancer != nil && o.Balancer.Local {
		here.Backends = slices.Clone(o.Backends)
		for i := range here.Backends {
			if here.Backends[i].Pod == nil {
				here.Backends[i].Endpoints = endpointsOn(v.NodeName, &o.Backends[i])
			}
		}
	}
	return &here
}

// matches reports whether a node, which is nil if unknown, is selected.
func (n *Node) matches(selector string) bool {
	parsed, err := labels.Parse(selector)
	return err == nil && (parsed.Empty() || n != nil && parsed.Matches(labels.Set(n.Labels)))
}

// listeners spreads a Frontend over a node's addresses. Envoy cannot update only some
// of a listener's addresses, so the Frontend keeps those of the Service's primary IP
// family, which never changes. Every other address gets a listener of its own, which
// can be added and removed without closing the connections of the others.
func (n *Node) listeners(c *Config, f model.Frontend, served families) []model.Frontend {
	if n == nil {
		return []model.Frontend{f}
	}
	// "::" would conflict with the primary family's socket, so the node's addresses replace it.
	wanted := slices.DeleteFunc(slices.Clone(f.Addresses), func(ip netip.Addr) bool { return ip == netip.IPv6Unspecified() })
	for _, ip := range n.Addresses() {
		// A LoadBalancer also binds whatever its status may list.
		if served.has(ip) && ip.IsGlobalUnicast() && (f.Mode == model.LoadBalancer || binds(f.Addresses, ip)) {
			wanted = append(wanted, ip)
		}
	}
	f.Addresses = c.bindAddresses(families{ipv4: !served.ipv6First, ipv6: served.ipv6First})
	all, bound := []model.Frontend{f}, slices.Clone(f.Addresses)
	for _, ip := range wanted {
		if !binds(bound, ip) {
			extra := f
			extra.Name, extra.Addresses, extra.Freebind = model.OnAddress(f.Name, ip), []netip.Addr{ip}, true
			all, bound = append(all, extra), append(bound, ip)
		}
	}
	return all
}

// binds reports whether a socket on one of the addresses accepts connections to ip.
func binds(addresses []netip.Addr, ip netip.Addr) bool {
	return slices.ContainsFunc(addresses, func(a netip.Addr) bool { return model.Covers(a, ip) })
}

// endpointsOn returns a Backend's endpoints on one node. As in kube-proxy, a node
// with no ready pod uses its terminating ones while load balancers move away from it.
func endpointsOn(node string, b *model.Backend) []model.Endpoint {
	elsewhere := func(e model.Endpoint) bool {
		return e.State == model.Open && (e.Origin.Cluster != "" || e.Origin.Node != node)
	}
	endpoints := slices.DeleteFunc(slices.Clone(b.Endpoints), elsewhere)
	if len(endpoints) > 0 {
		return endpoints
	}
	var fallback []candidate
	for _, s := range b.Skipped {
		if s.Why == skipTerminating && !elsewhere(s.Endpoint) {
			fallback = append(fallback, candidate{Endpoint: s.Endpoint, weight: annotation.DefaultWeight})
		}
	}
	endpoints, _ = toEndpoints(fallback)
	return endpoints
}
