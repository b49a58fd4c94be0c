package replica

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/store"
)

// maxPassing bounds a Service's part of a Report. Two are already too many.
const maxPassing = 8

// PassingHosts asks Envoy which hosts of some clusters pass their health check.
type PassingHosts func(ctx context.Context, clusters []string) (map[string][]netip.AddrPort, error)

// PollProbes keeps the Report's list of passing pods until ctx ends. Envoy is left
// alone while no Service is in probe mode.
func (r *Reporter) PollProbes(ctx context.Context, ask PassingHosts, log *zap.Logger) {
	logOnce := rate.Sometimes{First: 1}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		passing, err := r.passingPods(ctx, ask)
		if err != nil && ctx.Err() == nil {
			logOnce.Do(func() { log.Warn("cannot ask Envoy which pods pass their health check", zap.Error(err)) })
		}
		r.mu.Lock()
		r.passing = passing
		r.mu.Unlock()
		r.Wake()
	}, time.Second)
}

func (r *Reporter) passingPods(ctx context.Context, ask PassingHosts) (map[string][]string, error) {
	own := r.Latest()
	// An Envoy that has not had the Service yet would say that no pod passes.
	entries := r.store.Select(func(e store.Entry) bool {
		return e.HasActiveMode(model.Probe) && own.Envoys > 0 && own.RespondedTo >= e.Sequence
	})
	var clusters []string
	for _, e := range entries {
		for i := range e.Backends {
			clusters = append(clusters, e.Backends[i].Name)
		}
	}
	if clusters == nil {
		return nil, nil
	}
	hosts, err := ask(ctx, clusters)
	if err != nil {
		return nil, err
	}
	passing := make(map[string][]string, len(entries))
	for _, e := range entries {
		pods := e.ReadyPods(func(b *model.Backend, e model.Endpoint) bool { return slices.Contains(hosts[b.Name], e.Address) })
		passing[e.Service.String()] = pods[:min(len(pods), maxPassing)]
	}
	return passing, nil
}
