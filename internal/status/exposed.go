package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

// waitingForEnvoy is the same whether Envoy is absent or slow, so that a restart
// does not rewrite it.
const waitingForEnvoy = "No Envoy has accepted the configuration yet. " +
	"If this lasts, run `portico status` to see whether an Envoy is connected."

// WarningPrefix starts each warning in the message of the Exposed condition.
const WarningPrefix = "Warning: "

// exposed returns the Exposed condition. Its reason is that of the most serious
// problem; else Pending while the Service waits for something; else Serving.
func (in Input) exposed(problems []model.Problem, addresses addresses) model.Condition {
	current, _ := in.Current.Conditions.Get(model.Exposed)
	outranked := slices.ContainsFunc(problems, func(p model.Problem) bool { return p.Blocks() || p.Reason == model.NoProxy })
	if current.Reason == model.BindFailed && !outranked && in.mayMissRejections() {
		return current
	}

	var errors []string
	for _, p := range problems {
		if !p.Warning {
			errors = append(errors, p.Message)
		}
	}
	if errors != nil {
		return in.condition(problems[0].Reason, append(errors, in.notAffected())...)
	}

	serving := in.condition(model.Serving, in.whereServed(), addresses.note)
	if obstacle := cmp.Or(in.waitingForFront(), addresses.obstacle); obstacle != "" {
		return in.condition(model.Pending, obstacle)
	}
	if !addresses.expectsACK && slices.ContainsFunc(in.Replicas, in.responded) {
		return serving
	}
	// An Envoy goes on serving what it has while it or Portico reconnects. And a
	// new leader has not heard from the other replicas yet.
	unheard := slices.ContainsFunc(in.Replicas, func(r Replica) bool { return !r.Alive })
	if current == serving || current.True && (unheard || !in.anyEnvoy()) {
		return current
	}
	return in.condition(model.Pending, waitingForEnvoy)
}

// mayMissRejections reports whether the absence of a NACK proves nothing. A
// replica of the first release reports none while it is settling.
func (in Input) mayMissRejections() bool {
	return !in.anyEnvoy() || slices.ContainsFunc(in.Replicas, func(r Replica) bool {
		return r.Partial || r.State == model.Settling && !r.Stopping
	})
}

// condition makes the Exposed condition from some sentences and the warnings.
func (in Input) condition(reason model.Reason, parts ...string) model.Condition {
	_, frontWarnings := in.frontProblems()
	for _, p := range slices.Concat(in.Problems, in.certificateWarnings(), frontWarnings) {
		if p.Warning {
			parts = append(parts, WarningPrefix+p.Message)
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
func (in Input) whereServed() string {
	text := "Serving"
	if routes := in.workingRoutes(); routes != "" {
		text += " " + routes
	}
	if hosts := in.sharedHosts(); len(hosts) > 0 {
		text += " at " + listed(hosts)
	}
	return text
}

func (in Input) notAffected() string {
	_, noProxy := in.noProxy()
	if routes := in.workingRoutes(); routes != "" && !noProxy {
		return "Not affected: " + routes
	}
	return ""
}

// workingRoutes lists the ports and names that lead to a healthy pod and that no
// Envoy has rejected, and that are on a front if there is one.
func (in Input) workingRoutes() string {
	ready, unhealthy := map[string]bool{}, in.unhealthyPorts()
	for i := range in.Backends {
		b := &in.Backends[i]
		ready[b.Name] = b.HasReady() && !b.TurnsClientsAway() && !slices.Contains(unhealthy, b.Port.Port)
	}
	rejections := in.allRejections()
	var ports []model.Port
	var names []string
	for _, f := range in.Frontends {
		if !in.Network.passesFront(f.Port) || slices.ContainsFunc(rejections, func(r rejection) bool { return r.mayAffect(f.Port) }) {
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
