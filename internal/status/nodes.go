package status

import (
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// nodeState is how far a node's Envoy has come with a Service. A node has two
// replicas while one replaces the other, and then the higher state counts.
type nodeState int

const (
	absent   nodeState = iota // no replica with an Envoy, or only one that is stopping
	behind                    // its Envoy has stopped responding
	waiting                   // its Envoy has not responded yet
	rejected                  // its Envoy has NACKed one of the ports
	accepted
)

func (d *decision) nodeState(r Replica, ports []model.Port) nodeState {
	switch {
	case r.Stopping || !r.mayHaveEnvoy():
		return absent
	case anyAffects(d.rejectionsBy(r), ports...):
		return rejected
	case d.responded(r):
		return accepted
	case r.State == model.Behind:
		return behind
	}
	return waiting
}

// nodeAddresses lists a node once its Envoy has accepted the Service. The node
// then stays listed until its Envoy rejects a port, or its replica stops or is gone.
func (d *decision) nodeAddresses(ports []model.Port) addresses {
	states := make(map[string]nodeState, len(d.Replicas))
	for _, r := range d.Replicas {
		states[r.Node] = max(states[r.Node], d.nodeState(r, ports))
	}
	current := make(map[netip.Addr]bool, len(d.Current.Ingress))
	for _, ingress := range d.Current.Ingress {
		current[ingress.IP] = true
	}

	var serving, gone []*plan.Node
	expectsACK := !d.anyEnvoy()
	for _, node := range d.eligibleNodes() {
		isListed := slices.ContainsFunc(node.Addresses(), func(ip netip.Addr) bool { return current[ip] })
		switch state := states[node.Name]; {
		case state == accepted, isListed && (state == waiting || state == behind):
			serving = append(serving, node)
		case isListed && state == absent:
			gone = append(gone, node)
		case state == waiting:
			expectsACK = true
		}
	}
	if serving == nil {
		// The last addresses stay, because DNS caches an empty answer for long
		// after the replica is back.
		serving = gone
	}
	switch ingress := d.ingressOf(serving); {
	case ingress != nil:
		return addresses{ingress: ingress}
	case expectsACK:
		return addresses{expectsACK: true}
	}
	return addresses{obstacle: "No node can be listed. One must run Portico and Envoy, have an address of the Service's IP family, " +
		"match portico/node-selector, not be excluded from load balancers, and with externalTrafficPolicy Local have a ready pod."}
}

func (d *decision) eligibleNodes() []*plan.Node {
	selector, err := labels.Parse(d.Balancer.Selector)
	if err != nil {
		return nil
	}
	var nodes []*plan.Node
	for _, node := range d.Network.Nodes {
		_, hasPod := slices.BinarySearch(d.Balancer.PodNodes, node.Name)
		if !node.Excluded && (hasPod || !d.Balancer.Local) && selector.Matches(labels.Set(node.Labels)) &&
			slices.ContainsFunc(node.Addresses(), d.hasFamily) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// ingressOf picks the nodes' addresses. Within a family, internal ones are used
// only if no node has an external one, so that DNS never mixes the two.
func (d *decision) ingressOf(nodes []*plan.Node) []model.Ingress {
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
		if d.hasFamily(ip) {
			ingress = append(ingress, model.Ingress{IP: ip})
		}
	}
	return ingress
}
