package status

import (
	"maps"
	"slices"
	"time"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/status"
	"github.com/portico-proxy/portico/internal/store"
)

// This file works out which Services a change may concern.

func (r *reconciler) outcomeChanged(c model.Change) {
	r.Queue.Add(c.Service)
	if before, after := c.Sides(); before.Front != nil || after.Front != nil {
		r.frontChanged(before.Front, after.Front)
	}
}

// frontChanged queues the Services that wait for a place, and those of the entries
// that changed or went. The Services of new entries are among those that wait.
func (r *reconciler) frontChanged(before, after *model.Front) {
	if before == nil || after == nil {
		r.queueAll()
		return
	}
	r.queueWaiting()
	sameForAll := before.LoadBalancer == after.LoadBalancer && slices.Equal(before.Hosts, after.Hosts) && before.Declared() == after.Declared()
	changed := map[model.Port]bool{}
	for port, old := range before.Ports {
		if now, kept := after.Ports[port]; !sameForAll || !kept || now != old {
			changed[port] = true
		}
	}
	if len(changed) == 0 {
		return
	}
	for _, entry := range r.Store.Select(func(e store.Entry) bool {
		return slices.ContainsFunc(e.Frontends, func(f model.Frontend) bool { return changed[f.Port] })
	}) {
		r.Queue.Add(entry.Service)
	}
}

func (r *reconciler) replicasChanged(replicas map[string]status.Replica) {
	before, view := r.replicas.Load(), &replicaView{byName: replicas}
	if !slices.ContainsFunc(slices.Collect(maps.Values(replicas)), status.Replica.Connected) {
		if view.noEnvoySince = time.Now(); before != nil && !before.noEnvoySince.IsZero() {
			view.noEnvoySince = before.noEnvoySince
		}
	}
	r.replicas.Store(view)
	if before == nil || !maps.EqualFunc(before.byName, replicas, sameState) {
		r.queueAll()
		return
	}
	for name, now := range replicas {
		old := before.byName[name]
		if old.RespondedTo != now.RespondedTo {
			r.queueWaiting()
		}
		for _, key := range slices.Concat(
			changedKeys(old.Rejected, now.Rejected, model.Rejection.Equal),
			changedKeys(old.Passing, now.Passing, slices.Equal),
			changedKeys(old.PassingCount, now.PassingCount, func(a, b int) bool { return a == b }),
			changedKeys(old.Failures, now.Failures, model.SameFailures),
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
	return a.Node == b.Node && a.State == b.State && a.Stopping == b.Stopping && a.Partial == b.Partial &&
		a.Alive == b.Alive && a.Connected() == b.Connected() && a.Counting == b.Counting && a.Overloaded == b.Overloaded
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
