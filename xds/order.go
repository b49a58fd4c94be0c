package xds

import "time"

// Each of Envoy's UDP listeners keeps some memory, on every worker, for every cluster
// that becomes ready after it. A thousand listeners that open just before their own
// clusters have warmed take 800 MiB. So a new UDP listener waits until Envoy has
// answered for the clusters that came with it, which Envoy does once they are warm.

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
		known := held != nil && !w.deferred[name] || rejected
		if known || e == nil || !e.udp || freed[e.port] || !st.awaitsClustersOf(e.created.sequence) {
			delete(w.deferred, name)
			continue
		}
		if w.deferred == nil {
			w.deferred, w.deferredAt = map[string]bool{}, time.Now()
		}
		w.deferred[name] = true
		w.deferredSince = olderUpdate(w.deferredSince, w.dirtySince)
		w.deferredUntil = max(w.deferredUntil, e.created.sequence)
		delete(w.dirty, name)
	}
	if len(w.dirty) == 0 {
		w.dirty, w.dirtySince = nil, updateRef{}
	}
	if len(w.deferred) == 0 {
		w.deferred, w.deferredSince, w.deferredUntil = nil, updateRef{}, 0
	}
}

// releaseUDPListeners queues the deferred listeners if their clusters are warm, or if
// they have waited too long: Envoy answers for no cluster while any other one warms.
func (st *stream) releaseUDPListeners(now time.Time) {
	w := st.watches[listeners]
	if w.deferred == nil || now.Before(st.deferralEnd(w)) && st.awaitsClustersOf(w.deferredUntil) {
		return
	}
	for name := range w.deferred {
		// As if the client had it, so that it is not deferred again.
		w.markDirty(name, st.server.snapshot.entries[listeners][name], w.deferredSince)
	}
	w.deferred, w.deferredSince, w.deferredUntil = nil, updateRef{}, 0
}

func (st *stream) deferralEnd(w *watch) time.Time { return w.deferredAt.Add(st.server.limits.udpWait) }

// awaitsClustersOf reports whether the client has yet to answer for a cluster of that
// update or an earlier one.
func (st *stream) awaitsClustersOf(sequence uint64) bool {
	oldest := st.watches[clusters].oldestUnacked().sequence
	return oldest != 0 && oldest <= sequence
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
