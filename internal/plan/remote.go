package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// Cluster is the Fact of a remote cluster. Its Services, pods and Nodes are Facts
// of their own, under its name.
type Cluster struct {
	Name  string
	Reach Reach
	// State is Synced, Stale or Expired: the caller keeps the time, as the planner has no clock.
	State model.Reason
	// Fault says why the cluster's Secret cannot be used.
	Fault string
}

// Key returns the key of the Fact.
func (c *Cluster) Key() Key { return Key{clusterObject, "", c.Name} }

func (*Cluster) topics() []Key { return []Key{{kind: clustersTopic}} }

// Reach is how Envoy gets to a remote cluster's pods.
type Reach string

// The ways to reach a cluster, as its Secret spells them.
const (
	ReachPod          Reach = "pod"
	ReachNodePort     Reach = "nodeport"
	ReachLoadBalancer Reach = "loadbalancer"
)

// ParseReach reads the value of a Secret's portico/reach annotation.
func ParseReach(value string) (Reach, error) {
	reach := Reach(strings.ToLower(strings.TrimSpace(value)))
	if reach != ReachPod && reach != ReachNodePort && reach != ReachLoadBalancer {
		return "", fmt.Errorf("portico/reach is %s, and must be pod, nodeport or loadbalancer", model.Quote(value))
	}
	return reach, nil
}

// remote is the exported Service of the same name in another cluster.
type remote struct {
	*service
	ref     string // the entry of the clusters annotation that selected it
	reach   Reach
	subsets []subset
	nodes   []*Node
}

// readRemotes returns the remote Services to use, and sets the Remotes condition.
func readRemotes(v *view, s *service, o *model.Outcome) []remote {
	var remotes []remote
	var condition model.Problems
	for _, ref := range slices.Concat(s.request.Clusters...) {
		for _, c := range clustersFor(v, s.request, ref.Name, &condition) {
			if r, ok := readRemote(v, s, c, ref.Name, &condition); ok {
				remotes = append(remotes, r)
			}
		}
	}
	if len(condition) == 0 && s.request.usesRemotes() {
		condition.Add(model.NotExported, `no other cluster exports %s; annotate it there with %s: "true"`, s.name, annotation.Export)
	}
	addCondition(o, model.Remotes, condition, model.Synced, model.NotExported, model.PortMismatch, model.Stale, model.Expired, model.UnknownCluster)
	return remotes
}

// clustersFor returns the usable clusters that an entry stands for.
func clustersFor(v *view, req *request, ref string, condition *model.Problems) []*Cluster {
	if ref == annotation.LocalCluster {
		return nil
	}
	if ref == annotation.OtherClusters {
		refs := slices.Concat(req.Clusters...)
		return slices.DeleteFunc(read[*Cluster](v, Key{kind: clustersTopic}), func(c *Cluster) bool {
			return c.Fault != "" || slices.ContainsFunc(refs, func(named annotation.ClusterRef) bool { return named.Name == c.Name })
		})
	}
	switch c := get[*Cluster](v, Key{clusterObject, "", ref}); {
	case c == nil:
		condition.Add(model.UnknownCluster, "%s is unknown: check the name, or ask for a Secret labelled portico/cluster: %s in Portico's namespace", ref, ref)
	case c.Fault != "":
		condition.Add(model.UnknownCluster, "the Secret of %s cannot be used: %s", ref, c.Fault)
	default:
		return []*Cluster{c}
	}
	return nil
}

func readRemote(v *view, s *service, c *Cluster, ref string, condition *model.Problems) (remote, bool) {
	if c.State == model.Expired {
		condition.Add(model.Expired, "the API of %s cannot be reached, and its endpoints are not used; check that cluster and its Secret", c.Name)
		return remote{}, false
	}
	exported := get[*service](v, Key{serviceObject, c.Name, s.id.name})
	if exported == nil {
		if ref != annotation.OtherClusters {
			condition.Add(model.NotExported, `%s does not export %s; annotate it there with %s: "true"`, c.Name, s.name, annotation.Export)
		}
		return remote{}, false
	}
	r := remote{service: exported, ref: ref, reach: c.Reach, subsets: subsetsOf(v, exported)}
	if r.reach == ReachNodePort {
		r.nodes = read[*Node](v, Key{kind: nodesTopic, cluster: c.Name})
	}
	unmatched := filter(s.ports, func(p *servicePort) bool {
		port, _ := r.portsFor(p, s.healthCheckFor(p))
		return p.supported() && port == nil
	})
	switch {
	case c.State == model.Stale:
		condition.Add(model.Stale, "the API of %s cannot be reached; its last known endpoints are kept for now", c.Name)
	case len(unmatched) > 0:
		condition.Add(model.PortMismatch, "in %s, nothing matches port %s: the Service there needs a port of the same name and protocol%s",
			c.Name, listOf(unmatched), r.extraRequirements(s.request))
	case r.reach == ReachLoadBalancer && !slices.ContainsFunc(exported.recorded.Ingress, func(in model.Ingress) bool { return in.IP.IsValid() }):
		condition.Add(model.PortMismatch, "in %s, the Service has no load balancer with an IP address yet", c.Name)
	default:
		condition.Add(model.Synced, "following %s", c.Name)
	}
	return r, true
}

