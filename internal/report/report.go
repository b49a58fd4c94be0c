// Package report answers `portico status` and `portico explain`: it turns the
// plan and what Envoy says into values, and those values into text.
//
// The JSON names of these values are public. The package decides nothing about a
// Service, and knows nothing of Kubernetes, of protos or of how a report travels.
package report

import (
	"context"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/sidecar"
	"github.com/portico-proxy/portico/internal/status"
	"github.com/portico-proxy/portico/internal/store"
)

// View is the state of one moment, from which reports are made.
type View struct {
	// Entries are sorted by Service.
	Entries []store.Entry
	// Self is this process. A report shows its view alone, not that of all replicas.
	Self    status.Replica
	Network status.Network
	// Explanation returns false if there is no such Service.
	Explanation func(context.Context, model.Name) (model.Explanation, bool, error)
	// Sidecar is nil where there is no Envoy to ask.
	Sidecar Sidecar
}

// Sidecar is the Envoy beside the process.
type Sidecar interface {
	Counters(ctx context.Context) (sidecar.Counters, error)
	Hosts(ctx context.Context, clusters []string) (map[string]sidecar.Hosts, error)
}

// Problem is a model.Problem in a report.
type Problem struct {
	Service string       `json:"service,omitempty"` // absent within a Service
	Reason  model.Reason `json:"reason"`
	Message string       `json:"message"`
	// Warning is set when traffic flows all the same.
	Warning bool `json:"warning"`
}

// Blocks is as for a model.Problem.
func (p Problem) Blocks() bool { return model.Problem{Reason: p.Reason, Warning: p.Warning}.Blocks() }

// Problems lists the problems that the planner found in some Services.
func Problems(outcomes ...*model.Outcome) []Problem {
	problems := []Problem{}
	for _, o := range outcomes {
		problems = append(problems, problemsOf(o.Service.String(), o.Problems)...)
	}
	return problems
}

func problemsOf(service string, found []model.Problem) []Problem {
	problems := []Problem{}
	for _, p := range found {
		problems = append(problems, Problem{service, p.Reason, p.Message, p.Warning})
	}
	return problems
}

func (v View) input(e store.Entry) status.Input {
	return status.Input{Entry: e, Replicas: []status.Replica{v.Self}, Network: v.Network}
}

// ExposedReason returns the reason of a Service's Exposed condition.
func (v View) ExposedReason(e store.Entry) model.Reason {
	exposed, _ := status.Decide(v.input(e)).Conditions.Get(model.Exposed)
	return exposed.Reason
}
