package writeback

import (
	"cmp"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/portico-proxy/portico/internal/lease"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// addressing is what a LoadBalancer Service's status.loadBalancer should say.
type addressing struct {
	ingress []model.Ingress
	open    bool // as in verdict
	// When there is no address, an obstacle keeps the Service Pending, and a
	// remark only joins its message.
	obstacle, remark string
}

func (s situation) addresses() addressing {
	var ports []model.Port
	for _, f := range s.Frontends {
		if f.Mode == model.LoadBalancer {
			ports = append(ports, f.Port)
		}
	}
	slices.SortFunc(ports, model.Port.Compare)
	ports = slices.Compact(ports)

	var a addressing
	switch {
	case ports == nil:
	case s.onNodes && s.nodes == nil:
		return addressing{ingress: s.recorded.Ingress}
	case s.onNodes:
		a = s.nodeAddresses(ports)
	default:
		a = s.oneAddress(ports)
	}
	for i := range a.ingress {
		// With ipMode VIP, kube-proxy would take the traffic before Envoy saw it.
		a.ingress[i].Proxy, a.ingress[i].Ports = a.ingress[i].IP.IsValid(), ports
	}
	slices.SortFunc(a.ingress, func(a, b model.Ingress) int {
		return cmp.Or(a.IP.Compare(b.IP), cmp.Compare(a.Hostname, b.Hostname))
	})
	a.ingress = slices.CompactFunc(a.ingress, func(a, b model.Ingress) bool { return a.IP == b.IP && a.Hostname == b.Hostname })
	return a
}

// sharedAddresses are the addresses and names under which all Services are reached.
func (s situation) sharedAddresses() []string {
	if len(s.published) > 0 || s.front == nil {
		return s.published
	}
	var hosts []string
	for _, in := range s.front.Recorded.Ingress {
		if in.IP.IsValid() {
			hosts = append(hosts, in.IP.String())
		} else if in.Hostname != "" {
			hosts = append(hosts, in.Hostname)
		}
	}
	return hosts
}

func (s situation) hasFamily(ip netip.Addr) bool {
	return ip.Is4() && s.Balancer.IPv4 || ip.Is6() && s.Balancer.IPv6
}

// oneAddress publishes the shared addresses from the first acceptance on. They
// do not depend on any one replica, so no replica's fate withdraws them.
func (s situation) oneAddress(ports []model.Port) addressing {
	var a addressing
	for _, host := range s.sharedAddresses() {
		if ip, err := netip.ParseAddr(host); err != nil {
			a.ingress = append(a.ingress, model.Ingress{Hostname: host})
		} else if ip = ip.Unmap(); s.hasFamily(ip) {
			a.ingress = append(a.ingress, model.Ingress{IP: ip})
		}
	}
	accepts := func(w witness) bool { return w.answered && !w.refuses(ports) }
	switch {
	case a.ingress == nil && len(s.sharedAddresses()) > 0:
		a.remark = "No address is published, because Portico has none of the Service's IP family"
	case a.ingress == nil && s.front != nil:
		a.remark = "No address is published until the front Service " + s.frontName.String() + " has one"
	case a.ingress == nil:
		a.remark = "No address is published: Portico needs -node-name, -publish-address or -front-service for that"
	case len(s.recorded.Ingress) == 0 && (s.frontObstacle() != "" || !slices.ContainsFunc(s.witnesses, accepts)):
		return addressing{open: true}
	}
	return a
}

// refuses reports whether the witness's Envoy refused any of the ports, or
// something that all of a Service's ports need.
func (w witness) refuses(ports []model.Port) bool {
	return !w.hearsay && slices.ContainsFunc(w.refusals, func(r lease.Refusal) bool {
		return len(r.Ports) == 0 || len(r.Ports) >= maxRefusedPorts ||
			slices.ContainsFunc(ports, func(p model.Port) bool { return slices.Contains(r.Ports, p.String()) })
	})
}

// standing is what the replicas on one node say of a Service, taken together.
type standing struct{ alive, accepted, refused, unsure bool }

func (s situation) standings(ports []model.Port) map[string]standing {
	nodes := make(map[string]standing, len(s.witnesses))
	for _, w := range s.witnesses {
		if n, refuses := nodes[w.node], w.refuses(ports); !w.stopping {
			nodes[w.node] = standing{true, n.accepted || w.answered && !refuses, n.refused || refuses, n.unsure || w.unsure}
		}
	}
	return nodes
}

// nodeAddresses lists a node once its Envoy has accepted the Service, and keeps
// it listed until there is word against it.
func (s situation) nodeAddresses(ports []model.Port) addressing {
	recorded := make(map[netip.Addr]bool, len(s.recorded.Ingress))
	for _, in := range s.recorded.Ingress {
		recorded[in.IP] = true
	}
	standings := s.standings(ports)
	var a addressing
	var kept, added, deserted []*plan.Node
	for _, node := range s.eligibleNodes() {
		n := standings[node.Name]
		wasListed := slices.ContainsFunc(node.Addresses(), func(ip netip.Addr) bool { return recorded[ip] })
		switch {
		case n.refused && !n.accepted:
		case wasListed && n.alive:
			kept = append(kept, node)
		case wasListed:
			deserted = append(deserted, node)
		case n.accepted:
			added = append(added, node)
		case n.unsure:
			a.open = true
		}
	}
	// The first address is wanted at once. The others come in one write, and not
	// in one for each replica as it renews.
	if a.open && len(kept) > 0 && s.now.Sub(s.Since) < round {
		added = nil
	}
	nodes := slices.Concat(kept, added)
	if len(nodes) == 0 {
		nodes = deserted // a name without an address is cached as missing, long after the replica is back
	}
	a.ingress = s.ingressOf(nodes)
	switch {
	case a.ingress != nil:
	case a.open || len(s.witnesses) == 0:
		a.obstacle = awaitingEnvoy
	default:
		a.obstacle = "No node can be listed. One must run Portico and Envoy, have an address of the Service's IP family, " +
			"match portico/node-selector, not be excluded from load balancers, and with externalTrafficPolicy Local have a ready pod."
	}
	return a
}

func (s situation) eligibleNodes() []*plan.Node {
	selector, err := labels.Parse(s.Balancer.Selector)
	if err != nil {
		return nil
	}
	var nodes []*plan.Node
	for _, node := range s.nodes {
		_, hasPod := slices.BinarySearch(s.Balancer.PodNodes, node.Name)
		if !node.Excluded && (hasPod || !s.Balancer.Local) && selector.Matches(labels.Set(node.Labels)) &&
			slices.ContainsFunc(node.Addresses(), s.hasFamily) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// ingressOf picks the nodes' addresses. Within a family, internal ones are used
// only if no node has an external one, so that DNS never mixes the two.
func (s situation) ingressOf(nodes []*plan.Node) []model.Ingress {
	var chosen, internal []netip.Addr
	hasExternal := map[bool]bool{} // by Is4
	for _, node := range nodes {
		if len(node.Annotated) > 0 {
			chosen = append(chosen, node.Annotated...)
			continue
		}
		for _, ip := range node.External {
			hasExternal[ip.Is4()] = true
		}
		chosen, internal = append(chosen, node.External...), append(internal, node.Internal...)
	}
	internal = slices.DeleteFunc(internal, func(ip netip.Addr) bool { return hasExternal[ip.Is4()] })
	var ingress []model.Ingress
	for _, ip := range append(chosen, internal...) {
		if s.hasFamily(ip) {
			ingress = append(ingress, model.Ingress{IP: ip})
		}
	}
	return ingress
}
