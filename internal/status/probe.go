package status

import (
	"fmt"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
)

// probed returns the Active condition of a Service in probe mode, where each
// Envoy picks the pod that passes its health check. A pod counts if it passes
// for any replica, since it then gets traffic. ok is false if there is nothing
// to say yet.
func (d *decision) probed() (active model.Condition, pod string, ok bool) {
	var reported bool
	var passing []string
	count := 0 // of the pods that pass, where only remote Envoys know
	for _, r := range d.Replicas {
		if pods, has := r.Passing[d.key]; has && r.Alive && !r.Stopping {
			reported, passing = true, append(passing, pods...)
		}
		if n, has := r.PassingCount[d.key]; has && r.Alive && !r.Stopping {
			reported, count = true, max(count, n)
		}
	}
	slices.Sort(passing)
	passing = slices.Compact(passing)
	ready := d.ReadyPods(func(*model.Backend, model.Endpoint) bool { return true })

	active = model.Condition{Type: model.Active, Reason: model.NoEligiblePod}
	switch {
	case len(ready) == 0:
		active.Message = "no pod is ready; check the selector and the pods"
	case !reported && d.mayReportSoon():
		active, ok = d.Current.Conditions.Get(model.Active)
		return active, "", ok
	case !reported:
		active.Message = "Envoy chooses the pod, but Portico cannot ask Envoy which; " +
			"check -envoy-admin-port or -envoy-admin-socket, or that Portico can reach a remote Envoy's stats port"
	case len(passing) == 0 && count == 1:
		active.True, active.Reason, active.Message = true, model.Probed, model.ActiveMessage("one pod", len(ready)-1)
	case len(passing) == 0 && count > 1:
		active.Reason, active.Message = model.Ambiguous, "several pods pass the health check at once, and all get traffic; make only one pass"
	case len(passing) == 0:
		active.Message = "no pod passes the health check and is ready, so nobody is served; check the pods and portico/health-check"
	case len(passing) > 1:
		active.Reason = model.Ambiguous
		active.Message = fmt.Sprintf("%s pass the health check at once, and all get traffic; make only one pass", listed(passing))
	default:
		pod = passing[0]
		standbys := len(slices.DeleteFunc(ready, func(name string) bool { return name == pod }))
		active.True, active.Reason, active.Message = true, model.Probed, model.ActiveMessage(pod, standbys)
	}
	return active, pod, true
}

// mayReportSoon reports whether there is no Envoy to ask, or a replica is
// restarting or has not been heard from.
func (d *decision) mayReportSoon() bool {
	return !d.anyEnvoy() || slices.ContainsFunc(d.Replicas, func(r Replica) bool {
		return r.State == model.Settling || !r.Alive || r.Stopping
	})
}
