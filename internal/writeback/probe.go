package writeback

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/portico-proxy/portico/internal/model"
)

const (
	// probeInterval is how often Envoy is asked which pods pass.
	probeInterval = time.Second
	// failover is how long the replicas may disagree while the role moves, or an
	// Envoy that has just started may take over its first checks.
	failover = 3 * time.Second
	// maxPassing bounds a Service's part of a Report. Two are already too many.
	maxPassing = 8
)

func isProbed(o *model.Outcome) bool {
	return slices.ContainsFunc(o.Backends, func(b model.Backend) bool { return b.Active == model.Probe })
}

// probe keeps the Report's list of passing pods. Envoy is left alone while no
// Service is in probe mode.
func (m *monitor) probe(ctx context.Context) {
	if m.Passing == nil {
		return
	}
	var probed table[struct{}]
	m.Board.Follow(ctx, func(c model.Change) {
		if c.New != nil && isProbed(c.New) {
			probed.set(c.Service, struct{}{})
		} else if c.Old != nil && isProbed(c.Old) {
			probed.forget(c.Service)
		}
	})
	complain := rate.Sometimes{First: 1}
	for await(ctx, time.After(probeInterval)) {
		passing, err := m.askEnvoy(ctx, probed.names())
		if err != nil && ctx.Err() == nil {
			complain.Do(func() { m.Log.Warn("cannot ask Envoy which pods pass their health check", zap.Error(err)) })
		}
		m.mu.Lock()
		m.passing = passing
		m.mu.Unlock()
		m.wake.raise()
	}
}

func (m *monitor) askEnvoy(ctx context.Context, names []model.Name) (map[string][]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	answers := m.Envoys.Answers()
	var outcomes []*model.Outcome
	var clusters []string
	for _, name := range names {
		// An Envoy that has not had the Service yet would say that no pod passes.
		if e, ok := m.Board.Get(name); ok && isProbed(e.Outcome) && answers.Envoys > 0 && answers.Most >= e.Sequence {
			outcomes = append(outcomes, e.Outcome)
			for i := range e.Backends {
				clusters = append(clusters, e.Backends[i].Name)
			}
		}
	}
	if clusters == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, failover)
	defer cancel()
	hosts, err := m.Passing(ctx, clusters)
	if err != nil {
		return nil, err
	}
	passing := make(map[string][]string, len(outcomes))
	for _, o := range outcomes {
		pods := podsOf(o, func(backend string, host netip.AddrPort) bool { return slices.Contains(hosts[backend], host) })
		passing[o.Service.String()] = pods[:min(len(pods), maxPassing)]
	}
	return passing, nil
}

// podsOf names, sorted, the ready pods that have an endpoint for which keep holds.
func podsOf(o *model.Outcome, keep func(backend string, host netip.AddrPort) bool) []string {
	var pods []string
	for i := range o.Backends {
		for _, e := range o.Backends[i].Endpoints {
			if e.State != model.Open || !keep(o.Backends[i].Name, e.Address) {
				continue
			}
			if e.Origin.Pod != "" {
				pods = append(pods, e.Origin.Pod)
			} else {
				pods = append(pods, e.Address.Addr().String())
			}
		}
	}
	slices.Sort(pods)
	return slices.Compact(pods)
}

// active returns the Active condition of a Service in probe mode. A pod counts
// if it passes for any replica, since it then gets traffic.
func (s situation) active(v *verdict) model.Condition {
	recorded, wasRecorded := s.recorded.Conditions.Get(model.Active)
	var known bool
	var pods []string
	for _, w := range s.witnesses {
		known, pods = known || w.probed, append(pods, w.passing...)
	}
	slices.Sort(pods)
	pods = slices.Compact(pods)

	c := model.Condition{Type: model.Active, Reason: model.NoEligiblePod}
	all := podsOf(s.Outcome, func(string, netip.AddrPort) bool { return true })
	switch {
	case len(all) == 0:
		c.Message = "no pod is ready; check the selector and the pods"
	case !known && wasRecorded && (len(s.witnesses) == 0 || slices.ContainsFunc(s.witnesses, isUnsure)):
		v.open = true
		return recorded
	case !known:
		c.Message = "Envoy chooses the pod, but Portico cannot reach Envoy's admin interface to learn which; " +
			"check -envoy-admin-port or -envoy-admin-socket"
		if c != recorded {
			v.holdFor(round)
		}
	case len(pods) == 0:
		c.Message = "no pod passes the health check and is ready, so nobody is served; check the pods and portico/health-check"
	case len(pods) > 1:
		c.Reason = model.Ambiguous
		c.Message = fmt.Sprintf("%s pass the health check at once, and all get traffic; make only one pass", listed(pods))
		v.open = true // one may be the word of a replica that has died
	default:
		standbys := len(slices.DeleteFunc(all, func(pod string) bool { return pod == pods[0] }))
		c.True, c.Reason, c.Message = true, model.Probed, model.ActiveMessage(pods[0], standbys)
	}
	if c != recorded && !c.True {
		v.holdFor(failover)
	}
	return c
}
