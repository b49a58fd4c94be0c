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
// dependsOnReplicas is false if the status, once written, needs nothing more from any replica.
func (d *decision) exposed(addresses addresses) (_ model.Condition, dependsOnReplicas bool) {
	outranked := d.noProxy || slices.ContainsFunc(d.problems, model.Problem.Blocks)
	if d.current.Reason == model.BindFailed && !outranked && d.mayMissRejections() {
		return d.current, true
	}

	var errors []string
	for _, p := range d.problems {
		if !p.Warning {
			errors = append(errors, p.Message)
		}
	}
	if errors != nil {
		return d.condition(d.problems[0].Reason, append(errors, d.notAffected())...), d.noProxy
	}
	if obstacle := cmp.Or(d.waitingForFront(), addresses.obstacle); obstacle != "" {
		return d.condition(model.Pending, obstacle), true
	}

	// An Envoy goes on serving what it has while it or Portico reconnects.
	serving := d.condition(model.Serving, d.whereServed(), addresses.note)
	if serving == d.current || !addresses.expectsACK && slices.ContainsFunc(d.Replicas, d.responded) {
		return serving, false
	}
	// A new leader has not heard from the other replicas yet.
	unheard := slices.ContainsFunc(d.Replicas, func(r Replica) bool { return !r.Alive })
	if d.current.True && (unheard || !d.anyEnvoy()) {
		return d.current, true
	}
	return d.condition(model.Pending, waitingForEnvoy), true
}

// mayMissRejections reports whether the absence of a NACK proves nothing. A
// replica of the first release reports none while it is settling.
func (d *decision) mayMissRejections() bool {
	return !d.anyEnvoy() || slices.ContainsFunc(d.Replicas, func(r Replica) bool {
		return r.Partial || r.State == model.Settling && !r.Stopping
	})
}

// condition makes the Exposed condition from some sentences and the warnings.
func (d *decision) condition(reason model.Reason, parts ...string) model.Condition {
	for _, p := range d.problems {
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
func (d *decision) whereServed() string {
	text := "Serving"
	if routes := d.workingRoutes(); routes != "" {
		text += " " + routes
	}
	if hosts := d.sharedHosts(); len(hosts) > 0 {
		text += " at " + listed(hosts)
	}
	return text
}

func (d *decision) notAffected() string {
	if routes := d.workingRoutes(); routes != "" && !d.noProxy {
		return "Not affected: " + routes
	}
	return ""
}

// workingRoutes lists the ports and names that lead to a healthy pod and that no
// Envoy has rejected, and that are on a front if there is one.
func (d *decision) workingRoutes() string {
	var ports []model.Port
	var names []string
	for _, f := range d.Frontends {
		if !d.Network.passesFront(f.Port) || anyAffects(d.rejections, f.Port) {
			continue
		}
		for _, route := range f.Routes {
			switch b := d.Backend(route.Backend); {
			case b == nil || !b.HasReady() || b.RejectsClients() || slices.Contains(d.unhealthy, b.Port.Port):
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
