package plan

import (
	"slices"
	"sort"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portico-proxy/portico/internal/cost"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan/claims"
)

// Envoy's memory grows with UDP listeners times clusters, whoever they belong to, so
// that budget is shared. A port that a Service's Claims condition lists is being served,
// and stays. The others get what is left, the oldest Service first. That follows from
// the Services' Facts alone, so replicas agree, and no change of pods touches it.

// udpLoad is what some ports add to the shared budget.
type udpLoad struct{ listeners, clusters int }

func (l *udpLoad) add(other udpLoad, times int) {
	l.listeners += times * other.listeners
	l.clusters += times * other.clusters
}

// udpBudget keeps the sums, so that a change costs nothing more while everything fits.
type udpBudget struct {
	held, wanted udpLoad
	// waiting are the Services that want ports which they do not hold, and limited
	// those that have a udpRoom.
	waiting, limited sets.Set[Key]
	stale            bool
}

// udpRoom is the planner's Fact about a Service whose wanted listeners do not all fit:
// how many of them do.
type udpRoom struct{ listeners int }

func (*udpRoom) topics() []Key { return nil }

func (req *request) isSmall() bool { return len(req.listeners) <= cost.SmallService }

// listenersByRecord divides a Service's listeners into those that its status lists and the others.
func (s *service) listenersByRecord() (held, wanted []listener) {
	condition, _ := s.recorded.Conditions.Get(model.Claims)
	listed := sets.New(claims.Parse(condition.Message)...)
	for _, l := range s.request.listeners {
		if listed.Has(l.port.String()) {
			held = append(held, l)
		} else {
			wanted = append(wanted, l)
		}
	}
	return held, wanted
}

// udpLoads returns the load that a Service holds, and what each wanted listener adds.
func (s *service) udpLoads() (held udpLoad, wanted []udpLoad) {
	req, counted := s.request, sets.New[*servicePort]()
	loadOf := func(target *servicePort) (l udpLoad) {
		if !isTCP(target) {
			l.listeners = 1
		}
		if !counted.Has(target) {
			counted.Insert(target)
			l.clusters = 1
		}
		return l
	}
	for _, p := range req.tunnels {
		held.add(loadOf(p), 1)
	}
	for _, h := range req.serverNames {
		if h.target != nil {
			held.add(loadOf(h.target), 1)
		}
	}
	heldListeners, wantedListeners := s.listenersByRecord()
	open := sets.New[claim]()
	for _, l := range heldListeners {
		held.add(loadOf(l.target), 1)
		open.Insert(portClaim(l.port))
	}
	// A port that is kept through a typo keeps its room as well.
	for c, r := range req.claims {
		if r != allocated && req.holds(c) && !open.Has(c) && c.isPort() {
			held.add(loadOf(&servicePort{ServicePort: model.ServicePort{Port: c.port()}}), 1)
		}
	}
	for _, l := range wantedListeners {
		wanted = append(wanted, loadOf(l.target))
	}
	return held, wanted
}

// countUDPLoad adds a Fact to the sums, or with a sign of -1 takes it out.
func (p *Planner) countUDPLoad(fact Fact, sign int) {
	if _, ok := fact.(*namespace); ok {
		p.udp.stale = p.config.Envoy.Memory > 0 // It may allow other ports.
	}
	s, ok := fact.(*service)
	if !ok || s.request == nil || !s.request.managed || p.config.Envoy.Memory == 0 {
		return
	}
	b := &p.udp
	held, wanted := s.udpLoads()
	b.held.add(held, sign)
	for _, l := range wanted {
		b.wanted.add(l, sign)
	}
	if b.waiting.Delete(s.id); sign > 0 && len(wanted) > 0 {
		b.waiting.Insert(s.id)
	}
	b.stale = true
}

// shareUDPBudget brings the udpRoom Facts up to date. Only a Service whose room
// differs is planned again.
func (p *Planner) shareUDPBudget() {
	b := &p.udp
	if !b.stale {
		return
	}
	rooms := p.udpRooms()
	for id := range b.limited {
		if rooms[id] == nil {
			p.Set(id.as(udpRoomObject), nil)
		}
	}
	for id, room := range rooms {
		p.Set(id.as(udpRoomObject), room)
	}
	b.limited, b.stale = sets.KeySet(rooms), false
}

func (p *Planner) udpRooms() map[Key]*udpRoom {
	b, envoy := &p.udp, p.config.Envoy
	all := b.held
	if all.add(b.wanted, 1); fitsLargeUDP(envoy, all) {
		return nil
	}
	var waiting []*service
	for id := range b.waiting {
		waiting = append(waiting, p.facts[id].(*service))
	}
	slices.SortFunc(waiting, (*service).compareAge)

	rooms, used := map[Key]*udpRoom{}, b.held
	for _, s := range waiting {
		_, wanted := s.udpLoads()
		_, listeners := s.listenersByRecord()
		small, v := s.request.isSmall(), &view{Config: &p.config, planner: p}
		policy := readPolicy(v, s)
		for i, l := range wanted {
			// A port that the Service cannot have anyway takes no room.
			if c := portClaim(listeners[i].port); policy.breachOf(v, s, c) != noBreach || holder(v, s, c, read[*service](v, c.topic())) != s {
				continue
			}
			next := used
			next.add(l, 1)
			fits := envoy.UDPMemory(next.listeners, next.clusters) <= envoy.MaxUDPMemory(small)
			if !small && l.listeners > 0 {
				fits = fitsLargeUDP(envoy, next)
			}
			if !fits && l != (udpLoad{}) {
				rooms[s.id] = &udpRoom{listeners: i}
				break
			}
			used = next
		}
	}
	return rooms
}

// fitsLargeUDP is the strictest test: that for a UDP port of a large Service.
func fitsLargeUDP(envoy cost.Envoy, l udpLoad) bool {
	return envoy.UDPMemory(l.listeners, l.clusters+cost.SpareClusters) <= envoy.MaxUDPMemory(false)
}

// mostUDPListeners is how many a large Service gets in an empty installation.
func mostUDPListeners(envoy cost.Envoy) int {
	return sort.Search(1<<16, func(n int) bool { return !fitsLargeUDP(envoy, udpLoad{n + 1, n + 1}) })
}
