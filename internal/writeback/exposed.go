package writeback

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/board"
	"github.com/portico-proxy/portico/internal/lease"
	"github.com/portico-proxy/portico/internal/model"
)

// awaitingEnvoy is the same whether Envoy is absent or slow, so that a restart
// does not rewrite it.
const awaitingEnvoy = "No Envoy has accepted the configuration yet. " +
	"If this lasts, run `portico status` to see whether an Envoy is connected."

// Exposure is the Exposed condition as this process alone sees it, for a Service
// that is Exposing.
func Exposure(e board.Entry, a model.Answers) model.Condition {
	own, _ := ownWitness(e, lease.Report{}, a)
	return situation{Entry: e, witnesses: []witness{own}}.exposed(addressing{}, &verdict{})
}

// exposed returns the Exposed condition, and tells v how settled that is.
func (s situation) exposed(address addressing, v *verdict) model.Condition {
	recorded, _ := s.recorded.Conditions.Get(model.Exposed)
	failures, failedPorts := s.failures()

	// Whoever refused may be restarting, or not yet heard by a new leader. Only a
	// mistake in the Service outranks the refusal meanwhile.
	mistake, found := s.Refusal()
	if strings.Contains(recorded.Message, refusedByEnvoy) && (len(s.witnesses) == 0 || slices.ContainsFunc(s.witnesses, isUnsure)) &&
		(recorded.Reason == mistake.Reason || recorded.Reason == model.BindFailed && (!found || !mistake.Refuses())) {
		v.open = true
		return recorded
	}

	if len(failures) > 0 {
		if failures[0].Reason == model.NoReadyEndpoints {
			v.holdFor(moment) // a new Service's slices are on their way, or a pod is moving between two
		}
		var parts []string
		for _, p := range failures {
			parts = append(parts, p.Message)
		}
		if rest := s.places(failedPorts); rest != "" && len(failedPorts) < maxRefusedPorts {
			parts = append(parts, "Not affected: "+rest)
		}
		return s.condition(failures[0].Reason, parts...)
	}

	serving := s.condition(model.Serving, s.whereServed(), address.remark)
	wait := s.obstacle(address)
	if wait == "" {
		return serving
	}
	v.open = true
	if wait == awaitingEnvoy && (recorded == serving || recorded.True && len(s.witnesses) == 0) {
		return recorded
	}
	if v.holdFor(moment); recorded.True {
		v.holdFor(round)
	}
	return s.condition(model.Pending, wait)
}

// failures returns what keeps traffic from flowing, weightiest first, and the
// ports that an Envoy refused.
func (s situation) failures() ([]model.Problem, map[string]bool) {
	var first, last []model.Problem
	for _, p := range s.Problems {
		if p.Refuses() {
			first = append(first, p)
		} else if !p.Warning {
			last = append(last, p)
		}
	}
	if s.Fault != "" {
		first = append(first, model.Problem{Reason: model.BindFailed, Message: "The Service's settings make no valid " +
			"Envoy configuration, so the last valid one stays. Undo the last edit, and report this as a bug: " + s.Fault})
	}
	message, ports := s.envoyRefusal()
	if message != "" {
		first = append(first, model.Problem{Reason: model.BindFailed, Message: message})
	}
	return append(first, last...), ports
}

const refusedByEnvoy = "Envoy refused "

// envoyRefusal gives the same words in whichever order the witnesses come.
func (s situation) envoyRefusal() (message string, ports map[string]bool) {
	var why, nodes []string
	for _, w := range s.witnesses {
		if w.hearsay {
			continue
		}
		for _, r := range w.refusals {
			if ports == nil {
				ports = map[string]bool{}
			}
			for _, port := range r.Ports {
				ports[port] = true
			}
			why = append(why, r.Why)
			if w.node != "" {
				nodes = append(nodes, w.node)
			}
		}
	}
	if why == nil {
		return "", nil
	}
	what, advice := "the configuration", "Undo the last edit, and report this as a bug"
	if len(ports) > 0 {
		what = listed(slices.Sorted(maps.Keys(ports)))
		advice = "Stop the process that holds the port, or choose another port; Portico keeps trying"
		if strings.Contains(slices.Min(why), "Permission denied") {
			advice = "Choose a port from 1024 up, or have Envoy allowed to bind lower ones"
		}
	}
	if slices.Sort(nodes); nodes != nil {
		what += " on node " + listed(slices.Compact(nodes))
	}
	return sentence(refusedByEnvoy+what+": "+slices.Min(why)) + " " + advice, ports
}

// obstacle says what a Service without failures still waits for.
func (s situation) obstacle(address addressing) string {
	if wait := s.frontObstacle(); wait != "" {
		return wait
	}
	if address.obstacle != "" {
		return address.obstacle
	}
	// There are no failures, so any refusal is hearsay. It may yet be confirmed.
	if !slices.ContainsFunc(s.witnesses, func(w witness) bool { return w.answered }) ||
		slices.ContainsFunc(s.witnesses, func(w witness) bool { return len(w.refusals) > 0 && !w.stopping }) {
		return awaitingEnvoy
	}
	return ""
}

func (s situation) frontObstacle() string {
	if s.frontName == (model.Name{}) {
		return ""
	}
	if s.front == nil {
		return fmt.Sprintf("The front Service %s does not exist. Create it, or correct -front-service.", s.frontName)
	}
	var missing []model.Port
	for _, f := range s.Frontends {
		if !slices.Contains(s.front.Front.Ports, f.Port) {
			missing = append(missing, f.Port)
		}
	}
	if missing == nil {
		return ""
	}
	return fmt.Sprintf("The front Service %s does not have %s yet. If this lasts, Portico's log says why it cannot update it.",
		s.frontName, listed(portRanges(missing)))
}

// condition makes the Exposed condition of some sentences and the warnings.
func (s situation) condition(reason model.Reason, parts ...string) model.Condition {
	for _, p := range s.Problems {
		if p.Warning {
			parts = append(parts, "Warning: "+p.Message)
		}
	}
	parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" })
	for i := range parts {
		parts[i] = sentence(parts[i])
	}
	message := model.Text(strings.Join(parts, " "), model.MaxMessage)
	return model.Condition{Type: model.Exposed, True: reason == model.Serving, Reason: reason, Message: message}
}

// whereServed names no node's address, since those come and go with replicas.
func (s situation) whereServed() string {
	text := "Serving"
	if places := s.places(nil); places != "" {
		text += " " + places
	}
	if hosts := s.sharedAddresses(); len(hosts) > 0 {
		text += " at " + listed(hosts)
	}
	return text
}

// places lists the ports and names that lead to a pod, but for the failed ports.
func (s situation) places(failed map[string]bool) string {
	ready := map[string]bool{}
	for i := range s.Backends {
		ready[s.Backends[i].Name] = s.Backends[i].HasReady()
	}
	var ports []model.Port
	var names []string
	for _, f := range s.Frontends {
		if failed[f.Port.String()] {
			continue
		}
		for _, route := range f.Routes {
			switch {
			case !ready[route.Backend]:
			case f.Mode == model.SNI:
				names = append(names, fmt.Sprintf("TLS name %s on %s", route.Host, f.Port))
			case f.Mode == model.Tunneling:
				names = append(names, fmt.Sprintf("CONNECT %s on %s", route.Host, f.Port))
			default:
				ports = append(ports, f.Port)
			}
		}
	}
	return listed(append(portRanges(ports), names...))
}