func (r remote) extraRequirements(req *request) (needs string) {
	if r.reach == ReachNodePort {
		needs = ", with a nodePort"
	}
	if r.reach != ReachPod && req.HealthCheck != nil && req.HealthCheck.Port != 0 {
		needs += ", and one whose targetPort is the health check's"
	}
	return needs
}

// portsFor returns the remote port that matches one of ours, or nil. Unless pods are reached
// directly, it also returns the external port in front of the health check's port.
func (r remote) portsFor(p *servicePort, check *annotation.Check) (port *servicePort, checkPort uint16) {
	port = first(r.ports, func(q *servicePort) bool { return q.Name == p.Name && q.Port.Protocol == p.Port.Protocol })
	if port == nil || r.externalPort(port) == 0 {
		return nil, 0
	}
	if r.reach == ReachPod || check == nil || check.Port == 0 {
		return port, 0
	}
	checked := first(r.ports, func(q *servicePort) bool {
		return isTCP(q) && r.externalPort(q) != 0 && (q.target.IntVal == int32(check.Port) || slices.ContainsFunc(r.subsets, func(set subset) bool {
			number, _ := set.number(q.Name, model.TCP)
			return number == check.Port
		}))
	})
	if checked == nil {
		return nil, 0
	}
	return port, r.externalPort(checked)
}

// externalPort returns the number that a port has on the cluster's nodes or load balancer.
func (r remote) externalPort(p *servicePort) uint16 {
	if r.reach == ReachNodePort {
		return p.nodePort
	}
	return p.Port.Number
}

// clusters returns a Service's own pods in all its clusters, for one port.
func (src *endpointSources) clusters(p *servicePort, check *annotation.Check) endpointSet {
	local := src.podCandidates(src.service, src.local, p)
	if src.service.request.Clusters == nil {
		return endpointSet{candidates: local}
	}
	var all endpointSet
	for tier, refs := range src.service.request.Clusters {
		for _, ref := range refs {
			child := endpointSet{tier: uint16(tier), share: ref.Share, hasShare: ref.HasShare}
			if ref.Name == annotation.LocalCluster {
				child.candidates = local
				all.children = append(all.children, child)
			}
			for _, r := range src.remotes {
				if r.ref == ref.Name {
					child.candidates = r.candidates(src.Config, p, check)
					all.children = append(all.children, child)
				}
			}
		}
	}
	return all
}

func (r remote) candidates(c *Config, p *servicePort, check *annotation.Check) []candidate {
	port, checkPort := r.portsFor(p, check)
	if port == nil {
		return nil
	}
	if r.reach == ReachPod {
		return c.podCandidates(r.service, r.subsets, port)
	}
	// Envoy does not connect to these pods itself, so -backend-cidrs does not apply.
	pods := filter((&Config{}).podCandidates(r.service, r.subsets, port), func(pod candidate) bool {
		return pod.state == ready && pod.skip == ""
	})
	entries := r.entryAddresses(c, pods)
	usable := len(filter(entries, func(entry candidate) bool { return entry.skip == "" }))
	for i := range entries {
		entry := &entries[i]
		entry.Address, entry.CheckPort = netip.AddrPortFrom(entry.Address.Addr(), r.externalPort(port)), checkPort
		if r.reach == ReachLoadBalancer || !r.localTraffic {
			entry.weight = annotation.DefaultWeight * float64(len(pods)) / float64(max(usable, 1))
		}
		if entry.weight == 0 && entry.skip == "" {
			entry.skip = "no ready pod is behind it"
		}
	}
	return entries
}

// entryAddresses returns the addresses of the cluster's load balancer, or of its
// ready nodes. A node's weight is that of the pods on it.
func (r remote) entryAddresses(c *Config, pods []candidate) []candidate {
	var entries []candidate
	add := func(ip netip.Addr, node string, weight float64) {
		entry := candidate{skip: c.disallowedReason(ip), weight: weight}
		entry.Address = netip.AddrPortFrom(ip, 0)
		entry.Origin = model.Origin{Cluster: r.id.cluster, Service: r.name, Node: node}
		entries = append(entries, entry)
	}
	for _, in := range r.recorded.Ingress {
		if r.reach == ReachLoadBalancer && in.IP.IsValid() {
			add(in.IP, "", 0)
		}
	}
	onNode := map[string]float64{}
	for _, pod := range pods {
		onNode[pod.Origin.Node] += annotation.DefaultWeight
	}
	for _, n := range r.nodes {
		if ip, ok := n.entryAddress(c, r.families); ok && n.Ready {
			add(ip, n.Name, onNode[n.Name])
		}
	}
	return entries
}
