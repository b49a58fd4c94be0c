package plan

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portico-proxy/portico/internal/model"
)

// This file proposes which front gets which port. As with an election, nothing follows
// a proposal until a controller has recorded it and it has come back as a Fact. Room is
// shared by all Services, so the proposal is made from their Outcomes and is part of none.

// PortRequest is the ports that a Service needs on the fronts.
type PortRequest struct {
	Service model.Name
	Ports   []model.Port
	// Held keep the entries that they have, and get no new ones.
	Held []model.Port
}

// PortRequestOf leaves out the shared ports, which are the installation's.
func PortRequestOf(o *model.Outcome) PortRequest {
	request := PortRequest{Service: o.Service, Held: o.HeldPorts}
	for _, f := range o.Frontends {
		if !f.Mode.Shared() {
			request.Ports = append(request.Ports, f.Port)
		}
	}
	return request
}

// FrontProposal is what one front's spec.ports should become.
type FrontProposal struct {
	// Keep has the entries that stay, and the placeholder.
	Keep sets.Set[model.Port]
	// Add has the new entries, in the order in which to write them.
	Add []PortRequest
}

// Placement is a proposal for all fronts.
type Placement struct {
	Fronts map[model.Name]*FrontProposal
	// NoRoom has the ports of each Service that fit on no front.
	NoRoom map[model.Name][]model.Port
}

// RetryFunc reports whether to place a Service on a front in spite of its Refusal.
type RetryFunc func(service, front model.Name) bool

// RetryNone is the RetryFunc that respects every Refusal.
func RetryNone(_, _ model.Name) bool { return false }

// Place leaves each port on the front that has it, and finds room for the others.
// Pinned ports go first, then the shared ones, then the Services that need the fewest,
// so that a large request keeps no small one waiting.
func Place(fronts []*model.Front, shared []model.Port, requests []PortRequest, retry RetryFunc) Placement {
	p := Placement{Fronts: map[model.Name]*FrontProposal{}, NoRoom: map[model.Name][]model.Port{}}
	for _, f := range fronts {
		keep := sets.New(f.Placeholder)
		for port := range f.Ports {
			if f.Owns(port) || f.Invalid != "" {
				keep.Insert(port)
			}
		}
		p.Fronts[f.Service] = &FrontProposal{Keep: keep}
	}
	var waiting []need
	for _, port := range shared {
		requests = append(slices.Clip(requests), PortRequest{Ports: []model.Port{port}})
	}
	for _, request := range requests {
		for _, port := range slices.Concat(request.Ports, request.Held) {
			if f := model.FrontOf(fronts, port); f != nil {
				p.Fronts[f.Service].Keep.Insert(port)
			}
		}
		if n := needOf(fronts, request); n.missing != nil {
			waiting = append(waiting, n)
		}
	}
	slices.SortStableFunc(waiting, func(a, b need) int { return cmp.Compare(a.order(), b.order()) })

	r := room{fronts: fronts, used: map[*model.Front]int{}, retry: retry}
	add := func(f *model.Front, service model.Name, ports []model.Port) {
		p.Fronts[f.Service].Add = append(p.Fronts[f.Service].Add, PortRequest{Service: service, Ports: ports})
	}
	pinned := sets.New[model.Port]()
	for _, f := range fronts {
		keep := p.Fronts[f.Service].Keep
		r.used[f] = keep.Len()
		missing := r.upToLimit(f, slices.DeleteFunc(slices.Clone(f.Pinned), keep.Has))
		if len(missing) > 0 && r.fits(f.Service, f, missing) {
			r.used[f] += len(missing)
			add(f, f.Service, missing)
			pinned.Insert(missing...)
		}
	}
	for _, n := range waiting {
		n.missing = slices.DeleteFunc(n.missing, pinned.Has)
		shares, noRoom := r.take(n)
		for f, ports := range shares {
			add(f, n.service, ports)
		}
		if noRoom != nil {
			p.NoRoom[n.service] = noRoom
		}
	}
	return p
}

