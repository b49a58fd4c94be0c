package front

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

const (
	// maxStep is how many entries one write adds, and how many it removes. The API
	// server allocates and frees each nodePort with an etcd write of its own.
	maxStep = 100
	// Nothing tells of a nodePort or a quota that has become free, so a refused write is
	// tried again. One that fails changes nothing.
	retryRefused = 5 * time.Second
	// retryUndone is for a Service whose ports took several writes and were removed again.
	// Each such attempt reprograms the load balancer, and takes the free nodePorts for a while.
	retryUndone = 5 * time.Minute
)

// steps cuts a proposal into writes. All that it remembers may be lost: a new leader
// starts with full steps, and leaves a half-added Service the ports that it has.
type steps struct {
	fronts map[model.Name]*pace
	// unfinished has the ports that were written for a Service that needs more writes.
	// If the rest find no room, they move to undoing, until no front has them.
	unfinished, undoing map[model.Name][]model.Port
	// notBefore has the Services that must wait for retryUndone. It is nil before the first proposal.
	notBefore map[model.Name]time.Time
}

// pace limits the writes to one front.
type pace struct {
	// ports is halved by a timeout, and services by a refusal.
	ports, services int
	retryAt         time.Time
}

func newSteps() *steps {
	return &steps{
		fronts:     map[model.Name]*pace{},
		unfinished: map[model.Name][]model.Port{}, undoing: map[model.Name][]model.Port{},
	}
}

func (s *steps) paceOf(front model.Name) *pace {
	if s.fronts[front] == nil {
		s.fronts[front] = &pace{ports: maxStep, services: maxStep}
	}
	return s.fronts[front]
}

// propose is plan.Place, but takes back the ports of a Service that ran out of room half-way.
func (s *steps) propose(fronts []*model.Front, shared []model.Port, requests []plan.PortRequest, now time.Time) plan.Placement {
	if s.notBefore == nil {
		// These may have just been undone by the last leader.
		s.notBefore = map[model.Name]time.Time{}
		for service, ports := range plan.Place(fronts, shared, requests, plan.RetryNone).NoRoom {
			if len(ports) > maxStep {
				s.notBefore[service] = now.Add(retryUndone)
			}
		}
	}
	maps.DeleteFunc(s.notBefore, func(_ model.Name, t time.Time) bool { return !now.Before(t) })
	maps.DeleteFunc(s.undoing, func(_ model.Name, ports []model.Port) bool {
		return !slices.ContainsFunc(ports, func(p model.Port) bool {
			front := model.FrontOf(fronts, p)
			return front != nil && !front.Owns(p) && front.Invalid == ""
		})
	})
	place := func() plan.Placement {
		return plan.Place(fronts, shared, s.withoutUndone(requests), func(service, front model.Name) bool {
			return !now.Before(s.paceOf(front).retryAt) && s.notBefore[service].IsZero()
		})
	}
	placement, undone := place(), false
	for service, written := range s.unfinished {
		if countAdded(placement, service) > 0 {
			continue
		}
		delete(s.unfinished, service)
		written = slices.DeleteFunc(written, func(p model.Port) bool {
			return !slices.ContainsFunc(placement.NoRoom[service], func(other model.Port) bool { return other.Protocol == p.Protocol })
		})
		if len(written) > 0 {
			s.undoing[service], s.notBefore[service], undone = written, now.Add(retryUndone), true
		}
	}
	if undone {
		return place()
	}
	return placement
}

func (s *steps) withoutUndone(requests []plan.PortRequest) []plan.PortRequest {
	requests = slices.Clone(requests)
	for i, r := range requests {
		if undoing := s.undoing[r.Service]; undoing != nil {
			requests[i].Ports, requests[i].Held = nil, slices.DeleteFunc(slices.Concat(r.Ports, r.Held), sets.New(undoing...).Has)
		}
	}
	return requests
}

func countAdded(p plan.Placement, service model.Name) (ports int) {
	for _, front := range p.Fronts {
		for _, request := range front.Add {
			if request.Service == service {
				ports += len(request.Ports)
			}
		}
	}
	return ports
}

// step is one write to one front.
type step struct {
	keep    []model.Port
	add     []plan.PortRequest
	removed int
}

// next returns the part of a proposal to write now. The ports of a Service are added
// in one write if they fit in one, so that a refusal leaves nothing to undo.
func (s *steps) next(front *model.Front, have []corev1.ServicePort, proposal *plan.FrontProposal) step {
	pace, next := s.paceOf(front.Service), step{}
	for _, entry := range have {
		if port := portOf(entry); proposal.Keep.Has(port) || next.removed == pace.ports {
			next.keep = append(next.keep, port)
		} else {
			next.removed++
		}
	}
	if len(proposal.Add) == 0 && next.removed == 0 {
		pace.ports, pace.services = maxStep, maxStep
	}
	if next.removed == pace.ports {
		return next // The room that the proposal counts on may not be free yet.
	}
	added := 0
	for _, request := range proposal.Add[:min(len(proposal.Add), pace.services)] {
		added += len(request.Ports)
		if next.add != nil && (added > pace.ports || !front.Refusal.Allows(len(next.keep)+added)) {
			break
		}
		request.Ports = request.Ports[:min(len(request.Ports), pace.ports)]
		next.add = append(next.add, request)
	}
	return next
}

// record notes how a write went, unless it was refused.
func (s *steps) record(front *model.Front, written step, placement plan.Placement, err error) {
	if pace := s.paceOf(front.Service); apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err) || errors.Is(err, context.DeadlineExceeded) {
		pace.ports = max(pace.ports/2, 1)
	}
	if err != nil {
		return
	}
	for i, request := range written.add {
		planned := &placement.Fronts[front.Service].Add[i]
		planned.Ports = planned.Ports[len(request.Ports):]
		if countAdded(placement, request.Service) > 0 {
			s.unfinished[request.Service] = append(s.unfinished[request.Service], request.Ports...)
		} else {
			delete(s.unfinished, request.Service)
		}
	}
}

func (s *steps) halveServices(front *model.Front, refused step) {
	s.paceOf(front.Service).services = len(refused.add) / 2
}

func (s *steps) delayRetry(front *model.Front, now time.Time) {
	s.paceOf(front.Service).retryAt = now.Add(retryRefused)
}
