package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
)

// candidate is an endpoint that may come to serve.
type candidate struct {
	model.Endpoint
	state  readiness
	weight float64
	// why, if set, keeps it from serving whatever its state.
	why string
}

// Why an endpoint is left out.
const (
	whyUnready      = "not ready"
	whyLeaving      = "terminating, while others are ready"
	whyNoShare      = "it has no share of the traffic"
	whySecondFamily = "the pod is reached by its address of the first family"
	whyOtherFamily  = "not of the Service's IP families"
	whyStandby      = "standby"
	whyUnchecked    = "the probe needs a TCP port to check"
	whyNotUnicast   = "a loopback, link-local, multicast or unspecified address"
	whyOutsideCIDRs = "outside -backend-cidrs"
)

// podWeight is the weight of a pod that nobody gave another.
const podWeight = 100

// barred says why Envoy must not be sent to an address, or nothing.
func (c *Config) barred(ip netip.Addr) string {
	switch {
	case !ip.IsGlobalUnicast() && (!c.AllowLoopback || !ip.IsLoopback()):
		return whyNotUnicast
	case len(c.BackendCIDRs) > 0 && !slices.ContainsFunc(c.BackendCIDRs, func(p netip.Prefix) bool { return p.Contains(ip) }):
		return whyOutsideCIDRs
	}
	return ""
}

func firstBarred(skipped []model.Skipped) string {
	for _, s := range skipped {
		if s.Why == whyNotUnicast || s.Why == whyOutsideCIDRs || s.Why == whyOtherFamily {
			return s.Why
		}
	}
	return ""
}

// podCandidates returns the pods behind one port of a Service, by address. An
// address in several slices counts once, in its best state.
func (c *Config) podCandidates(s *service, groups []group, p *servicePort) []candidate {
	var all []candidate
	for i := range groups {
		number, ok := groups[i].number(p.Name, p.Port.Protocol)
		if !ok {
			continue
		}
		for _, a := range groups[i].addresses {
			each := candidate{state: a.state, weight: podWeight, why: c.barred(a.ip)}
			each.Address = netip.AddrPortFrom(a.ip, number)
			each.Origin = model.Origin{Cluster: s.id.cluster, Service: s.name, Pod: a.pod, Node: a.node}
			if !s.families.has(a.ip) {
				each.why = whyOtherFamily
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
		countOnce(all, s.families)
	}
	return all
}

// countOnce leaves out the second address of each dual-stack pod.
func countOnce(all []candidate, f families) {
	reached := map[string]bool{}
	for _, c := range all {
		if c.why == "" && c.Origin.Pod != "" && f.primary(c.Address.Addr()) {
			reached[c.Origin.Pod] = true
		}
	}
	for i, c := range all {
		if c.why == "" && reached[c.Origin.Pod] && !f.primary(c.Address.Addr()) {
			all[i].why = whySecondFamily
		}
	}
}
