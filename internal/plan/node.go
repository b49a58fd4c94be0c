package plan

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/annotation"
)

// Node is the Fact of a Node.
type Node struct {
	Name   string
	Labels map[string]string
	Ready  bool
	// Excluded is set by node.kubernetes.io/exclude-from-external-load-balancers.
	Excluded bool
	// Annotated are the addresses in the Node's portico/address annotation.
	Internal, External, Annotated []netip.Addr

	cluster string
}

func (n *Node) topics() []Key { return []Key{{kind: nodesTopic, cluster: n.cluster}} }

// NodeOf reduces a Node to what Portico uses of it.
func NodeOf(o *corev1.Node) *Node {
	n := &Node{Name: o.Name, Labels: o.Labels}
	_, n.Excluded = o.Labels[corev1.LabelNodeExcludeBalancers]
	for _, c := range o.Status.Conditions {
		n.Ready = n.Ready || c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}
	add := func(list *[]netip.Addr, s string) {
		if ip := parseIP(s); ip.IsValid() && !slices.Contains(*list, ip) {
			*list = append(*list, ip)
		}
	}
	for _, a := range o.Status.Addresses {
		switch a.Type {
		case corev1.NodeInternalIP:
			add(&n.Internal, a.Address)
		case corev1.NodeExternalIP:
			add(&n.External, a.Address)
		}
	}
	for _, s := range annotation.SplitList(o.Annotations[annotation.Prefix+"address"]) {
		add(&n.Annotated, s)
	}
	return n
}

// Addresses returns a new list of them all, the preferred ones first.
func (n *Node) Addresses() []netip.Addr { return slices.Concat(n.Annotated, n.External, n.Internal) }

// entryAddress returns the address by which another cluster reaches the node's
// nodePorts: the first that Envoy may connect to, or else the first.
func (n *Node) entryAddress(c *Config, f families) (netip.Addr, bool) {
	all := filter(n.Addresses(), f.has)
	if len(all) == 0 {
		return netip.Addr{}, false
	}
	return all[max(slices.IndexFunc(all, func(ip netip.Addr) bool { return c.disallowedReason(ip) == "" }), 0)], true
}
