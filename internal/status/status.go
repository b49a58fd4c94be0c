// Package status decides what a Service's status is, from the Service's Outcome
// and the reports of Portico's replicas. The status controller, the metrics,
// `portico status` and `portico explain` all get their answer from Decide.
//
// The package does no I/O, reads no clock and remembers nothing. It looks at the
// status that a Service already has only to leave it alone while Portico cannot
// know better, as during a restart. It never parses a condition's message.
package status

import (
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

	// placed is the result of placement, which Decide and RouteState work out once.
	placed placement
}

// Result is the status that a Service should have, and when to write it.
type Result struct {
	model.Status
	// Problems are the planner's and Envoy's, the most serious first.
	Problems []model.Problem
	// ActivePod is the pod that a true Active condition names.
	ActivePod string

	// WaitsForUpdate is set while an ACK from this process's Envoy, or a change of a
	// front Service, may change the Result.
	WaitsForUpdate bool
	// Write is set when Status differs from the current one and is due.
	Write bool
	// DelayedSince is set instead while such a write is being delayed.
	DelayedSince time.Time
	// RecheckAfter, unless zero, is when the passing of time alone may change the Result.
	RecheckAfter time.Duration
}

// Decide returns the status that a Service should have.
func Decide(in Input) Result {
	in.placed = in.placement()
	result := Result{Problems: in.allProblems()}
	result.Conditions = slices.Clone(in.Conditions)

	addresses := in.addresses()
	result.Ingress = addresses.ingress
	if in.Exposing {
		result.Conditions = append(result.Conditions, in.exposed(result.Problems, addresses))
		if degraded, failing := in.degraded(); failing {
			result.Conditions = append(result.Conditions, degraded)
		}
		if address, known := in.address(addresses.ingress); known {
			result.Conditions = append(result.Conditions, address)
		}
	}
	if in.Election != nil {
		result.ActivePod = in.Election.Active
	} else if _, planned := in.Conditions.Get(model.Active); !planned && in.HasActiveMode(model.Probe) {
		if active, pod, known := in.probed(); known {
			result.Conditions, result.ActivePod = append(result.Conditions, active), pod
		}
	}
	for i := range result.Conditions {
		result.Conditions[i].Message = model.Text(result.Conditions[i].Message, model.MaxMessage)
	}
	result.WaitsForUpdate = in.lacksFront() || slices.ContainsFunc(in.Replicas, func(r Replica) bool { return r.Self && !in.responded(r) })
	in.schedule(&result)
	return result
}

// RouteState is the reason that the Exposed condition would have, or else the
// Degraded one, if the Service had only this route. One may serve while another fails.
// backend is nil for a hostname that the Service holds while it is closed.
func RouteState(in Input, frontend model.Frontend, backend *model.Backend) model.Reason {
	// Room is found for a Service's ports together, so one route alone does not show it.
	if !in.Network.passesFront(frontend.Port) && slices.Contains(in.placement().noRoom, frontend.Port) {
		return model.FrontFull
	}
	outcome := *in.Outcome
	outcome.Frontends = []model.Frontend{frontend}
	if backend != nil {
		outcome.Backends, outcome.Problems = []model.Backend{*backend}, nil
		if backend.TurnsClientsAway() {
			outcome.Problems = []model.Problem{{Reason: model.InvalidSecret}}
		} else if !backend.HasReady() {
			outcome.Problems = []model.Problem{{Reason: model.NoReadyEndpoints}}
		}
	}
	in.Outcome = &outcome
	in.Current = model.Status{Conditions: slices.DeleteFunc(slices.Clone(in.Current.Conditions), func(c model.Condition) bool { return c.Reason != model.NoProxy })}
	in.placed = in.placement()
	reason := in.exposed(in.allProblems(), addresses{}).Reason
	if degraded, failing := in.degraded(); failing && reason == model.Serving {
		return degraded.Reason
	}
	return reason
}
