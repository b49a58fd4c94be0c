// Package report answers `portico status` and `portico explain`: it turns the
// plan and what Envoy says into values, and those values into text.
//
// The JSON names of these values are public. The package decides nothing about a
// Service, and knows nothing of Kubernetes, of protos or of how a report travels.
package report

import (
	"context"

	"github.com/portico-proxy/portico/internal/board"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/sidecar"
)

// View is the state of one moment, from which reports are made.
type View struct {
	// Entries are sorted by Service.
	Entries []board.Entry
	Answers model.Answers
	// Exposure gives a Service's Exposed condition.
	Exposure func(board.Entry, model.Answers) model.Condition
	// Explanation returns false if there is no such Service.
	Explanation func(context.Context, model.Name) (model.Explanation, bool, error)
	// Sidecar is nil where there is no Envoy to ask.
	Sidecar Sidecar
}

// Sidecar is the Envoy beside the process.
type Sidecar interface {
	Counters(ctx context.Context) (sidecar.Counters, error)
	Hosts(ctx context.Context, clusters []string) (map[string][]sidecar.Host, error)
}

// Problem is a model.Problem in a report.
type Problem struct {
	Service string       `json:"service,omitempty"` // absent within a Service
	Reason  model.Reason `json:"reason"`
	Message string       `json:"message"`
	// Warning is set when traffic flows all the same.
	Warning bool `json:"warning"`
}

func (p Problem) refuses() bool { return model.Problem{Reason: p.Reason, Warning: p.Warning}.Refuses() }

// Problems lists the problems of some Services.
func Problems(outcomes ...*model.Outcome) []Problem {
	problems := []Problem{}
	for _, o := range outcomes {
		for _, p := range o.Problems {
			problems = append(problems, Problem{o.Service.String(), p.Reason, p.Message, p.Warning})
		}
	}
	return problems
}

// problems adds to a Service's own problems what went wrong after the plan.
func (v View) problems(e board.Entry) []Problem {
	var late []Problem
	for _, r := range v.Answers.Refused[e.Service] {
		late = append(late, Problem{Service: e.Service.String(), Reason: model.BindFailed, Message: "Envoy refused " + r.Listener + ": " + r.Message})
	}
	if e.Fault != "" {
		late = append(late, Problem{Service: e.Service.String(), Reason: v.Exposure(e, v.Answers).Reason, Message: e.Fault})
	}
	return append(Problems(e.Outcome), late...)
}
