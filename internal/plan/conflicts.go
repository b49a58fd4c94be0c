package plan

import (
	"cmp"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan/claims"
)

// compareAge puts the older Service first. One in a file may have neither age nor UID.
func (s *service) compareAge(other *service) int {
	return cmp.Or(cmp.Compare(s.created, other.created), cmp.Compare(s.uid, other.uid), s.name.Compare(other.name))
}

// holder returns the Service that wins a claim that s is allowed to have. A rival that is
// not allowed does not count. It uses only what the API server stores, so every replica agrees.
func holder(v *view, s *service, c claim, claimants []*service) *service {
	winner := s
	for _, rival := range claimants {
		if cmp.Or(cmp.Compare(rival.request.claims.get(c).rank, winner.request.claims.get(c).rank), rival.compareAge(winner)) >= 0 {
			continue
		}
		if policy := readPolicy(v, rival); policy.breachOf(v, rival, c) == noBreach {
			winner = rival
		}
	}
	return winner
}

// wins reports whether a Service is allowed one of its claims, and no other comes first.
func (p *policy) wins(v *view, s *service, c claim) bool {
	claimants := read[*service](v, c.topic())
	return p.breachOf(v, s, c) == noBreach && holder(v, s, c, claimants) == s
}

// resolveClaims returns the claims that the Service wins, and reports them and
// the lost ones in its Outcome.
func resolveClaims(v *view, s *service, policy *policy, o *model.Outcome) map[claim]bool {
	type conflict struct {
		holder model.Name
		isPort bool
	}
	won := map[claim]bool{}
	lost := map[conflict][]claim{}
	var order []conflict
	var held, closed []string
	var refused [numBreaches][]claim
	for _, ranked := range s.request.claims {
		c := ranked.claim
		claimants := read[*service](v, c.topic())
		if b := policy.breachOf(v, s, c); b != noBreach {
			o.Denied, refused[b] = append(o.Denied, string(c)), append(refused[b], c)
			continue
		}
		if winner := holder(v, s, c, claimants); winner != s {
			o.Denied = append(o.Denied, string(c))
			l := conflict{winner.name, c.isPort()}
			if lost[l] = append(lost[l], c); len(lost[l]) == 1 {
				order = append(order, l)
			}
			continue
		}
		won[c] = true
		if slices.Contains(s.request.namesOverBudget, string(c)) {
			closed = append(closed, string(c)) // They are listed last, for fitServerNames.
			continue
		}
		// No other Service can choose a nodePort, but one can take its place under max-ports or a budget.
		if ranked.rank != allocated || policy.limits.MaxPorts.Exists() || v.Envoy.Memory > 0 {
			held = append(held, string(c))
		}
	}
	for _, port := range s.request.reserved {
		o.Denied = append(o.Denied, port.String())
	}
	policy.report(s, o, &refused)
	for _, l := range order[:min(len(order), maxListed)] {
		reason, noun := model.HostnameInUse, "name"
		if l.isPort {
			reason, noun = model.PortInUse, "port"
		}
		o.Problems.Add(reason,
			"%s is held by %s; choose another %s, or wait until it is free", listOf(lost[l]), l.holder, noun).At(s.request.fieldOfClaim(lost[l][0]))
	}
	if message := claims.Format(append(held, closed...)); message != "" {
		o.Conditions = append(o.Conditions, model.Condition{Type: model.Claims, True: true, Reason: model.ClaimsHeld, Message: message})
	}
	return won
}
