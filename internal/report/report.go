// Package report answers `portico status` and `portico explain`: it turns the
// plan and what Envoy says into values, and those values into text.
//
// The JSON names of these values are public. The package decides nothing about a
// Service, and knows nothing of Kubernetes, of protos or of how a report travels.
package report

import (
	"context"
	"time"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/sidecar"
	"github.com/portico-proxy/portico/internal/status"
	"github.com/portico-proxy/portico/internal/store"
	"github.com/portico-proxy/portico/internal/traffic"
)

// View is the state of one moment, from which reports are made.
type View struct {
	// Entries are sorted by Service.
	Entries []store.Entry
	// Self is this process. With the other replicas, a report says what the leader
	// does. Without them it has this process's view alone.
	Self        status.Replica
	Others      []status.Replica
	OthersKnown bool
	Now         time.Time
	Network     status.Network
	// Explanation returns false if there is no such Service.
	Explanation func(context.Context, model.Name) (model.Explanation, bool, error)
	// Envoys is nil where there is none to ask.
	Envoys Envoys
}

// Envoys are those that are connected to the process.
type Envoys interface {
	Stats(ctx context.Context) (traffic.Stats, error)
	Hosts(ctx context.Context, clusters []string) (map[string]sidecar.Hosts, error)
}

// Problem is a model.Problem with its Service.
type Problem struct {
	Service string `json:"service,omitempty"` // absent within a Service
	model.Problem
}

// ProblemsOf adds a Service's name to its problems.
func ProblemsOf(service string, found []model.Problem) []Problem {
	problems := []Problem{}
	for _, p := range found {
		problems = append(problems, Problem{service, p})
	}
	return problems
}

func (v View) input(e store.Entry) status.Input {
	in := status.Input{Entry: e, Replicas: append([]status.Replica{v.Self}, v.Others...), Network: v.Network, Now: v.Now}
	if v.OthersKnown {
		in.Current = e.Recorded
	} else {
		in.NoEnvoySince = v.Self.NoEnvoySince
	}
	return in
}

// problemsIn adds the failures of clients to a Service's problems.
func problemsIn(service string, result status.Result) []Problem {
	problems := ProblemsOf(service, result.Problems)
	if degraded, ok := result.Conditions.Get(model.Degraded); ok {
		problems = append(problems, Problem{service, model.Problem{Reason: degraded.Reason, Message: degraded.Message, Warning: true}})
	}
	return problems
}

// ExposedReason returns the reason of a Service's Exposed condition.
func (v View) ExposedReason(e store.Entry) model.Reason {
	exposed, _ := status.Decide(v.input(e)).Conditions.Get(model.Exposed)
	return exposed.Reason
}
