package status

import (
	"cmp"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
)

// allProblems adds to the planner's problems what went wrong after planning. That
// ranks below the user's own mistakes, and above a lack of endpoints.
func (in Input) allProblems() []model.Problem {
	var afterPlanning []model.Problem
	if in.Invalid != "" {
		afterPlanning = append(afterPlanning, model.Problem{Reason: model.BindFailed, Message: "The Service's settings give an invalid " +
			"Envoy configuration, so the last valid one stays. Undo the last edit, and report this as a bug: " + in.Invalid})
	}
	if rejections := in.allRejections(); rejections != nil {
		afterPlanning = append(afterPlanning, model.Problem{Reason: model.BindFailed, Message: describeRejections(rejections)})
	}
	if problem, ok := in.noProxy(); ok {
		afterPlanning = append(afterPlanning, problem)
	} else if ports := in.unhealthyPorts(); ports != nil {
		afterPlanning = append(afterPlanning, noHealthyEndpoints(ports))
	}
	frontProblems, frontWarnings := in.frontProblems()
	mistakes := 0
	for mistakes < len(in.Problems) && in.Problems[mistakes].Blocks() {
		mistakes++
	}
	return slices.Concat(in.Problems[:mistakes], afterPlanning, frontProblems, in.Problems[mistakes:], in.certificateWarnings(), frontWarnings)
}

// describeRejections gives the same text in whichever order the NACKs come, so
// that a new leader rewrites nothing.
func describeRejections(rejections []rejection) string {
	var ports []model.Port
	var nodes []string
	for _, r := range rejections {
		ports = append(ports, r.Ports...)
		if r.node != "" {
			nodes = append(nodes, r.node)
		}
	}
	quoted := slices.MinFunc(rejections, func(a, b rejection) int { return cmp.Compare(a.Why, b.Why) })

	what, advice := listed(portRanges(ports)), "Stop the process that holds the port, or choose another port; Portico keeps trying"
	switch {
	case quoted.stats:
		what, advice = "its stats port", "An active/passive Service needs that port: free it, or change -envoy-stats-port"
	case ports == nil:
		what, advice = "the configuration", "Undo the last edit, and report this as a bug"
	case quoted.PermissionDenied():
		advice = "Choose a port from 1024 up, or ask the operator to let Envoy bind lower ones"
	}
	if slices.Sort(nodes); nodes != nil {
		what += " on node " + listed(slices.Compact(nodes))
	}
	// A leader of the first release recognises a NACK by the words "Envoy refused".
	return sentence("Envoy refused "+what+": "+quoted.Why) + " " + advice
}
