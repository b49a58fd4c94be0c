package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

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
	allocated rank = iota // the API server gave it this nodePort
	recorded              // its status says that it holds it
	wanted                // it only asks for it
)

// collectClaims lists what the Service claims, whether or not it is closed.
func (req *request) collectClaims(c *Config, s *service, unmatchedPorts map[claim]bool) {
	req.claims = map[claim]rank{}
	for _, l := range req.listeners {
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
	for _, item := range claims.Parse(condition.Message) {
		held := claim(item)
		if r, still := req.claims[held]; still {
			req.claims[held] = min(r, recorded)
			continue
		}
		// A typo in an annotation must not release a claim to another Service.
		if unmatchedPorts[held] || held.isPort() && req.Invalid(annotation.Expose) {
			req.claims[held] = recorded
		} else if name, _ := annotation.ParseServerName(item); name == item && c.SNIPort != 0 &&
			(req.Invalid(annotation.Expose) || req.Expose.SNI && req.Invalid(annotation.Hostnames)) {
			req.claims[held] = recorded
			req.serverNames = append(req.serverNames, serverName{name: name})
		}
	}
}

// holder returns the Service that wins a claim. It uses only what the API server
// stores, so every replica agrees.
func holder(v *view, c claim) *service {
	return slices.MinFunc(read[*service](v, c.topic()), func(a, b *service) int {
		return cmp.Or(
			cmp.Compare(a.request.claims[c], b.request.claims[c]),
			cmp.Compare(a.created, b.created),
			cmp.Compare(a.uid, b.uid),
			a.name.Compare(b.name), // A Service in a file may have neither age nor UID.
		)
	})
}

// resolveClaims returns the claims that the Service wins, and reports them and
// the lost ones in its Outcome.
func resolveClaims(v *view, s *service, o *model.Outcome) map[claim]bool {
	type conflict struct {
		holder model.Name
		isPort bool
	}
	won := map[claim]bool{}
	lost := map[conflict][]claim{}
	var order []conflict
	var held []string
	for _, c := range slices.SortedFunc(maps.Keys(s.request.claims), claim.compare) {
		if winner := holder(v, c); winner != s {
			o.Denied = append(o.Denied, string(c))
			l := conflict{winner.name, c.isPort()}
			if lost[l] = append(lost[l], c); len(lost[l]) == 1 {
				order = append(order, l)
			}
			continue
		}
		won[c] = true
		if s.request.claims[c] != allocated {
			held = append(held, string(c))
		}
	}
	for _, port := range s.request.reserved {
		o.Denied = append(o.Denied, port.String())
	}
	for _, l := range order[:min(len(order), maxListed)] {
		reason, noun := model.HostnameInUse, "name"
		if l.isPort {
			reason, noun = model.PortInUse, "port"
		}
		o.Problems = append(o.Problems, problemf(reason,
			"%s is held by %s; choose another %s, or wait: it passes to this Service when it is free", listOf(lost[l]), l.holder, noun))
	}
	if message := claims.Format(held); message != "" {
		o.Conditions = append(o.Conditions, model.Condition{Type: model.Claims, True: true, Reason: model.ClaimsHeld, Message: message})
	}
	return won
}
