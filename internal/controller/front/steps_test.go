package front

import (
	"context"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// story is one front, and one Service that asks for some ports.
type story struct {
	steps    *steps
	front    *model.Front
	requests []plan.PortRequest
	now      time.Time
}

func newStory(ports uint16) *story {
	placeholder := model.Port{Number: 9, Protocol: model.TCP}
	request := plan.PortRequest{Service: model.Name{Namespace: "ns", Name: "db"}}
	for n := range ports {
		request.Ports = append(request.Ports, model.Port{Number: 1000 + n, Protocol: model.TCP})
	}
	return &story{
		steps: newSteps(), requests: []plan.PortRequest{request}, now: time.Unix(1_000_000, 0),
		front: &model.Front{Placeholder: placeholder, Ports: map[model.Port]model.FrontPort{placeholder: {}}},
	}
}

// write takes one step for each result, and returns the front's size after each.
func (s *story) write(results ...error) (sizes []int) {
	for _, err := range results {
		var have []corev1.ServicePort
		for port := range s.front.Ports {
			have = append(have, corev1.ServicePort{Port: int32(port.Number), Protocol: corev1.ProtocolTCP})
		}
		placement := s.steps.propose([]*model.Front{s.front}, nil, s.requests, s.now)
		step := s.steps.next(s.front, have, placement.Fronts[s.front.Service])
		if s.steps.record(s.front, step, placement, err); err == nil {
			clear(s.front.Ports)
			for _, w := range step.wanted(s.front, portNames{}) {
				s.front.Ports[w.port] = model.FrontPort{}
			}
		}
		sizes = append(sizes, len(s.front.Ports))
	}
	return sizes
}

func TestSteps(t *testing.T) {
	expect := func(what string, got []int, want ...int) {
		t.Helper()
		if !slices.Equal(got, want) {
			t.Errorf("%s: the front had %v ports, want %v", what, got, want)
		}
	}
	s := newStory(250)
	expect("a timeout halves the step", s.write(nil, context.DeadlineExceeded, nil, nil, nil, nil), 101, 101, 151, 201, 251, 251)
	s.requests = nil
	expect("removals", s.write(nil, nil, nil), 151, 51, 1)

	s = newStory(250)
	s.write(nil, nil)
	s.front.Refusal = model.FrontRefusal{Ports: 251}
	s.steps.delayRetry(s.front, s.now)
	expect("a refusal half-way", s.write(nil, nil, nil), 101, 1, 1)
	s.now = s.now.Add(retryRefused)
	expect("soon after", s.write(nil), 1)
	s.steps = newSteps()
	expect("under a new leader", s.write(nil), 1)
	s.now = s.now.Add(retryUndone)
	expect("long after", s.write(nil, nil, nil), 101, 201, 251)

	s.requests = newStory(260).requests
	s.steps.delayRetry(s.front, s.now)
	expect("a later refusal leaves the earlier ports", s.write(nil), 251)
}
