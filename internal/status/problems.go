package status

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

// allProblems adds to the planner's problems what went wrong after planning. That
// ranks below the user's own mistakes, and above a lack of endpoints.
func (d *decision) allProblems() []model.Problem {
	mistakes := 0
	for mistakes < len(d.Problems) && d.Problems[mistakes].Blocks() {
		mistakes++
	}
	problems := slices.Clone(d.Problems[:mistakes])
	add := func(reason model.Reason, message string) {
		problems = append(problems, model.Problem{Reason: reason, Message: message})
	}
	if d.Invalid != "" {
		add(model.BindFailed, "The Service's settings give an invalid Envoy configuration, so the last valid one stays. "+
			"Undo the last edit, and report this as a bug: "+d.Invalid)
	}
	if d.rejections != nil {
		add(model.BindFailed, describeRejections(d.rejections))
	}
	if d.noProxy {
		add(model.NoProxy, noProxyText)
	} else if d.unhealthy != nil {
		add(model.NoHealthyEndpoints, fmt.Sprintf(unhealthyFormat, listPorts(d.unhealthy)))
	}
	frontProblems, frontWarnings := d.frontProblems()
	return slices.Concat(problems, frontProblems, d.Problems[mistakes:], d.certificateWarnings(), frontWarnings)
}

// certificateWarnings name a date and not the time that is left, so that each is written once.
func (d *decision) certificateWarnings() (warnings []model.Problem) {
	for _, c := range d.Certificates() {
		if d.Now.Before(c.ExpiringFrom()) {
			continue
		}
		format := "%s in the Secret %s expires at %s; renew it"
		if !d.Now.Before(c.NotAfter) {
			format = "%s in the Secret %s expired at %s, so handshakes that verify it fail; renew it"
		}
		message := fmt.Sprintf(format, c.Key, c.Secret, c.NotAfter.UTC().Format(time.RFC3339))
		warnings = append(warnings, model.Problem{Reason: model.CertificateExpiring, Message: message, Warning: true})
	}
	return warnings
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

	what, advice := listPorts(ports), "Stop the process that holds the port, or choose another port; Portico keeps trying"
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
