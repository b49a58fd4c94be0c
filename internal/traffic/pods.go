package traffic

import (
	"slices"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/sidecar"
)

// maxPods is how many pods a Failure names.
const maxPods = 4

// clustersToName lists the clusters whose failing pods must be looked up.
func (m *Monitor) clustersToName(seen []sighting) (clusters []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range seen {
		if m.lacksPods(s) {
			clusters = append(clusters, s.backend.Name)
		}
	}
	return clusters
}

// lacksPods reports whether a failure of connects is new, or all the pods that it
// names are gone. Otherwise the names stay, so that the Service's message is
// written once. The caller holds mu.
func (m *Monitor) lacksPods(s sighting) bool {
	if s.port.Protocol != model.TCP || s.kind != model.Refused && s.kind != model.TimedOut {
		return false
	}
	known, ok := m.failures[s.failureKey]
	return !ok || known.pods != nil &&
		!slices.ContainsFunc(s.backend.Endpoints, func(e model.Endpoint) bool { return slices.Contains(known.pods, podLabel(e)) })
}

// failingPods prefers those that are ejected or have never accepted, since a host's
// count of failures may be from long ago.
func failingPods(b *model.Backend, hosts sidecar.Hosts) []string {
	var surely, perhaps []string
	for _, e := range b.Endpoints {
		switch host := hosts[e.Address]; {
		case host.ConnectFailures == 0:
		case len(host.Flags) > 0 || host.ConnectFailures >= host.Connects:
			surely = append(surely, podLabel(e))
		default:
			perhaps = append(perhaps, podLabel(e))
		}
	}
	pods := surely
	if pods == nil {
		pods = perhaps
	}
	return pods[:min(len(pods), maxPods)]
}

func podLabel(e model.Endpoint) string {
	if e.Origin.Pod == "" {
		return e.Address.String()
	}
	return e.Origin.Pod + " at " + e.Address.String()
}
