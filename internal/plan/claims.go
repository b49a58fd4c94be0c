package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

// claim is something that only one Service can have: a port such as "53/udp",
// or a hostname. It is spelt as the Claims condition spells it.
type claim string

func (c claim) String() string { return string(c) }
func (c claim) topic() Key     { return Key{claimTopic, "", string(c)} }
func (c claim) isPort() bool   { return strings.Contains(string(c), "/") }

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

// rank is the strength of a Service's claim. The lowest wins.
type rank uint8

const (
	allocated rank = iota // the API server gave it this nodePort
	recorded              // its status says that it holds it
	wanted
)

// stakeClaims lists what the Service claims, whether or not it is closed.
func (w *wish) stakeClaims(c *Config, s *service) {
	w.claims = map[claim]rank{}
	for _, l := range w.listens {
		r := wanted
		if l.mode == model.NodePort {
			r = allocated
		}
		w.claims[claim(l.on.String())] = r
	}
	for _, h := range w.hosts {
		w.claims[claim(h.name)] = wanted
	}
	condition, _ := s.recorded.Conditions.Get(model.Claims)
	for _, item := range splitList(condition.Message) {
		held := claim(item)
		if r, still := w.claims[held]; still {
			w.claims[held] = min(r, recorded)
			continue
		}
		// A typo in the annotation that names a claim must not give it away.
		if w.adrift[held] || held.isPort() && w.broken("expose") {
			w.claims[held] = recorded
		} else if name, _ := parseServerName(item); name == item && c.SNIPort != 0 &&
			(w.broken("expose") || w.exposure.sni && w.broken("hostnames")) {
			w.claims[held] = recorded
			w.hosts = append(w.hosts, host{name: name})
		}
	}
}

// holder settles a claim from stored facts alone, so that every replica agrees.
func holder(v *view, c claim) *service {
	return slices.MinFunc(read[*service](v, c.topic()), func(a, b *service) int {
		return cmp.Or(
			cmp.Compare(a.wish.claims[c], b.wish.claims[c]),
			cmp.Compare(a.created, b.created),
			cmp.Compare(a.uid, b.uid),
			a.name.Compare(b.name), // Files need have neither age nor UID.
		)
	})
}

// settleClaims returns the claims that the Service wins, and reports them and
// the lost ones in its Outcome.
func settleClaims(v *view, s *service, o *model.Outcome) map[claim]bool {
	type loss struct {
		to     model.Name
		isPort bool
	}
	won := map[claim]bool{}
	lost := map[loss][]claim{}
	var order []loss
	var held strings.Builder
	for _, c := range slices.SortedFunc(maps.Keys(s.wish.claims), claim.compare) {
		if winner := holder(v, c); winner != s {
			o.Denied = append(o.Denied, string(c))
			l := loss{winner.name, c.isPort()}
			if lost[l] = append(lost[l], c); len(lost[l]) == 1 {
				order = append(order, l)
			}
			continue
		}
		won[c] = true
		if s.wish.claims[c] != allocated && held.Len()+len(", "+c) <= model.MaxMessage {
			held.WriteString(", " + string(c))
		}
	}
	for _, port := range s.wish.reserved {
		o.Denied = append(o.Denied, port.String())
	}
	for _, l := range order[:min(len(order), maxListed)] {
		reason, noun := model.HostnameInUse, "name"
		if l.isPort {
			reason, noun = model.PortInUse, "port"
		}
		o.Problems = append(o.Problems, refusal(reason,
			"%s is held by %s; choose another %s, or wait: it passes to this Service when it is free", listOf(lost[l]), l.to, noun))
	}
	if held.Len() > 0 {
		o.Conditions = append(o.Conditions, model.Condition{
			Type: model.Claims, True: true, Reason: model.ClaimsHeld, Message: strings.TrimPrefix(held.String(), ", "),
		})
	}
	return won
}
