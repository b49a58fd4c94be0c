package traffic

import (
	"context"
	"maps"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/store"
)

// maxPassing bounds a Service's part of a Report. Two are already too many.
const maxPassing = 8

// pollProbes asks the Envoy beside this process which pods of the Services in
// probe mode pass their check. It is left alone while there are none.
func (m *Monitor) pollProbes(ctx context.Context) error {
	passing, err := m.passingPods(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	if !maps.EqualFunc(m.traffic.Passing, passing, slices.Equal) {
		m.traffic.Passing = passing
		m.OnChange()
	}
	return err
}

func (m *Monitor) passingPods(ctx context.Context) (map[string][]string, error) {
	entries := slices.DeleteFunc(m.checkedEntries(), func(e store.Entry) bool { return !e.HasActiveMode(model.Probe) })
	if len(entries) == 0 || m.Fleet.envoys()[local] == nil {
		return nil, nil
	}
	responded := m.Acks().ByAny
	var clusters []string
	for _, e := range entries {
		for i := range e.Backends {
			clusters = append(clusters, e.Backends[i].Name)
		}
	}
	hosts, err := m.Fleet.Sidecar.Hosts(ctx, clusters)
	if err != nil {
		return nil, err
	}
	passing := make(map[string][]string, len(entries))
	for _, e := range entries {
		// An Envoy that has not had the Service yet would say that no pod passes.
		if responded >= e.Sequence {
			pods := e.ReadyPods(func(b *model.Backend, e model.Endpoint) bool {
				host, known := hosts[b.Name][e.Address]
				return known && host.Passes()
			})
			passing[e.Service.String()] = pods[:min(len(pods), maxPassing)]
		}
	}
	return passing, nil
}

// passingCounts counts the passing pods of the Services in probe mode, as remote
// Envoys see them. Any count but one must last for two readings, since one reading
// may fall into a failover.
func passingCounts(p poll, intervals map[envoyID]interval, last map[string]int) map[string]int {
	counts := map[string]int{}
	for _, e := range p.entries {
		var remote bool
		var before, after uint64
		for id, i := range intervals {
			if id == local || !e.HasActiveMode(model.Probe) || e.Sequence > p.respondedTo || !i.after.query.hasDetail(&e.Backends[0]) {
				continue
			}
			remote = true
			for n := range e.Backends {
				if b := &e.Backends[n]; b.Active == model.Probe {
					before, after = max(before, i.before.Cluster(b)[Healthy]), max(after, i.after.Cluster(b)[Healthy])
				}
			}
		}
		if !remote {
			continue
		}
		if key := e.Service.String(); after == 1 || after == before {
			counts[key] = int(after)
		} else if count, known := last[key]; known {
			counts[key] = count
		}
	}
	return counts
}
