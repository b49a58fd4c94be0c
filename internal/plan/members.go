package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
)

// member is a part of a Backend: the pods of a Service, a remote cluster's, or
// several such parts. Pools and remote clusters both come down to members.
type member struct {
	candidates []candidate
	parts      []member
	tier       uint16
	// share, if fixed, is the member's weight in each tier, however many pods
	// it has there.
	share float64
	fixed bool
}

// membership is everything that may serve the ports of one Service.
type membership struct {
	*Config
	owner   *service
	own     []group
	remotes []remote
	guests  []guest
	seats   *seats // set by an election
	none    bool   // nobody may serve
}

// gatherMembers reads who may serve a Service, and reports on them.
func gatherMembers(v *view, s *service, o *model.Outcome) *membership {
	m := &membership{Config: v.Config, owner: s}
	if w := s.wish; o.Exposing || w.elects() || w.companion != "" || w.usesRemotes() {
		m.own = groupsOf(v, s)
		m.remotes = readRemotes(v, s, o)
		m.guests = readGuests(v, s, o)
	}
	return m
}

// endpoints returns what Envoy gets for a Service port, and what it does not.
func (m *membership) endpoints(p *servicePort) ([]model.Endpoint, []model.Skipped) {
	s := m.owner
	switch {
	case m.none:
		return nil, nil
	case m.seats != nil:
		return m.seats.endpoints(m.Config, s, p)
	}
	check := s.checkOf(p)
	root := m.pool(p, m.clusters(p, check))
	all := root.weigh(ready)
	if !slices.ContainsFunc(all, func(c candidate) bool { return c.why == "" }) {
		all = root.weigh(leaving)
	}
	twins := m.twinTargets(p, check)
	for i := range all {
		c := &all[i]
		if check != nil {
			c.CheckPort = cmp.Or(c.CheckPort, check.port, twins[server{c.Origin, c.Address.Addr()}], c.Address.Port())
		}
		// Envoy checks a pod that has no share, so that it serves as soon as it gets one.
		if check != nil && c.why == whyNoShare && c.state == ready {
			c.why, c.State, c.weight = "", model.Held, 0
		}
		if s.wish.active == model.Probe {
			c.probe(check != nil)
		}
	}
	return toEndpoints(all)
}

// weigh returns the member's candidates with their tiers and weights, when those
// in the given state are to serve. The others say why they do not.
func (m member) weigh(serving readiness) []candidate {
	all := slices.Clone(m.candidates)
	for i := range all {
		switch c := &all[i]; {
		case c.why != "":
		case c.state == unready:
			c.why = whyUnready
		case c.state > serving:
			c.why = whyLeaving
		case c.weight == 0:
			c.why = whyNoShare
		}
	}
	for _, part := range m.parts {
		all = append(all, part.weigh(serving)...)
	}
	totals := map[uint16]float64{}
	for i := range all {
		c := &all[i]
		if c.Tier += m.tier; m.fixed && c.why == "" {
			totals[c.Tier] += c.weight
		}
	}
	for i := range all {
		switch c := &all[i]; {
		case m.fixed && m.share == 0 && (c.why == "" || c.why == whyLeaving):
			c.why = whyNoShare
		case m.fixed && c.why == "":
			c.weight = c.weight / totals[c.Tier] * m.share
		}
	}
	return all
}

// toEndpoints turns weighed candidates into what Envoy takes: each address once,
// in its best tier, with a whole weight.
func toEndpoints(all []candidate) (endpoints []model.Endpoint, skipped []model.Skipped) {
	slices.SortStableFunc(all, func(a, b candidate) int {
		return cmp.Or(a.Address.Compare(b.Address), cmp.Compare(a.State, b.State), cmp.Compare(a.Tier, b.Tier))
	})
	var used []candidate
	for _, c := range all {
		switch last := len(used) - 1; {
		case c.why != "":
			c.Weight = 1
			skipped = append(skipped, model.Skipped{Endpoint: c.Endpoint, Why: c.why})
		case last < 0 || used[last].Address != c.Address:
			used = append(used, c)
		case used[last].Tier == c.Tier:
			used[last].weight += c.weight
		}
	}
	slices.SortStableFunc(used, func(a, b candidate) int { return cmp.Compare(a.Tier, b.Tier) })
	endpoints = slices.Grow(endpoints, len(used))
	for len(used) > 0 {
		n := 1
		for n < len(used) && used[n].Tier == used[0].Tier {
			n++
		}
		endpoints = appendTier(endpoints, used[:n])
		used = used[n:]
	}
	return endpoints, skipped
}

// appendTier gives a tier's candidates the smallest whole weights in proportion.
// One that weighs nothing is held, and gets the least that Envoy takes.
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
