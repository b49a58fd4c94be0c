package publish

import (
	"fmt"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/xds"
)

// maxNamed is how many resources of each sort a log line names.
const maxNamed = 6

func resourceField(field string, keys []xds.Key) zap.Field {
	if len(keys) == 0 {
		return zap.Skip()
	}
	var names []string
	for _, key := range keys[:min(len(keys), maxNamed)] {
		kind := key.Type[strings.LastIndexByte(key.Type, '.')+1:]
		names = append(names, kind+" "+key.Name)
	}
	if more := len(keys) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return zap.Strings(field, names)
}

// logProblems logs what is newly wrong with a Service.
func (p *Publisher) logProblems(change model.Change) {
	before, after := change.Sides()
	old := problemsOf(before)
	for _, problem := range problemsOf(after) {
		if !slices.Contains(old, problem) {
			p.log.Warn(problem.Message, zap.Stringer("service", change.Service), zap.String("reason", string(problem.Reason)))
		}
	}
}

func problemsOf(o *model.Outcome) []model.Problem {
	problems := slices.Clone(o.Problems)
	if o.ProposedAssignments != nil {
		// The gap until a number is recorded is expected.
		problems = slices.DeleteFunc(problems, func(p model.Problem) bool { return p.Reason == model.Pending })
	}
	if o.Election != nil && o.Election.Proposal != nil {
		// The gap until the election is recorded is expected.
		return slices.DeleteFunc(problems, func(p model.Problem) bool { return p.Reason == model.NoReadyEndpoints })
	}
	for _, c := range o.Conditions {
		if !c.True && c.Reason != model.InvalidAnnotation {
			problems = append(problems, model.Problem{Reason: c.Reason, Message: c.Message})
		}
	}
	return problems
}
