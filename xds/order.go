package xds

import "time"

// Each of Envoy's UDP listeners keeps some memory, on every worker, for every cluster
// that becomes ready after it. A thousand listeners that open just before their own
// clusters have warmed take 800 MiB. So a new UDP listener waits until Envoy has
// answered for the clusters that came with it, which Envoy does once they are warm.

// udpWait is the longest that a UDP listener is deferred.
const udpWait = 30 * time.Second

// deferral is the new UDP listeners that wait on one stream. The zero value has none.
type deferral struct {
	names    map[string]bool
	since    updateRef // the oldest update that brought one
	latest   uint64    // they wait for the clusters of the updates up to this one
	deadline time.Time
}

// deferUDPListeners moves the listeners that must wait from the dirty ones to the
// deferred ones. A listener that Envoy has already, or that replaces another on its
// port, does not wait.
func (st *stream) deferUDPListeners(w *watch) {
	if w.kind != listeners || !st.ads || !w.responded {
		return
	}
	entries, freed := st.server.snapshot.entries[listeners], st.freedPorts(w)
	for name, held := range w.dirty {
		e := entries[name]
		_, rejected := w.rejected[name] // an earlier version may be running
		known := held != nil && !w.deferred.names[name] || rejected
		if known || e == nil || !e.udp || freed[e.port] || !st.awaitsClustersOf(e.created.sequence) {
			delete(w.deferred.names, name)
			continue
		}
		if w.deferred.names == nil {
			w.deferred = deferral{names: map[string]bool{}, deadline: time.Now().Add(udpWait)}
		}
		w.deferred.names[name] = true
		w.deferred.since = olderUpdate(w.deferred.since, w.dirtySince)
		w.deferred.latest = max(w.deferred.latest, e.created.sequence)
		delete(w.dirty, name)
	}
	if len(w.dirty) == 0 {
		w.dirty, w.dirtySince = nil, updateRef{}
	}
	if len(w.deferred.names) == 0 {
		w.deferred = deferral{}
	}
}

// releaseUDPListeners queues the deferred listeners if their clusters are warm, or if
// they have waited too long: Envoy answers for no cluster while any other one warms.
func (st *stream) releaseUDPListeners(now time.Time) {
	w := st.watches[listeners]
	if now.Before(w.deferred.deadline) && st.awaitsClustersOf(w.deferred.latest) {
		return
	}
	for name := range w.deferred.names {
		// As if the client had it, so that it is not deferred again.
		w.markDirty(name, st.server.snapshot.entries[listeners][name], w.deferred.since)
	}
	w.deferred = deferral{}
}

// awaitsClustersOf reports whether the client has yet to answer for a cluster of that
// update or an earlier one.
func (st *stream) awaitsClustersOf(sequence uint64) bool {
	oldest := st.watches[clusters].oldestUnacked().sequence
	return oldest != 0 && oldest <= sequence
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

// freedPorts returns the ports of the listeners that are about to be removed.
func (st *stream) freedPorts(w *watch) map[uint32]bool {
	freed := map[uint32]bool{}
	for name, held := range w.dirty {
		if held != nil && st.server.snapshot.entries[listeners][name] == nil {
			freed[held.port] = true
		}
	}
	return freed
}
