package plan

import (
	"net/netip"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
)

// remote is a Service's exported twin in another cluster.
type remote struct {
	*service
	ref    string // the entry of the clusters annotation that it answers to
	reach  Reach
	groups []group
	nodes  []*Node
}

// readRemotes returns the twins that may serve, and reports on every cluster.
func readRemotes(v *view, s *service, o *model.Outcome) []remote {
	var remotes []remote
	var report findings
	for _, ref := range slices.Concat(s.wish.clusters...) {
		for _, c := range clustersFor(v, s.wish, ref.name, &report) {
			if r, ok := readRemote(v, s, c, ref.name, &report); ok {
				remotes = append(remotes, r)
			}
		}
	}
	if len(report) == 0 && s.wish.usesRemotes() {
		report.add(model.NotExported, `no other cluster exports %s; annotate it there with %sexport: "true"`, s.name, prefix)
	}
	report.conclude(o, model.Remotes, model.Synced, model.NotExported, model.PortMismatch, model.Stale, model.Expired, model.UnknownCluster)
	return remotes
}

// clustersFor returns the usable clusters that an entry stands for.
func clustersFor(v *view, w *wish, ref string, report *findings) []*Cluster {
	if ref == localCluster {
		return nil
	}
	if ref == otherClusters {
		return slices.DeleteFunc(read[*Cluster](v, Key{kind: clustersTopic}), func(c *Cluster) bool {
			return c.Fault != "" || w.namesCluster(c.Name)
		})
	}
	switch c := get[*Cluster](v, Key{clusterObject, "", ref}); {
	case c == nil:
		report.add(model.UnknownCluster, "%s is unknown: check the name, or ask for a Secret labelled %scluster: %s in Portico's namespace", ref, prefix, ref)
	case c.Fault != "":
		report.add(model.UnknownCluster, "the Secret of %s cannot be used: %s", ref, c.Fault)
	default:
		return []*Cluster{c}
	}
	return nil
}

func readRemote(v *view, s *service, c *Cluster, ref string, report *findings) (remote, bool) {
	if c.State == model.Expired {
		report.add(model.Expired, "the API of %s cannot be reached, and its endpoints are not used; check that cluster and its Secret", c.Name)
		return remote{}, false
	}
	twin := get[*service](v, Key{serviceObject, c.Name, s.id.name})
	if twin == nil {
		if ref != otherClusters {
			report.add(model.NotExported, `%s does not export %s; annotate it there with %sexport: "true"`, c.Name, s.name, prefix)
		}
		return remote{}, false
	}
	r := remote{service: twin, ref: ref, reach: c.Reach, groups: groupsOf(v, twin)}
	if r.reach == ReachNodePort {
		r.nodes = read[*Node](v, Key{kind: nodesTopic, cluster: c.Name})
	}
	unmatched := s.portsWhere(func(p *servicePort) bool {
		_, _, ok := r.portsFor(p, s.checkOf(p))
		return p.carried() && !ok
	})
	switch {
	case c.State == model.Stale:
		report.add(model.Stale, "the API of %s cannot be reached; its last known endpoints are kept for now", c.Name)
	case len(unmatched) > 0:
		report.add(model.PortMismatch, "in %s, nothing matches port %s: the Service there needs a port of the same name and protocol%s",
			c.Name, listOf(unmatched), r.furtherNeeds(s.wish))
	case r.reach == ReachLoadBalancer && !slices.ContainsFunc(twin.recorded.Ingress, func(in model.Ingress) bool { return in.IP.IsValid() }):
		report.add(model.PortMismatch, "in %s, the Service has no load balancer with an IP address yet", c.Name)
	default:
		report.add(model.Synced, "following %s", c.Name)
	}
	return r, true
}

func (r remote) furtherNeeds(w *wish) (needs string) {
	if r.reach == ReachNodePort {
		needs = ", with a nodePort"
	}
	if r.reach != ReachPod && w.healthCheck != nil && w.healthCheck.port != 0 {
		needs += ", and one whose targetPort is the health check's"
	}
	return needs
}

