package plan

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/cost"
	"github.com/portico-proxy/portico/internal/model"
)

// minEndpoints is how many pods each port keeps, however many ports there are.
const minEndpoints = 3

// budget is what is left of one Service's share of Envoy, as its ports are paid for.
type budget struct {
	envoy    cost.Envoy
	memory   int64
	clusters map[*servicePort]bool
	// maxClusters is set for a Service that elects its active pod. It limits elected, which
	// counts the clusters but for those of single pods.
	maxClusters, elected int
	// probed counts the endpoints that a Service in probe mode has been given.
	probed int
}

// pay takes the memory of a way to a Service port, and that of the port's cluster if it
// is the first way. It takes nothing, and reports false, if that is too much.
func (b *budget) pay(target *servicePort, memory int64) bool {
	if !b.clusters[target] {
		if b.maxClusters > 0 && b.elected == b.maxClusters && target.pod == nil {
			return false
		}
		memory += cost.Cluster + minEndpoints*cost.Endpoint
	}
	if memory > b.memory {
		return false
	}
	b.memory -= memory
	if !b.clusters[target] && target.pod == nil {
		b.elected++
	}
	b.clusters[target] = true
	return true
}

// fitBudget returns the Service with only the ports, hostnames and tunnels that fit its
// budget, and reports the others. Without budgets it returns the Service and nil.
func fitBudget(v *view, s *service, policy *policy, o *model.Outcome) (*service, *budget) {
	if v.Envoy.Memory == 0 {
		return s, nil
	}
	return fitBudgetWithin(get[*udpRoom](v, s.id.as(udpRoomObject)), v, s, policy, o)
}

// fitBudgetWithin is fitBudget for a given share of the UDP budget. nil is room for all.
func fitBudgetWithin(room *udpRoom, v *view, s *service, policy *policy, o *model.Outcome) (*service, *budget) {
	b := &budget{envoy: v.Envoy, memory: v.Envoy.ServiceMemory(), clusters: map[*servicePort]bool{}}
	if s.request.elects() {
		b.maxClusters = cost.MaxElectedPorts
	}
	fitted, req := s.editable()
	b.fitListeners(v, fitted, room, o)
	b.fitServerNames(v, fitted, policy, o)
	b.fitTunnels(req, o)
	return fitted, b
}

// filterChains is how many a port or hostname of the Service pays for. The operator's
// deny ranges are free, so that adding one closes nothing. checkRangeCount bounds them.
func (req *request) filterChains(acceptProxy bool) int {
	chains := len(req.SourceRanges) + (req.ownDenied+cost.DeniedRangesPerChain-1)/cost.DeniedRangesPerChain
	if acceptProxy {
		chains *= 2 // each IPv4 range is also there in its mapped form
	}
	return max(chains, 1)
}

func (b *budget) fitListeners(v *view, s *service, room *udpRoom, o *model.Outcome) {
	req := s.request
	held, wanted := s.listenersByRecord()
	if room != nil {
		var refused []model.Port
		for _, l := range wanted[room.listeners:] {
			refused = append(refused, l.port)
		}
		req.dropPorts(refused)
		wanted = wanted[:room.listeners]
		o.Problems.Add(model.OverBudget,
			"%s: Envoy needs memory for each pair of a UDP port and any other port, and the %d MiB for that are taken; "+
				"use fewer ports, or ask the operator for a higher -envoy-memory or a separate installation",
			notServed(refused), b.envoy.MaxUDPMemory(req.isSmall())>>20)
	}

	var refused []model.Port
	req.listeners = nil
	chains := int64(req.filterChains(v.AcceptProxy || req.AcceptProxyProtocol))
	for _, l := range slices.Concat(held, wanted) {
		if !b.pay(l.target, cost.Listener+chains*s.chainMemory(l.target)) {
			refused = append(refused, l.port)
			continue
		}
		req.listeners = append(req.listeners, l)
	}
	if refused != nil {
		req.dropPorts(refused)
		b.reportRefused(o, notServed(refused))
	}
}

func (req *request) dropPorts(ports []model.Port) {
	dropped := sets.New(ports...)
	req.claims = filter(req.claims, func(c rankedClaim) bool { return !c.isPort() || !dropped.Has(c.port()) })
}

// fitServerNames closes the names that do not fit. The Service still holds them, so
// that their clients do not reach another Service's wildcard.
func (b *budget) fitServerNames(v *view, s *service, policy *policy, o *model.Outcome) {
	req := s.request
	req.serverNames = s.serverNamesByRecord()
	chains, served := req.filterChains(v.AcceptProxy), 0
	var tooSlow, tooLarge []string
	for i, h := range req.serverNames {
		switch {
		case h.target == nil || !policy.wins(v, s, claim(h.name)):
			continue
		case served > 0 && (served+1)*chains > cost.MaxSNIChains:
			tooSlow = append(tooSlow, h.name)
		case !b.pay(h.target, int64(chains)*s.chainMemory(h.target)):
			tooLarge = append(tooLarge, h.name)
		default:
			served++
			continue
		}
		req.serverNames[i].target = nil
	}
	req.namesOverBudget = slices.Concat(tooSlow, tooLarge)
	if tooSlow != nil {
		o.Problems.Add(model.OverBudget,
			"%s: the Service needs %d filter chains, one for each hostname and source range, and the limit is %d "+
				"on the shared SNI port; merge some ranges, or use a wildcard name or a chosen port",
			notServed(tooSlow), (served+len(tooSlow))*chains, cost.MaxSNIChains).At(req.fieldOf(annotation.Hostnames))
	}
	if tooLarge != nil {
		b.reportRefused(o, notServed(tooLarge))
	}
}

// serverNamesByRecord returns the names in the order of the Claims condition, which lists
// those that are served before those that are closed. New names come last.
func (s *service) serverNamesByRecord() []serverName {
	names := slices.Clone(s.request.serverNames)
	if len(names) < 2 {
		return names
	}
	listed, fromEnd := s.listedClaims(), map[string]int{}
	for i, item := range listed {
		fromEnd[item] = len(listed) - i
	}
	slices.SortStableFunc(names, func(a, b serverName) int { return cmp.Compare(fromEnd[b.name], fromEnd[a.name]) })
	return names
}

func (b *budget) fitTunnels(req *request, o *model.Outcome) {
	// Nothing records which tunnels are served, so they cannot wait for room beside
	// the UDP ports as listeners do. Each pays for as many as a large Service can have.
	udp := b.envoy.UDPMemory(mostUDPListeners(b.envoy), 1)
	var served, refused []*servicePort
	for _, p := range req.tunnels {
		if b.pay(p, cost.FilterChain+udp) {
			served = append(served, p)
		} else {
			refused = append(refused, p)
		}
	}
	req.tunnels = served
	if refused != nil {
		b.reportRefused(o, byCount(refused, "the tunnel to ", "the tunnels to ")+notServed(refused))
	}
}

func (b *budget) reportRefused(o *model.Outcome, what string) {
	if b.maxClusters > 0 && b.elected == b.maxClusters {
		o.Problems.Add(model.OverBudget,
			"%s: an active/passive Service may have %d ports, because Envoy checks each one constantly; split it into several",
			what, b.maxClusters)
	} else {
		o.Problems.Add(model.OverBudget,
			"%s: the Service has used its %d MiB of Envoy's memory; use fewer ports or source ranges, or ask the operator for a higher -envoy-memory",
			what, b.envoy.ServiceMemory()>>20)
	}
}
