package plan

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"sort"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// candidate is an endpoint before it is decided whether it gets traffic.
type candidate struct {
	model.Endpoint
	state  readiness
	weight float64
	// skip, if set, says why it is left out, whatever its state.
	skip string
}

// Why an endpoint is left out.
const (
	skipNotReady        = "not ready"
	skipTerminating     = "terminating, while others are ready"
	skipNoShare         = "it has no share of the traffic"
	skipSecondaryFamily = "the pod is reached by its address of the primary IP family"
	skipOtherFamily     = "not of the Service's IP families"
	skipStandby         = "standby"
	skipUnchecked       = "the probe needs a TCP port to check"
	skipNotUnicast      = "a loopback, link-local, multicast or unspecified address"
	skipOutsideCIDRs    = "outside -backend-cidrs"
)

// disallowedReason says why Envoy must not connect to an address. It is empty if Envoy may.
func (c *Config) disallowedReason(ip netip.Addr) string {
	switch {
	case !ip.IsGlobalUnicast() && (!c.AllowLoopback || !ip.IsLoopback()):
		return skipNotUnicast
	case len(c.BackendCIDRs) > 0 && !slices.ContainsFunc(c.BackendCIDRs, func(p netip.Prefix) bool { return p.Contains(ip) }):
		return skipOutsideCIDRs
	}
	return ""
}

// podCandidates returns the pods behind one port of a Service, sorted by address. An
// address in several slices counts once, in its best state.
func (c *Config) podCandidates(s *service, subsets []subset, p *servicePort) []candidate {
	var all []candidate
	for i := range subsets {
		number, ok := subsets[i].number(p.Name, p.Port.Protocol)
		if !ok {
			continue
		}
		all = slices.Grow(all, len(subsets[i].addresses))
		for _, a := range subsets[i].addresses {
			each := candidate{state: s.stateOf(a), weight: annotation.DefaultWeight, skip: c.disallowedReason(a.ip)}
			each.Address = netip.AddrPortFrom(a.ip, number)
			each.Origin = model.Origin{Cluster: s.id.cluster, Service: s.name, Pod: a.pod, Node: a.node}
			if s.external != nil { // It has no IP families.
				each.skip = c.disallowedAnswerReason(a.ip)
			} else if !s.families.has(a.ip) {
				each.skip = skipOtherFamily
			}
			all = append(all, each)
		}
	}
	slices.SortFunc(all, func(a, b candidate) int {
		return cmp.Or(a.Address.Compare(b.Address), cmp.Compare(a.state, b.state),
			cmp.Compare(a.Origin.Pod, b.Origin.Pod), cmp.Compare(a.Origin.Node, b.Origin.Node))
	})
	all = slices.CompactFunc(all, func(a, b candidate) bool { return a.Address == b.Address })
	if s.families.ipv4 && s.families.ipv6 {
		skipSecondaryAddresses(all, s.families)
	}
	return all
}

// skipSecondaryAddresses leaves out the second address of each dual-stack pod.
func skipSecondaryAddresses(all []candidate, f families) {
	reached := map[string]bool{}
	for _, c := range all {
		if c.skip == "" && c.Origin.Pod != "" && f.primary(c.Address.Addr()) {
			reached[c.Origin.Pod] = true
		}
	}
	for i, c := range all {
		if c.skip == "" && reached[c.Origin.Pod] && !f.primary(c.Address.Addr()) {
			all[i].skip = skipSecondaryFamily
		}
	}
}

// endpointSet is a tree of candidates for one Service port. Each pool member and
// each cluster is a child, with its own failover tier and share.
type endpointSet struct {
	candidates []candidate
	children   []endpointSet
	tier       uint16
	// share, if hasShare is set, is the set's total weight in each tier, however
	// many pods it has there.
	share    float64
	hasShare bool
}

// weigh returns all candidates with their final tiers and weights. Those whose
// readiness is worse than serving, or that have no share, are marked as skipped.
func (set endpointSet) weigh(serving readiness) []candidate {
	all := slices.Clone(set.candidates)
	for i := range all {
		switch c := &all[i]; {
		case c.skip != "":
		case c.state == unready:
			c.skip = skipNotReady
		case c.state > serving:
			c.skip = skipTerminating
		case c.weight == 0:
			c.skip = skipNoShare
		}
	}
	for _, child := range set.children {
		all = append(all, child.weigh(serving)...)
	}
	totals := map[uint16]float64{}
	for i := range all {
		c := &all[i]
		if c.Tier += set.tier; set.hasShare && c.skip == "" {
			totals[c.Tier] += c.weight
		}
	}
	for i := range all {
		switch c := &all[i]; {
		case set.hasShare && set.share == 0 && (c.skip == "" || c.skip == skipTerminating):
			c.skip = skipNoShare
		case set.hasShare && c.skip == "":
			c.weight = c.weight / totals[c.Tier] * set.share
		}
	}
	return all
}

// toEndpoints turns weighted candidates into endpoints for Envoy: each address once,
// in its best tier, with an integer weight. It overwrites the candidates.
func toEndpoints(all []candidate) (endpoints []model.Endpoint, skipped []model.Skipped) {
	slices.SortStableFunc(all, func(a, b candidate) int {
		return cmp.Or(a.Address.Compare(b.Address), cmp.Compare(a.State, b.State), cmp.Compare(a.Tier, b.Tier))
	})
	used := all[:0]
	for _, c := range all {
		switch last := len(used) - 1; {
		case c.skip != "":
			c.Weight = 1
			skipped = append(skipped, model.Skipped{Endpoint: c.Endpoint, Why: c.skip})
		case last < 0 || used[last].Address != c.Address:
			used = append(used, c)
		case used[last].Tier == c.Tier:
			used[last].weight += c.weight
		}
	}
	slices.SortStableFunc(used, func(a, b candidate) int { return cmp.Compare(a.Tier, b.Tier) })
	endpoints = slices.Grow(endpoints, len(used))
	for len(used) > 0 {
		n := sort.Search(len(used), func(i int) bool { return used[i].Tier > used[0].Tier })
		endpoints = appendTier(endpoints, used[:n])
		used = used[n:]
	}
	return endpoints, skipped
}

// appendTier gives a tier's candidates the smallest integer weights in the same proportion.
// A candidate of weight 0 gets no new connections. It gets 1, the minimum in Envoy.
func appendTier(endpoints []model.Endpoint, tier []candidate) []model.Endpoint {
	// 720720 is divisible by 1 to 16, so common proportions come out exact.
	scale := float64(min(720720, math.MaxUint32/uint64(len(tier))))
	heaviest := slices.MaxFunc(tier, func(a, b candidate) int { return cmp.Compare(a.weight, b.weight) }).weight
	var divisor uint32
	for i := range tier {
		if tier[i].weight == 0 {
			continue
		}
		tier[i].Weight = max(uint32(math.Round(tier[i].weight/heaviest*scale)), 1)
		for n := tier[i].Weight; n != 0; {
			divisor, n = n, divisor%n
		}
	}
	for _, c := range tier {
		c.Weight = max(c.Weight/max(divisor, 1), 1)
		endpoints = append(endpoints, c.Endpoint)
	}
	return endpoints
}
