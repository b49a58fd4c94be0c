package xds

import (
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
)

func deltaRequest(r *discoveryv3.DeltaDiscoveryRequest) request {
	return request{
		node: r.Node, typeURL: r.TypeUrl, nonce: r.ResponseNonce, errorDetail: r.ErrorDetail,
		subscribe: func(st *stream, w *watch) error { return st.subscribeDelta(w, r) },
	}
}

// subscribeDelta applies the changes that a request makes to a subscription.
func (st *stream) subscribeDelta(w *watch, r *discoveryv3.DeltaDiscoveryRequest) error {
	var held map[string]string
	if !w.active {
		held = st.resume(w, r.InitialResourceVersions)
	}
	entries := st.server.snapshot.entries[w.kind]
	queueIfNotHeld := func(name string) {
		if version, ok := held[name]; !ok || entries[name] == nil || !entries[name].heldAs(version) {
			st.queueRequested(w, name)
		} else if entries[name].version() == version {
			st.startSettling(w, name)
		}
	}

	for _, name := range r.ResourceNamesUnsubscribe {
		w.unsubscribeFrom(name)
		w.all = w.all && name != wildcard
	}
	all := !w.active && w.kind.wildcardByDefault() && len(r.ResourceNamesSubscribe) == 0
	for _, name := range r.ResourceNamesSubscribe {
		if name == wildcard {
			all = true
			continue
		}
		if err := st.subscribeTo(w, name); err != nil {
			return err
		}
		queueIfNotHeld(name)
	}
	if all && !w.all {
		w.all = true
		for name := range entries {
			queueIfNotHeld(name)
		}
	}
	if len(r.ResourceNamesUnsubscribe) > 0 {
		st.clearUnsubscribedRejections(w)
	}
	return nil
}

// resume reads the versions that a client lists as it connects. It queues the
// removal of those that are gone, and returns the versions that need not be sent
// again.
func (st *stream) resume(w *watch, held map[string]string) map[string]string {
	snapshot := st.server.snapshot
	for name := range held {
		if snapshot.entries[w.kind][name] != nil {
			continue
		}
		w.markDirty(name, nil, firstUpdate)
		// The request for listeners comes next, and they must be removed first.
		if w.kind == clusters && st.ads && !st.resuming {
			st.resuming, st.pushedAt = true, time.Now()
		}
	}

	// The valid part of a NACKed response is sent again at once (see handleNACK). If a
	// stream broke just then, the list may lack a listener that is running.
	if st.server.unacked[w.kind].Load() > 0 {
		for _, i := range snapshot.tombstones {
			if i.kind == w.kind {
				w.markDirty(i.name, nil, firstUpdate)
			}
		}
	}

	// Envoy asks for clusters first, unless one is warming. Then it needs
	// endpoints, even of the version that it lists.
	if w.kind == endpoints && !st.watches[clusters].active {
		return nil
	}
	return held
}

// splitListeners gives each listener a response of its own. Envoy applies the valid
// part of a response that it NACKs, but records none of it, and does not list it on
// a reconnect. If such a listener were deleted meanwhile, its port would stay open
// for good. A listener that is sent alone is either recorded or not running.
//
// There are two exceptions. The first response is complete, because a starting Envoy
// waits only for that before it reports ready. And a listener that takes over a port
// is sent with the removal that frees the port.
func (st *stream) splitListeners(w *watch, b batch) []batch {
	if !st.delta || w.kind != listeners || !w.responded || len(b.names) < 2 {
		return []batch{b}
	}
	entries, freed := st.server.snapshot.entries[listeners], st.freedPorts(w)
	batches := []batch{{since: b.since}}
	for i, name := range b.names {
		if e := entries[name]; e == nil || freed[e.port] {
			batches[0].names = append(batches[0].names, name)
		} else {
			batches = append(batches, batch{b.names[i : i+1], b.since})
		}
	}
	return batches
}
