package plan

import (
	"slices"
	"sort"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/cost"
	"github.com/portico-proxy/portico/internal/model"
)

// Envoy's memory grows with UDP listeners times clusters, whoever they belong to, so
// that budget is shared. A port or hostname that a Service's status says it holds stays.
// The other ports get what is left, the oldest Service first. Tunnels and new hostnames
// never wait, and take room only from younger Services. That follows from the Services'
// Facts alone, so replicas agree, and no change of pods touches it.

// udpLoad is what some ports add to the shared budget.
type udpLoad struct{ listeners, clusters int }

func (l *udpLoad) add(other udpLoad, times int) {
	l.listeners += times * other.listeners
	l.clusters += times * other.clusters
}

// udpBudget keeps the sums, so that a change costs nothing more while everything fits.
type udpBudget struct {
	// wanted includes what will not be served, so it is an upper bound.
	held, wanted udpLoad
	// waiting are the Services that want more than they hold, and limited
	// those that have a udpRoom.
	waiting, limited sets.Set[Key]
	stale            bool
}

// udpRoom is the planner's Fact about a Service whose wanted listeners do not all fit:
// how many of them do.
type udpRoom struct{ listeners int }

func (*udpRoom) topics() []Key { return nil }

func (req *request) isSmall() bool { return len(req.listeners) <= cost.SmallService }

// listenersByRecord divides a Service's listeners into those that it holds and the others.
func (s *service) listenersByRecord() (held, wanted []listener) {
	for _, l := range s.request.listeners {
		if s.request.claims.get(portClaim(l.port)).held {
			held = append(held, l)
		} else {
			wanted = append(wanted, l)
		}
	}
	return held, wanted
}

// countedPorts are the ports of one Service whose clusters have been counted.
type countedPorts map[*servicePort]bool

// loadOf returns what one more way to a Service port adds.
func (c countedPorts) loadOf(target *servicePort) (l udpLoad) {
	if !isTCP(target) {
		l.listeners = 1
	}
	if !c[target] {
		l.clusters = 1
	}
	return l
}

// count adds a way to a Service port to a sum.
func (c countedPorts) count(target *servicePort, sum *udpLoad) {
	sum.add(c.loadOf(target), 1)
	c[target] = true
}

// heldUDPLoad returns the load that a Service holds, and the ports that are part of it.
func (s *service) heldUDPLoad() (held udpLoad, counted countedPorts) {
	req, counted := s.request, countedPorts{}
	for _, h := range req.serverNames {
		if h.target != nil && req.claims.get(claim(h.name)).held {
			counted.count(h.target, &held)
		}
	}
	listeners, _ := s.listenersByRecord()
	open := sets.New[claim]()
	for _, l := range listeners {
		counted.count(l.target, &held)
		open.Insert(portClaim(l.port))
	}
	// A port that is kept through a typo keeps its room as well.
	for _, c := range req.claims {
		if c.held && !open.Has(c.claim) && c.isPort() {
			counted.count(&servicePort{ServicePort: model.ServicePort{Port: c.port()}}, &held)
		}
	}
	return held, counted
}

// udpLoads returns the load that a Service holds, and the most that it may add.
func (s *service) udpLoads() (held, wanted udpLoad) {
	held, counted := s.heldUDPLoad()
	_, listeners := s.listenersByRecord()
	for _, l := range listeners {
		counted.count(l.target, &wanted)
	}
	for _, h := range s.request.serverNames {
		if h.target != nil {
			counted.count(h.target, &wanted)
		}
	}
	for _, p := range s.request.tunnels {
		counted.count(p, &wanted)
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
	b.wanted.add(wanted, sign)
	if b.waiting.Delete(s.id); sign > 0 && wanted != (udpLoad{}) {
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
		if room := takeUDPRoom(p.view(), s, &used); room != nil {
			rooms[s.id] = room
		}
	}
	return rooms
}

// takeUDPRoom adds to used what a Service gets besides what it holds. It returns nil if
// all its listeners fit.
func takeUDPRoom(v *view, s *service, used *udpLoad) (room *udpRoom) {
	_, counted := s.heldUDPLoad()
	_, listeners := s.listenersByRecord()
	small, policy := s.request.isSmall(), readPolicy(v, s)
	for i, l := range listeners {
		// A port that the Service cannot have anyway takes no room.
		if !policy.wins(v, s, portClaim(l.port)) {
			continue
		}
		load, next := counted.loadOf(l.target), *used
		next.add(load, 1)
		fits := v.Envoy.UDPMemory(next.listeners, next.clusters) <= v.Envoy.MaxUDPMemory(small)
		if !small && load.listeners > 0 {
			fits = fitsLargeUDP(v.Envoy, next)
		}
		if !fits && load != (udpLoad{}) {
			room = &udpRoom{listeners: i}
			break
		}
		counted.count(l.target, used)
	}

	if len(s.request.serverNames)+len(s.request.tunnels) == 0 {
		return room
	}
	s, _ = fitBudgetWithin(room, v, v.withDefaults(s, policy), &policy, &model.Outcome{})
	if s.request.HasEffect(annotation.ClosesService) || policy.namespace.unknown != nil {
		return room
	}
	for _, h := range s.request.serverNames {
		if h.target != nil && policy.wins(v, s, claim(h.name)) {
			counted.count(h.target, used)
		}
	}
	for _, p := range s.request.tunnels {
		counted.count(p, used)
	}
	return room
}

// fitsLargeUDP is the strictest test: that for a UDP port of a large Service.
func fitsLargeUDP(envoy cost.Envoy, l udpLoad) bool {
	return envoy.UDPMemory(l.listeners, l.clusters+cost.SpareClusters) <= envoy.MaxUDPMemory(false)
}

// mostUDPListeners is how many a large Service gets in an empty installation.
func mostUDPListeners(envoy cost.Envoy) int {
	return sort.Search(1<<16, func(n int) bool { return !fitsLargeUDP(envoy, udpLoad{n + 1, n + 1}) })
}
