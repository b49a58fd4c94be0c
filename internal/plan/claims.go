package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan/claims"
)

// claim is something that only one Service can have: a port such as "53/udp",
// or a hostname. It has the same text as in the Claims condition.
type claim string

func portClaim(p model.Port) claim { return claim(p.String()) }

func (c claim) topic() Key   { return Key{claimTopic, "", string(c)} }
func (c claim) isPort() bool { return strings.Contains(string(c), "/") }

// port returns the port of a claim that is one.
func (c claim) port() (port model.Port) {
	_ = port.UnmarshalText([]byte(c)) // Text from a status may be anything, and gives port 0.
	return port
}

// compare puts ports first, by number, and then hostnames.
func (c claim) compare(other claim) int {
	switch {
	case c.isPort() && other.isPort():
		return cmp.Or(cmp.Compare(len(c), len(other)), cmp.Compare(c, other))
	case c.isPort():
		return -1
	case other.isPort():
		return 1
	}
	return cmp.Compare(c, other)
}

// rank is the precedence of a Service's claim. The lowest wins.
type rank uint8

const (
	assigned  rank = iota + 1 // a Lease gives it this number
	allocated                 // the API server gave it this nodePort
	recorded                  // its status says that it holds it
	wanted                    // it only asks for it
)

// collectClaims lists what the Service claims, whether or not it is closed.
func (req *request) collectClaims(c *Config, s *service, unmatchedPorts map[claim]bool) {
	req.claims = map[claim]rank{}
	for _, l := range req.listeners {
		if l.mode == model.AssignedPort {
			continue // It has no number yet.
		}
		r := wanted
		if l.mode == model.NodePort {
			r = allocated
		}
		req.claims[portClaim(l.port)] = r
	}
	for _, h := range req.serverNames {
		req.claims[claim(h.name)] = wanted
	}
	condition, _ := s.recorded.Conditions.Get(model.Claims)
	listed := claims.Parse(condition.Message)
	for _, item := range listed {
		held := claim(item)
		if r, still := req.claims[held]; still {
			req.claims[held] = min(r, recorded)
			continue
		}
		// A typo in an annotation must not release a claim to another Service.
		if unmatchedPorts[held] || held.isPort() && req.portsUnknown() {
			req.claims[held] = recorded
			if s.hasNodePort(held.port()) {
				req.claims[held] = allocated
			}
		} else if name, _ := annotation.ParseServerName(item); name == item && c.SNIPort != 0 &&
			(req.Invalid(annotation.Expose) || req.Expose.SNI && req.Invalid(annotation.Hostnames)) {
			req.claims[held] = recorded
			req.serverNames = append(req.serverNames, serverName{name: name})
		} else if n := held.port().Number; req.auto != nil && c.AutoPorts.First <= n && n <= c.AutoPorts.Last {
			req.auto.inStatus = true
		}
	}
	if c.mayLimitPorts() {
		req.countsPorts = slices.ContainsFunc(slices.Collect(maps.Keys(req.claims)), claim.isPort)
	}
	if c.mayLimitPorts() || c.Envoy.Memory > 0 {
		req.findHeldNodePorts(s, listed)
	}
}

func (s *service) hasNodePort(port model.Port) bool {
	return s.kind == corev1.ServiceTypeNodePort &&
		slices.ContainsFunc(s.ports, func(p *servicePort) bool { return p.nodePort != 0 && s.resourcePort(p) == port })
}

// findHeldNodePorts finds the nodePorts that were served before. The Claims condition lists
// them only under a max-ports or budgets. Until it does, those of a Service that is served all count.
func (req *request) findHeldNodePorts(s *service, listed []string) {
	req.heldNodePorts = map[claim]bool{}
	for _, item := range listed {
		if r, ok := req.claims[claim(item)]; ok && r == allocated {
			req.heldNodePorts[claim(item)] = true
		}
	}
	exposed, _ := s.recorded.Conditions.Get(model.Exposed)
	portsOpen := []model.Reason{model.Serving, model.NoReadyEndpoints, model.NoHealthyEndpoints, model.NoProxy}
	if len(req.heldNodePorts) > 0 || !slices.Contains(portsOpen, exposed.Reason) || req.servedOnOtherPorts(s) {
		return
	}
	for c, r := range req.claims {
		if r == allocated {
			req.heldNodePorts[c] = true
		}
	}
}

// servedOnOtherPorts reports whether the Service has addresses, and none is on one of its
// nodePorts. Those are then new, and must not get past a limit as if they were served.
func (req *request) servedOnOtherPorts(s *service) bool {
	address, _ := s.recorded.Conditions.Get(model.Address)
	for url := range strings.FieldsSeq(address.Message) {
		protocol, _, _ := strings.Cut(url, ":")
		number := url[strings.LastIndex(url, ":")+1:]
		if r, ok := req.claims[claim(number+"/"+protocol)]; ok && r == allocated {
			return false
		}
	}
	return address.Message != ""
}

// holds reports whether the Service's status says that it has one of its claims.
func (req *request) holds(c claim) bool {
	return req.claims[c] == recorded || req.heldNodePorts[c] || req.claims[c] == assigned && req.auto.listed[c]
}

// compareAge puts the older Service first. One in a file may have neither age nor UID.
func (s *service) compareAge(other *service) int {
	return cmp.Or(cmp.Compare(s.created, other.created), cmp.Compare(s.uid, other.uid), s.name.Compare(other.name))
}

// holder returns the Service that wins a claim that s is allowed to have. A rival that is
// not allowed does not count. It uses only what the API server stores, so every replica agrees.
func holder(v *view, s *service, c claim, claimants []*service) *service {
	winner := s
	for _, rival := range claimants {
		if cmp.Or(cmp.Compare(rival.request.claims[c], winner.request.claims[c]), rival.compareAge(winner)) >= 0 {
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
	for _, c := range slices.SortedFunc(maps.Keys(s.request.claims), claim.compare) {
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
		if s.request.claims[c] != allocated || policy.limits.MaxPorts.Exists() || v.Envoy.Memory > 0 {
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