// portsFor returns the twin's port for one of ours and, unless pods are reached
// directly, the outer port that leads to the one being checked.
func (r remote) portsFor(p *servicePort, check *healthCheck) (port *servicePort, checkPort uint16, ok bool) {
	same := r.portsWhere(func(q *servicePort) bool { return q.Name == p.Name && q.Port.Protocol == p.Port.Protocol })
	if len(same) == 0 || r.outer(same[0]) == 0 {
		return nil, 0, false
	}
	if r.reach == ReachPod || check == nil || check.port == 0 {
		return same[0], 0, true
	}
	checked := r.portsWhere(func(q *servicePort) bool {
		return isTCP(q) && r.outer(q) != 0 && (q.target.IntVal == int32(check.port) || slices.ContainsFunc(r.groups, func(g group) bool {
			number, _ := g.number(q.Name, model.TCP)
			return number == check.port
		}))
	})
	if len(checked) == 0 {
		return nil, 0, false
	}
	return same[0], r.outer(checked[0]), true
}

// outer returns the number that a port has on the cluster's nodes or balancer.
func (r remote) outer(p *servicePort) uint16 {
	if r.reach == ReachNodePort {
		return p.nodePort
	}
	return p.Port.Number
}

// clusters returns a Service's own pods in all its clusters, for one port.
func (m *membership) clusters(p *servicePort, check *healthCheck) member {
	local := m.podCandidates(m.owner, m.own, p)
	if m.owner.wish.clusters == nil {
		return member{candidates: local}
	}
	var all member
	for tier, refs := range m.owner.wish.clusters {
		for _, ref := range refs {
			part := member{tier: uint16(tier), share: ref.share, fixed: ref.fixed}
			if ref.name == localCluster {
				part.candidates = local
				all.parts = append(all.parts, part)
			}
			for _, r := range m.remotes {
				if r.ref == ref.name {
					part.candidates = r.candidates(m.Config, p, check)
					all.parts = append(all.parts, part)
				}
			}
		}
	}
	return all
}

func (r remote) candidates(c *Config, p *servicePort, check *healthCheck) []candidate {
	port, checkPort, ok := r.portsFor(p, check)
	if !ok {
		return nil
	}
	if r.reach == ReachPod {
		return c.podCandidates(r.service, r.groups, port)
	}
	// Envoy is not sent to these pods, so -backend-cidrs is not for them.
	pods := slices.DeleteFunc((&Config{}).podCandidates(r.service, r.groups, port), func(pod candidate) bool {
		return pod.state != ready || pod.why != ""
	})
	doors := r.doors(c, pods)
	open := 0
	for _, door := range doors {
		if door.why == "" {
			open++
		}
	}
	for i := range doors {
		door := &doors[i]
		door.Address, door.CheckPort = netip.AddrPortFrom(door.Address.Addr(), r.outer(port)), checkPort
		if r.reach == ReachLoadBalancer || !r.localTraffic {
			door.weight = podWeight * float64(len(pods)) / float64(max(open, 1))
		}
		if door.weight == 0 && door.why == "" {
			door.why = "no ready pod is behind it"
		}
	}
	return doors
}

// doors returns the addresses of the cluster's balancer, or of its ready nodes,
// each of those weighted by the pods on it.
func (r remote) doors(c *Config, pods []candidate) []candidate {
	var doors []candidate
	add := func(ip netip.Addr, node string, weight float64) {
		door := candidate{why: c.barred(ip), weight: weight}
		door.Address = netip.AddrPortFrom(ip, 0)
		door.Origin = model.Origin{Cluster: r.id.cluster, Service: r.name, Node: node}
		doors = append(doors, door)
	}
	for _, in := range r.recorded.Ingress {
		if r.reach == ReachLoadBalancer && in.IP.IsValid() {
			add(in.IP, "", 0)
		}
	}
	onNode := map[string]float64{}
	for _, pod := range pods {
		onNode[pod.Origin.Node] += podWeight
	}
	for _, n := range r.nodes {
		if ip, ok := n.door(c, r.families); ok && n.Ready {
			add(ip, n.Name, onNode[n.Name])
		}
	}
	return doors
}
