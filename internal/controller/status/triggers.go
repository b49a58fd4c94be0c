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
	before, after := c.Sides()
	entry, exists := r.Store.Get(c.Service)
	if !exists || entry.Invalid != "" || r.unsteady.Get(c.Service) || !status.OnlyPodsDiffer(*before, *after) {
		r.queue(c.Service)
	}
	if before.Front != nil || after.Front != nil {
		r.frontChanged(before.Front, after.Front)
	}
}

// frontChanged queues the Services that wait for a place, and those of the entries
// that changed or went. The Service of a new entry is waiting, unless another front has its port.
func (r *reconciler) frontChanged(before, after *model.Front) {
	if before == nil || after == nil {
		r.queueAll()
		return
	}
	r.queue(r.waiting.Keys()...)
	sameForAll := before.LoadBalancer == after.LoadBalancer && slices.Equal(before.Hosts, after.Hosts) && before.Declared() == after.Declared() &&
		before.Placeholder == after.Placeholder && slices.Equal(before.Pinned, after.Pinned)
	changed := map[model.Port]bool{}
	for port, old := range before.Ports {
		if now, kept := after.Ports[port]; !sameForAll || !kept || now != old {
			changed[port] = true
		}
	}
	others := slices.DeleteFunc(r.network.WithFronts(r.Store).Fronts, func(f *model.Front) bool { return f.Service == after.Service })
	for port := range after.Ports {
		if _, had := before.Ports[port]; !had && model.FrontOf(others, port) != nil {
			changed[port] = true
		}
	}
	if len(changed) > 0 {
		r.queue(r.Store.Names(func(e store.Entry) bool {
			return slices.ContainsFunc(e.Frontends, func(f model.Frontend) bool { return changed[f.Port] })
		})...)
	}
}

// replicaView is the replicas' reports at one moment.
type replicaView struct {
	byName       map[string]status.Replica
	all          []status.Replica
	noEnvoySince time.Time
	// These two concern even a Service that is Steady.
	noProxy, overloaded bool
}

func (r *reconciler) replicasChanged(replicas map[string]status.Replica) {
	before, view := r.replicas.Load(), &replicaView{byName: replicas, all: slices.Collect(maps.Values(replicas))}
	view.overloaded = slices.ContainsFunc(view.all, func(r status.Replica) bool { return r.Overloaded })
	if !slices.ContainsFunc(view.all, status.Replica.Connected) {
		if view.noEnvoySince = time.Now(); before != nil && !before.noEnvoySince.IsZero() {
			view.noEnvoySince = before.noEnvoySince
		}
		view.noProxy = time.Since(view.noEnvoySince) >= status.NoProxyAfter
	}
	r.replicas.Store(view)
	if before == nil || before.noProxy != view.noProxy || before.overloaded != view.overloaded {
		r.queueAll()
		return
	}
	// A Service that a departed replica has reported on is not Steady.
	if !maps.EqualFunc(before.byName, replicas, sameState) {
		r.queue(r.unsteady.Keys()...)
	}
	for name, now := range replicas {
		old := before.byName[name]
		if old.RespondedTo != now.RespondedTo {
			r.queue(r.waiting.Keys()...)
		}
		for _, key := range slices.Concat(
			changedKeys(old.Rejected, now.Rejected, model.Rejection.Equal),
			changedKeys(old.Passing, now.Passing, slices.Equal),
			changedKeys(old.PassingCount, now.PassingCount, func(a, b int) bool { return a == b }),
			changedKeys(old.Failures, now.Failures, model.SameFailures),
		) {
			if service, ok := model.ParseName(key); ok {
				r.queue(service)
			} else {
				r.queueAll() // It names a shared listener.
			}
		}
	}
}

// sameState compares what a replica says of all Services alike.
func sameState(a, b status.Replica) bool {
	return a.Node == b.Node && a.State == b.State && a.Stopping == b.Stopping && a.Partial == b.Partial &&
		a.Alive == b.Alive && a.Connected() == b.Connected() && a.Counting == b.Counting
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

// queue does nothing until the replicas and the Nodes are listed, which queues all Services.
func (r *reconciler) queue(names ...model.Name) {
	if r.replicas.Load() == nil || r.network.OnNodes && r.nodes.Load() == nil {
		return
	}
	for _, name := range names {
		r.Queue.Add(name)
	}
}

func (r *reconciler) queueAll() { r.queue(r.Store.Names(func(store.Entry) bool { return true })...) }
