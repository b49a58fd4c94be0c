package plan

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/portico-proxy/portico/internal/model"
)

// balances reports whether a Service is a LoadBalancer of our class.
func (c *Config) balances(o *corev1.Service) bool {
	if o.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return false
	}
	if o.Spec.LoadBalancerClass == nil {
		return c.DefaultLoadBalancer
	}
	return c.LoadBalancerClass != "" && *o.Spec.LoadBalancerClass == c.LoadBalancerClass
}

func parseNodeSelector(w *wish, in input) error {
	const longest = 4096
	if len(in.value) > longest {
		return fmt.Errorf("it is longer than %d characters", longest)
	}
	selector, err := labels.Parse(strings.Join(splitList(in.value), ","))
	if err != nil {
		return errors.New(model.Text(err.Error(), 200))
	}
	if selector.Empty() {
		return errors.New("the selector is empty")
	}
	w.nodeSelector = selector.String()
	return nil
}

// planBalancer notes what decides a LoadBalancer Service's addresses.
func planBalancer(v *view, s *service, o *model.Outcome) {
	onNodes := v.NodeName != ""
	if onNodes && slices.ContainsFunc(o.Frontends, func(f model.Frontend) bool { return f.Mode == model.NodePort }) {
		o.Problems = append(o.Problems, warning(model.NodePortCaptured,
			"Envoy is on the nodes' own network, where kube-proxy takes the traffic to a nodePort first; use a chosen port or type LoadBalancer"))
	}
	if !s.wish.loadBalancer {
		return
	}
	b := &model.Balancer{IPv4: s.families.ipv4, IPv6: s.families.ipv6, Selector: s.wish.nodeSelector, Local: onNodes && s.localTraffic}
	for _, backend := range o.Backends {
		for _, e := range backend.Endpoints {
			if b.Local && e.State == model.Open && e.Origin.Cluster == "" && e.Origin.Node != "" {
				b.PodNodes = append(b.PodNodes, e.Origin.Node)
			}
		}
	}
	slices.Sort(b.PodNodes)
	b.PodNodes = slices.Compact(b.PodNodes)
	o.Balancer = b
}

// filterForNode returns an Outcome as this node's Envoy gets it. Status is
// written from the unfiltered one, which is the same on every replica.
func filterForNode(v *view, o *model.Outcome) *model.Outcome {
	if o == nil || o.Balancer == nil || v.NodeName == "" {
		return o
	}
	node := get[*Node](v, Key{nodeObject, "", v.NodeName})
	selector, _ := labels.Parse(o.Balancer.Selector)
	selected := selector.Empty() || node != nil && selector.Matches(labels.Set(node.Labels))

	here := *o
	here.Frontends = nil
	for _, f := range o.Frontends {
		if f.Mode != model.LoadBalancer {
			here.Frontends = append(here.Frontends, f)
		} else if selected {
			here.Frontends = append(append(here.Frontends, f), node.twins(f, families{ipv4: o.Balancer.IPv4, ipv6: o.Balancer.IPv6})...)
		}
	}
	if o.Balancer.Local {
		here.Backends = slices.Clone(o.Backends)
		for i := range here.Backends {
			here.Backends[i].Endpoints = endpointsOn(v.NodeName, &o.Backends[i])
		}
	}
	return &here
}

// twins returns a Frontend again for each address that status may list for the
// node and that it does not bind. They are listeners of their own, so that a
// change of one address closes no connection on another.
func (n *Node) twins(f model.Frontend, served families) []model.Frontend {
	if n == nil {
		return nil
	}
	var twins []model.Frontend
	bound := slices.Clone(f.Addresses)
	for _, ip := range slices.Concat(n.Annotated, n.External, n.Internal) {
		covered := slices.ContainsFunc(bound, func(a netip.Addr) bool { return a == ip || a.IsUnspecified() && (a.Is6() || ip.Is4()) })
		if !covered && served.has(ip) && ip.IsGlobalUnicast() {
			twin := f
			twin.Name, twin.Addresses, twin.Freebind = model.OnAddress(f.Name, ip), []netip.Addr{ip}, true
			twins, bound = append(twins, twin), append(bound, ip)
		}
	}
	return twins
}

// endpointsOn returns a Backend's endpoints on one node. As in kube-proxy, a node
// with no ready pod uses its terminating ones while balancers move away from it.
func endpointsOn(node string, b *model.Backend) []model.Endpoint {
	elsewhere := func(e model.Endpoint) bool {
		return e.State == model.Open && (e.Origin.Cluster != "" || e.Origin.Node != node)
	}
	endpoints := slices.DeleteFunc(slices.Clone(b.Endpoints), elsewhere)
	if len(endpoints) > 0 {
		return endpoints
	}
	var last []candidate
	for _, s := range b.Skipped {
		if s.Why == whyLeaving && !elsewhere(s.Endpoint) {
			last = append(last, candidate{Endpoint: s.Endpoint, weight: podWeight})
		}
	}
	endpoints, _ = toEndpoints(last)
	return endpoints
}
