package status

import (
	"maps"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/status"
)

// This file works out which Services a change may concern.

func (r *reconciler) outcomeChanged(c model.Change) {
	r.Queue.Add(c.Service)
	if c.Service != r.network.FrontName {
		return
	}
	before, after := c.Sides()
	onlyGainedPorts := before.Front != nil && after.Front != nil &&
		slices.EqualFunc(before.Recorded.Ingress, after.Recorded.Ingress, model.Ingress.Equal) &&
		len(after.Front.Ports) >= len(before.Front.Ports) && slices.Equal(before.Front.Ports, after.Front.Ports[:len(before.Front.Ports)])
	if onlyGainedPorts {
		r.queueWaiting()
	} else {
		r.queueAll()
	}
}

func (r *reconciler) replicasChanged(replicas map[string]status.Replica) {
	before := r.replicas.Swap(&replicas)
	if before == nil || !maps.EqualFunc(*before, replicas, sameState) {
		r.queueAll()
		return
	}
	for name, now := range replicas {
		old := (*before)[name]
		if old.RespondedTo != now.RespondedTo || old.Envoys != now.Envoys {
			r.queueWaiting()
		}
		for _, key := range slices.Concat(
			changedKeys(old.Rejected, now.Rejected, model.Rejection.Equal),
			changedKeys(old.Passing, now.Passing, slices.Equal),
		) {
			if service, ok := model.ParseName(key); ok {
				r.Queue.Add(service)
			} else {
				r.queueAll() // It names a shared listener.
			}
		}
	}
}

// sameState compares what a replica says of all Services alike.
func sameState(a, b status.Replica) bool {
	return a.Node == b.Node && a.State == b.State && a.Stopping == b.Stopping && a.Partial == b.Partial && a.Alive == b.Alive
}

func changedKeys[V any](before, after map[string]V, equal func(a, b V) bool) []string {
	var keys []string
	for key, value := range after {
		if old, had := before[key]; !had || !equal(old, value) {
			keys = append(keys, key)
		}
	}
	for key := range before {
		if _, has := after[key]; !has {
			keys = append(keys, key)
		}
	}
	return keys
}

func (r *reconciler) queueWaiting() {
	for name := range r.waiting.Names {
		r.Queue.Add(name)
	}
}

func (r *reconciler) queueAll() {
	for _, entry := range r.Store.All() {
		r.Queue.Add(entry.Service)
	}
}