// WithoutRoom returns those of one Service's ports that no front has, and that Place
// finds no room for even if no other Service is waiting.
func WithoutRoom(fronts []*model.Front, ports []model.Port) []model.Port {
	r := room{fronts: fronts, used: map[*model.Front]int{}, retry: RetryNone}
	for _, f := range fronts {
		r.used[f] = len(f.Ports)
	}
	_, noRoom := r.take(needOf(fronts, PortRequest{Ports: ports}))
	return noRoom
}

// need is the part of a PortRequest that no front has yet.
type need struct {
	service model.Name
	missing []model.Port
	// beside are the fronts that have the Service's other ports.
	beside []*model.Front
}

func needOf(fronts []*model.Front, request PortRequest) need {
	n := need{service: request.Service}
	for _, port := range request.Ports {
		if f := model.FrontOf(fronts, port); f == nil {
			n.missing = append(n.missing, port)
		} else if !slices.Contains(n.beside, f) {
			n.beside = append(n.beside, f)
		}
	}
	return n
}

func (n need) order() int {
	if n.service == (model.Name{}) {
		return 0 // the shared ports
	}
	return len(n.missing)
}

// room counts the entries of each front while ports are placed.
type room struct {
	fronts []*model.Front
	used   map[*model.Front]int
	retry  RetryFunc
}

// take puts the ports on one front if it can, else each protocol's on one, else on
// several. The ports of a protocol are placed all or none: a part of a range is of
// little use, and would take all the room that is left from every other Service.
func (r *room) take(n need) (shares map[*model.Front][]model.Port, noRoom []model.Port) {
	candidates := slices.Concat(n.beside, filter(r.fronts, func(f *model.Front) bool { return !slices.Contains(n.beside, f) }))
	shares = map[*model.Front][]model.Port{}
	commit := func(found map[*model.Front][]model.Port) bool {
		for f, ports := range found {
			shares[f] = append(shares[f], ports...)
			r.used[f] += len(ports)
		}
		return found != nil
	}
	if len(n.missing) == 0 || commit(r.onOne(n.service, candidates, n.missing)) {
		return shares, nil
	}
	for _, protocol := range []model.Protocol{model.TCP, model.UDP} {
		ports := filter(n.missing, func(p model.Port) bool { return p.Protocol == protocol })
		if ports != nil && !commit(r.onOne(n.service, candidates, ports)) && !commit(r.onSeveral(n.service, candidates, ports)) {
			noRoom = append(noRoom, ports...)
		}
	}
	return shares, noRoom
}

func (r *room) onOne(service model.Name, candidates []*model.Front, ports []model.Port) map[*model.Front][]model.Port {
	if f := first(candidates, func(f *model.Front) bool { return r.fits(service, f, ports) }); f != nil {
		return map[*model.Front][]model.Port{f: ports}
	}
	return nil
}

// onSeveral fills each front up to its declared limit. It does not fill one up to its
// Refusal, which only says what was too many and not what there is room for.
func (r *room) onSeveral(service model.Name, candidates []*model.Front, ports []model.Port) map[*model.Front][]model.Port {
	shares := map[*model.Front][]model.Port{}
	for _, f := range candidates {
		if share := r.upToLimit(f, ports); len(share) > 0 && r.fits(service, f, share) {
			shares[f], ports = share, ports[len(share):]
		}
	}
	if len(ports) > 0 {
		return nil
	}
	return shares
}

// upToLimit returns as many of the ports as the front's declared limit leaves room for.
func (r *room) upToLimit(f *model.Front, ports []model.Port) []model.Port {
	if f.MaxPorts == 0 {
		return ports
	}
	free := max(f.MaxPorts-r.used[f], 0)
	return slices.Clip(ports[:min(len(ports), free)])
}

func (r *room) fits(service model.Name, f *model.Front, ports []model.Port) bool {
	entries := r.used[f] + len(ports)
	return f.Invalid == "" && (f.MaxPorts == 0 || entries <= f.MaxPorts) &&
		(f.Refusal.Allows(entries) || r.retry(service, f.Service)) &&
		!slices.ContainsFunc(ports, func(p model.Port) bool { return !f.Carries(p.Protocol) })
}
