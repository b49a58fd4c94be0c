package plan

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
)

// maxDeposed is how many former pods stay cut off.
const maxDeposed = 4

// contender is a pod, with all its ports.
type contender struct {
	seat  model.Seat
	state readiness
	// addresses has those of both families.
	addresses map[netip.Addr]bool
}

// elect settles where traffic goes now, and proposes a new record if one is due.
func (m *membership) elect(v *view, o *model.Outcome) {
	s := m.owner
	m.seats = &seats{pods: map[string][]candidate{}}
	m.seats.record, o.Election = recordOf(v, s)
	if m.none {
		return // The record is kept for when the Service is mended.
	}
	for _, p := range s.portsWhere((*servicePort).carried) {
		m.seats.pods[p.Name] = m.podCandidates(s, m.own, p)
	}
	record, mode := m.seats.record, s.wish.active
	pods := contenders(m.seats.pods)
	eligible := slices.DeleteFunc(slices.Clone(pods), func(c *contender) bool { return c.state != ready })
	incumbent := first(pods, func(c *contender) bool { return c.holds(record.Active) })
	ambiguous := mode == model.Exclusive && len(eligible) > 1
	m.seats.open = incumbent != nil && !ambiguous && (incumbent.state == ready || incumbent.state == leaving && len(eligible) == 0)

	if !ambiguous && len(eligible) > 0 {
		preferred := first(eligible, func(c *contender) bool { return mode == model.Elect && c.seat.Pod == s.wish.prefer })
		choice := cmp.Or(preferred, first(eligible, func(c *contender) bool { return c == incumbent }), eligible[0])
		if next := succession(s, record, choice); !reflect.DeepEqual(next, record) {
			o.Election.Proposal = &next
			o.Election.Hesitate = mode == model.Elect && record.Active.Pod != "" && incumbent == nil && preferred == nil
		}
	}
	o.Conditions = append(o.Conditions, m.seats.condition(s.wish, eligible, ambiguous))
}

func first(pods []*contender, test func(*contender) bool) *contender {
	if i := slices.IndexFunc(pods, test); i >= 0 {
		return pods[i]
	}
	return nil
}

// contenders joins the ports' candidates into pods, sorted by name. An address
// with no pod goes by the address.
func contenders(byPort map[string][]candidate) []*contender {
	pods := map[string]*contender{}
	for _, port := range slices.Sorted(maps.Keys(byPort)) {
		for _, c := range byPort[port] {
			if c.why != "" && c.why != whySecondFamily {
				continue
			}
			name := cmp.Or(c.Origin.Pod, c.Address.Addr().String())
			if pods[name] == nil {
				pods[name] = &contender{model.Seat{Pod: name, Targets: map[string]netip.AddrPort{}}, unready, map[netip.Addr]bool{}}
			}
			pods[name].add(port, c)
		}
	}
	return slices.SortedFunc(maps.Values(pods), func(a, b *contender) int { return cmp.Compare(a.seat.Pod, b.seat.Pod) })
}

// add takes in one address of a pod. A pod that was made anew may be listed at
// two for a moment, and then only the one in the better state counts.
func (c *contender) add(port string, a candidate) {
	if a.why == "" && a.state < c.state {
		c.state = a.state
		clear(c.seat.Targets)
		maps.DeleteFunc(c.addresses, func(ip netip.Addr, _ bool) bool { return ip.Is4() == a.Address.Addr().Is4() })
	}
	if a.why == "" && a.state > c.state {
		return
	}
	c.addresses[a.Address.Addr()] = true
	if _, known := c.seat.Targets[port]; a.why == "" && !known {
		c.seat.Targets[port] = a.Address
	}
}

// holds reports whether this is the pod of a seat, and still at its address.
func (c *contender) holds(seat model.Seat) bool {
	return c.seat.Pod == seat.Pod && slices.ContainsFunc(slices.Collect(maps.Values(seat.Targets)), func(t netip.AddrPort) bool {
		return c.addresses[t.Addr()]
	})
}

// succession returns the record in which choice is active.
func succession(s *service, record model.Record, choice *contender) model.Record {
	next := model.Record{Service: s.id.name, UID: s.uid, Active: choice.seat}
	deposed := record.Deposed
	if choice.holds(record.Active) {
		next.Active.Targets = keptTargets(s, record.Active, choice)
	} else if record.Active.Pod != "" {
		deposed = slices.Concat([]model.Seat{record.Active}, deposed)
	}
	for _, seat := range deposed {
		if len(next.Deposed) < maxDeposed && !overlap(seat, next.Active) {
			next.Deposed = append(next.Deposed, seat)
		}
	}
	return next
}

// keptTargets follows a change of the active pod's ports, at the address that
// its connections go to. A port that is missing for a moment is not dropped.
func keptTargets(s *service, seat model.Seat, pod *contender) map[string]netip.AddrPort {
	targets := map[string]netip.AddrPort{}
	for _, p := range s.ports {
		old, had := seat.Targets[p.Name]
		switch now, has := pod.seat.Targets[p.Name]; {
		case had && has && pod.addresses[old.Addr()]:
			targets[p.Name] = netip.AddrPortFrom(old.Addr(), now.Port())
		case has:
			targets[p.Name] = now
		case had:
			targets[p.Name] = old
		}
	}
	return targets
}

func overlap(a, b model.Seat) bool {
	for port, target := range a.Targets {
		if b.Targets[port] == target {
			return true
		}
	}
	return false
}

func (c *contender) String() string { return c.seat.Pod }

func (s *seats) condition(w *wish, eligible []*contender, ambiguous bool) model.Condition {
	c := model.Condition{Type: model.Active, Reason: model.NoEligiblePod}
	switch active := s.record.Active.Pod; {
	case ambiguous:
		c.Reason = model.Ambiguous
		c.Message = fmt.Sprintf("%s are ready at once, so none gets new connections; make the selector match only one", listOf(eligible))
	case s.open:
		standbys := len(slices.DeleteFunc(slices.Clone(eligible), func(c *contender) bool { return c.seat.Pod == active }))
		c.True, c.Reason, c.Message = true, model.Elected, model.ActiveMessage(active, standbys)
		if w.active == model.Elect && w.prefer != "" && first(eligible, func(c *contender) bool { return c.seat.Pod == w.prefer }) == nil {
			c.Message += "; the preferred pod " + w.prefer + " is not ready"
		}
	case len(eligible) > 0:
		c.Message = "a pod is ready, but its election is not recorded yet; if this lasts, let Portico read and write Leases in its namespace"
	default:
		c.Message = "no pod is ready; check the selector and the pods"
	}
	return c
}
