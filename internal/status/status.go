// Package status decides what a Service's status is, from the Service's Outcome
// and the reports of Portico's replicas. The status controller, the metrics,
// `portico status` and `portico explain` all get their answer from Decide.
//
// The package does no I/O, reads no clock and remembers nothing. It looks at the
// status that a Service already has only to leave it alone while Portico cannot
// know better, as during a restart. It never parses a condition's message.
package status

import (
	"reflect"
	"slices"
	"time"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/store"
)

// Input is everything that decides one Service's status.
type Input struct {
	// Entry has the Outcome, and the xDS update that carried it to Envoy.
	store.Entry
	// Current is the status that the Service has in the API server. A caller that
	// wants only this process's own view leaves it empty.
	Current  model.Status
	Replicas []Replica
	Network  Network
	// NoEnvoySince is set while no replica is Connected.
	NoEnvoySince time.Time

	Now time.Time
	// DelayedSince is copied from this Service's previous Result, so that a delay
	// is timed from its start.
	DelayedSince time.Time
}

// Result is the status that a Service should have, and when to write it.
type Result struct {
	model.Status
	// Problems are the planner's and Envoy's, the most serious first.
	Problems []model.Problem
	// ActivePod is the pod that a true Active condition names.
	ActivePod string

	// Steady is set if the Service has this status, and keeps it whatever its Envoys ACK
	// and however replicas come, go or fall behind. What can still change it is its
	// Outcome, its fronts, a NACK or failure that concerns it, an overload, and NoProxyAfter.
	Steady bool
	// WaitsForUpdate is set while an ACK from this process's Envoy, or a change of a
	// front Service, may change the Result.
	WaitsForUpdate bool
	// Write is set when Status differs from the current one and is due.
	Write bool
	// DelayedSince is set instead while such a write is being delayed.
	DelayedSince time.Time
	// RecheckAfter, unless zero, is when the passing of time alone may change the Result.
	// It leaves out NoProxyAfter, which is the same moment for all Services.
	RecheckAfter time.Duration
}

// decision is an Input with what several parts of the status need of it.
type decision struct {
	Input
	// key is the Service as reports name it, and current its Exposed condition in the API server.
	key     string
	current model.Condition

	// waiting are the ports that are about to be added to a front, and noRoom those that fit on none.
	waiting, noRoom []model.Port
	rejections      []rejection
	unhealthy       []model.Port
	noProxy         bool
	// problems are the planner's and all others, the most serious first.
	problems []model.Problem
}

func newDecision(in Input) *decision {
	d := &decision{Input: in, key: in.Service.String()}
	d.current, _ = in.Current.Conditions.Get(model.Exposed)
	d.waiting, d.noRoom = in.Network.missingPorts(in.Outcome)
	for _, r := range in.Replicas {
		d.rejections = append(d.rejections, d.rejectionsBy(r)...)
	}
	d.unhealthy, d.noProxy = d.unhealthyPorts(), d.lacksProxy()
	d.problems = d.allProblems()
	return d
}

// Decide returns the status that a Service should have.
func Decide(in Input) Result {
	d := newDecision(in)
	addresses := d.addresses()
	result := Result{Problems: d.problems, Steady: d.canBeSteady()}
	result.Conditions, result.Ingress = slices.Clone(in.Conditions), addresses.ingress
	if in.Exposing {
		exposed, dependsOnReplicas := d.exposed(addresses)
		result.Conditions = append(result.Conditions, exposed)
		result.Steady = result.Steady && !dependsOnReplicas
		if degraded, failing := d.degraded(); failing {
			result.Conditions = append(result.Conditions, degraded)
		}
		if address, known := d.addressCondition(addresses.ingress); known {
			result.Conditions = append(result.Conditions, address)
		}
	}
	if in.Election != nil {
		result.ActivePod = in.Election.Active
	} else if _, planned := in.Conditions.Get(model.Active); !planned && in.HasActiveMode(model.Probe) {
		if active, pod, known := d.probed(); known {
			result.Conditions, result.ActivePod = append(result.Conditions, active), pod
		}
	}
	for i := range result.Conditions {
		result.Conditions[i].Message = model.Text(result.Conditions[i].Message, model.MaxMessage)
	}
	d.schedule(&result)
	return result
}

// canBeSteady rules out the Services that depend on the state of replicas for more
// than their Exposed condition's reason.
func (d *decision) canBeSteady() bool {
	reported := func(r Replica) bool { return r.Failures[d.key] != nil || d.allNACKsOf(r) != nil }
	awaitsAddress := d.Balancer != nil && len(d.Current.Ingress) == 0
	return !d.Network.OnNodes && !awaitsAddress && d.Invalid == "" && !d.HasActiveMode(model.Probe) && !slices.ContainsFunc(d.Replicas, reported)
}

// OnlyPodsDiffer reports whether two Outcomes are the same but for which pods are ready.
// A Steady status is then the same for both.
func OnlyPodsDiffer(a, b model.Outcome) bool {
	alike := slices.EqualFunc(a.Backends, b.Backends, func(a, b model.Backend) bool {
		sameReadiness := a.HasReady() == b.HasReady()
		a.Endpoints, a.Skipped = b.Endpoints, b.Skipped
		return sameReadiness && reflect.DeepEqual(a, b)
	})
	a.Backends, a.Companion = b.Backends, b.Companion
	return alike && reflect.DeepEqual(a, b)
}

// RouteState is the reason that the Exposed condition would have, or else the
// Degraded one, if the Service had only this route. One may serve while another fails.
// backend is nil for a hostname that the Service holds while it is closed.
func RouteState(in Input, frontend model.Frontend, backend *model.Backend) model.Reason {
	// Room is found for a Service's ports together, so one route alone does not show it.
	if !in.Network.passesFront(frontend.Port) {
		if _, noRoom := in.Network.missingPorts(in.Outcome); slices.Contains(noRoom, frontend.Port) {
			return model.FrontFull
		}
	}
	outcome := *in.Outcome
	outcome.Frontends = []model.Frontend{frontend}
	if backend != nil {
		outcome.Backends, outcome.Problems = []model.Backend{*backend}, nil
		if backend.RejectsClients() {
			outcome.Problems = []model.Problem{{Reason: model.InvalidSecret}}
		} else if !backend.HasReady() {
			outcome.Problems = []model.Problem{{Reason: model.NoReadyEndpoints}}
		}
	}
	in.Outcome = &outcome
	in.Current = model.Status{Conditions: slices.DeleteFunc(slices.Clone(in.Current.Conditions), func(c model.Condition) bool { return c.Reason != model.NoProxy })}
	d := newDecision(in)
	exposed, _ := d.exposed(addresses{})
	if degraded, failing := d.degraded(); failing && exposed.True {
		return degraded.Reason
	}
	return exposed.Reason
}
