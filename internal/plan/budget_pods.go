package plan

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/portico-proxy/portico/internal/cost"
	"github.com/portico-proxy/portico/internal/model"
)

// endpointsPerPort is how many endpoints each of the Service's clusters may have.
func (b *budget) endpointsPerPort(checked bool) int {
	each := cost.EndpointTime
	if checked {
		each += cost.CheckTime // every new endpoint is checked at once
	}
	clusters := max(len(b.clusters), 1)
	byMemory := int(b.memory/cost.Endpoint)/clusters + minEndpoints
	return max(min(byMemory, int(cost.MaxEndpointsTime/each)/clusters), minEndpoints)
}

// fitEndpoints cuts a Backend down to its share of the budget, and reports whether it
// lost any endpoint. It is called for one Backend at a time, since all the pods of all
// the ports may not fit in Portico's memory either.
func (b *budget) fitEndpoints(s *service, backend *model.Backend, hinted map[netip.Addr]hints) (cut bool) {
	if b == nil || s.request.elects() { // An election lists five endpoints at most.
		return false
	}
	limit := b.endpointsPerPort(backend.HealthCheck != nil)
	if len(backend.Skipped) > limit {
		backend.Skipped = slices.Clone(backend.Skipped[:limit])
	}
	if s.request.Active == model.Probe {
		return b.fitProbed(backend, limit)
	}
	if len(backend.Endpoints) <= limit {
		return false
	}
	// Each port has other pods, so that all pods get traffic. But a client must reach
	// the same pod on every port under source-ip, and a node must have a pod for every
	// port under externalTrafficPolicy: Local.
	seed := backend.Name
	if backend.Balance == model.SourceIP || s.localTraffic {
		seed = s.name.String()
	}
	backend.Endpoints = stableSubset(backend.Endpoints, limit, seed, hinted)
	return true
}

// fitProbed gives a port all of its pods or none, since only Envoy knows which pod is
// active. The first ports may take the shares of the later ones.
func (b *budget) fitProbed(backend *model.Backend, perPort int) (cut bool) {
	if b.probed+len(backend.Endpoints) > perPort*len(b.clusters) {
		backend.Endpoints = nil
		return true
	}
	b.probed += len(backend.Endpoints)
	return false
}

// stableSubset picks endpoints by a hash of their addresses, so that a pod that comes or
// goes changes at most one. Each tier, pool member and cluster gets as many as the
// others, and keeps its share of the traffic. Within each, the zones and nodes that pods are
// hinted for take turns, so that every Envoy keeps some near it if the limit allows.
func stableSubset(endpoints []model.Endpoint, limit int, seed string, hinted map[netip.Addr]hints) []model.Endpoint {
	type group struct {
		tier    uint16
		cluster string
		service model.Name
		near    string // the zones or nodes in the hints
	}
	groupOf := func(e *model.Endpoint) group { return group{e.Tier, e.Origin.Cluster, e.Origin.Service, ""} }
	type ranked struct {
		*model.Endpoint
		hash uint64
		rank int // in its group
	}
	all := make([]ranked, len(endpoints))
	for i := range endpoints {
		all[i] = ranked{Endpoint: &endpoints[i], hash: addressHash(&endpoints[i], seed)}
	}
	slices.SortStableFunc(all, func(a, b ranked) int { return cmp.Or(cmp.Compare(a.State, b.State), cmp.Compare(a.hash, b.hash)) })
	// takeTurns puts the first of each group ahead of the second of any.
	takeTurns := func(namesIn func(hints) []string) {
		counts := map[group]int{}
		for i, e := range all {
			g := groupOf(e.Endpoint)
			g.near = strings.Join(namesIn(hinted[e.Address.Addr()]), ",")
			all[i].rank = counts[g]
			counts[g]++
		}
		slices.SortStableFunc(all, func(a, b ranked) int {
			return cmp.Or(cmp.Compare(a.State, b.State), cmp.Compare(a.rank, b.rank), cmp.Compare(a.Tier, b.Tier))
		})
	}
	if len(hinted) > 0 {
		takeTurns(hints.forNodes)
		takeTurns(hints.forZones)
	}
	takeTurns(func(hints) []string { return nil })

	before, after := map[group]float64{}, map[group]float64{}
	for _, e := range all {
		if e.State == model.Open {
			before[groupOf(e.Endpoint)] += float64(e.Weight)
		}
	}
	kept := make([]candidate, limit)
	for i, e := range all[:limit] {
		if kept[i].Endpoint = *e.Endpoint; e.State == model.Open {
			after[groupOf(e.Endpoint)] += float64(e.Weight)
		}
	}
	for i := range kept {
		if c, g := &kept[i], groupOf(&kept[i].Endpoint); c.State == model.Open {
			c.weight = float64(c.Weight) * before[g] / after[g]
		}
	}
	subset, _ := toEndpoints(kept)
	return subset
}

func addressHash(e *model.Endpoint, seed string) uint64 {
	ip := e.Address.Addr().As16()
	return xxhash.Sum64String(seed + string(ip[:]))
}

// reportCut says that fitEndpoints has left out pods of these ports.
func (b *budget) reportCut(s *service, ports []*servicePort, o *model.Outcome) {
	checked := slices.ContainsFunc(o.Backends, func(b model.Backend) bool { return b.HealthCheck != nil })
	if s.request.Active == model.Probe {
		o.Problems.Add(model.OverBudget,
			"%s: Envoy probes every pod on every port, and ports times pods may be %d for one Service; use fewer ports or pods, or split the Service into several",
			notServed(ports), b.endpointsPerPort(checked)*len(b.clusters))
		return
	}
	o.Problems.Warn(model.OverBudget, "each port leads to only %d of the pods, because the Service's ports times its pods exceed its budget in Envoy; "+
		"use fewer ports or pods, or split the Service into several", b.endpointsPerPort(checked))
}

// fitChecks slows the Service's health checks until they fit. It doubles the interval,
// since each new interval replaces the clusters, which must not happen with every pod.
// In probe mode it should not happen at all, since a failover cannot close the connections
// of a replaced cluster. So there each port counts as minEndpoints pods, until the
// real number is twice that.
func (b *budget) fitChecks(s *service, o *model.Outcome) {
	if b == nil {
		return
	}
	var check model.HealthCheck // the same on every port that has one
	endpoints := 0
	for _, backend := range o.Backends {
		if backend.HealthCheck == nil {
			continue
		}
		check = *backend.HealthCheck
		if s.request.Active == model.Probe {
			endpoints += max(minEndpoints, len(backend.Endpoints)/2)
		} else {
			endpoints += len(backend.Endpoints)
		}
	}
	asked := check.Interval
	for time.Duration(endpoints)*time.Second > time.Duration(cost.MaxChecks)*check.Interval {
		check.Interval *= 2
	}
	if check.Interval == asked {
		return
	}
	check.Jitter = true
	for i := range o.Backends {
		if o.Backends[i].HealthCheck != nil {
			o.Backends[i].HealthCheck = &check
		}
	}
	o.Problems.Warn(model.OverBudget, "pods are checked every %v and not every %v, since Envoy checks each port of each pod, and a Service may have %d checks a second; "+
		"set a longer interval, or use fewer ports", check.Interval, asked, cost.MaxChecks)
}
