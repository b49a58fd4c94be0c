package plan

import (
	"fmt"
	"slices"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// breach is the limit that keeps a Service from something that it claims.
type breach uint8

const (
	noBreach breach = iota
	policyUnknown
	portNotAllowed
	hostnameNotAllowed
	tooManyPorts
	numBreaches
)

// breachOfLists judges a claim by allowed-ports and allowed-hostnames.
func (p *policy) breachOfLists(c rankedClaim) breach {
	switch {
	case p.namespace.unknown != nil && !c.held:
		return policyUnknown
	case p.namespace.unknown != nil:
		// The limits of -default may not be those that apply.
	case !c.isPort():
		if !p.limits.Hostnames.Admits(c.held, func(a annotation.AllowedHostnames) bool { return a.Has(string(c.claim)) }) {
			return hostnameNotAllowed
		}
	case c.rank == allocated:
		// The API server gives out nodePorts, and a ResourceQuota limits them.
	case !p.limits.Ports.Admits(c.held, func(a annotation.AllowedPorts) bool { return a.Has(c.port().Number) }):
		return portNotAllowed
	}
	return noBreach
}

// breachOf judges a claim by every limit. The plan must also read the claim's topic,
// through which it learns that a port has crossed max-ports.
func (p *policy) breachOf(v *view, s *service, c claim) breach {
	ranked := s.request.claims.get(c)
	if b := p.breachOfLists(ranked); b != noBreach || !c.isPort() || p.namespace.unknown != nil {
		return b
	}
	if !p.limits.MaxPorts.Admits(ranked.held, func(int) bool { return !v.planner.quotas.excess[s.name.Namespace].Has(c) }) {
		return tooManyPorts
	}
	return noBreach
}

// report says which claims each limit keeps a Service from, and warns of the other
// limits that do not parse.
func (p *policy) report(s *service, o *model.Outcome, refused *[numBreaches][]claim) {
	warnings := p.limits.Problems()
	for b, limit := range [numBreaches]*annotation.Setting{
		portNotAllowed: p.limits.Ports.Setting, hostnameNotAllowed: p.limits.Hostnames.Setting, tooManyPorts: p.limits.MaxPorts.Setting,
	} {
		if limit == nil || refused[b] == nil {
			continue
		}
		claims, field := listOf(refused[b]), s.request.fieldOfClaim(refused[b][0])
		if limit.Error == "" {
			o.Problems.Add(model.NotAllowed, "%s is %s, or ask the cluster's operator for more", claims, p.describe(breach(b), limit)).At(field)
			continue
		}
		warnings = slices.DeleteFunc(warnings, func(w model.Problem) bool { return w.Message == limit.Error })
		o.Problems.Add(model.NotAllowed, "%s is not allowed, because of a mistake in %s", claims, limit.Error).At(field)
	}
	o.Problems = append(o.Problems, warnings...)
}

func (p *policy) describe(b breach, limit *annotation.Setting) string {
	switch b {
	case portNotAllowed:
		return fmt.Sprintf("not allowed by %s, which is %s; choose an allowed port", limit.From, model.Quote(limit.Value))
	case hostnameNotAllowed:
		return fmt.Sprintf("not allowed by %s, which is %s; choose an allowed name", limit.From, model.Quote(limit.Value))
	}
	return fmt.Sprintf("past the limit of %d in %s, which counts the ports of all the namespace's Services; give up another port", p.limits.MaxPorts.Allowed, limit.From)
}
