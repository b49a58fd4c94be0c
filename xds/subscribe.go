package xds

import (
	"slices"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
)

// subscribe applies what a request says about the names that the client wants.
func (st *stream) subscribe(w *watch, r request) error {
	if st.delta {
		return st.subscribeDelta(w, r.(*discoveryv3.DeltaDiscoveryRequest))
	}
	return st.subscribeSotW(w, r.(*discoveryv3.DiscoveryRequest).ResourceNames)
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
	if st.server.mayHaveUnrecorded(w.kind) {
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

// mayHaveUnrecorded reports whether some delta stream has a response that is in flight
// or waits to be sent again, or ended in that state.
func (s *Server) mayHaveUnrecorded(k kind) bool {
	for st := range s.streams {
		if st.delta && st.watches[k].hasUnanswered() {
			return true
		}
	}
	return s.endedUnanswered[k]
}

// subscribeSotW replaces a subscription: every request lists all of it.
//
// The version in a request is ignored. After a NACK it does not describe what Envoy
// runs, so a new stream is always sent everything; Envoy leaves alone each resource
// whose bytes it already has.
func (st *stream) subscribeSotW(w *watch, names []string) error {
	if !w.active && w.fullState {
		w.dirtySince = firstUpdate // the first response may remove anything
	}
	// No names mean all of them, until the client has named some.
	all := slices.Contains(names, wildcard) || (len(names) == 0 && w.kind.wildcardByDefault() && w.names == nil)
	if all && !w.all {
		for name := range st.server.snapshot.entries[w.kind] {
			st.queueRequested(w, name)
		}
	}
	isNew := func(name string) bool { return !w.names[name] }
	if all == w.all && len(names) == len(w.names) && !slices.ContainsFunc(names, isNew) {
		return nil
	}

	before := w.names
	w.all, w.nameBytes = all, 0
	if before != nil {
		w.names = map[string]bool{}
	}
	for _, name := range names {
		if err := st.subscribeTo(w, name); err != nil {
			return err
		}
		if !before[name] && !all {
			st.queueRequested(w, name)
		}
	}
	st.clearUnsubscribedRejections(w)
	return nil
}

// subscribeTo adds a name to those that the client wants.
func (st *stream) subscribeTo(w *watch, name string) error {
	if w.names[name] {
		return nil
	}
	if w.nameBytes += len(name) + nameOverhead; w.nameBytes > st.server.limits.subscribed {
		return errTooManyNames
	}
	if w.names == nil {
		w.names = map[string]bool{}
	}
	w.names[name] = true
	return nil
}

func (w *watch) unsubscribeFrom(name string) {
	if w.names[name] {
		delete(w.names, name)
		w.nameBytes -= len(name) + nameOverhead
	}
}

// queueRequested queues a name that the client has just asked for, and is waiting
// for.
func (st *stream) queueRequested(w *watch, name string) {
	var since updateRef
	if e := st.server.snapshot.entries[w.kind][name]; e != nil {
		name, since = e.name, updateRef{sequence: e.created.sequence, previousVersion: e.created.previousVersion}
	}
	w.markDirty(name, nil, since)
	st.urgent = true
}

// clearUnsubscribedRejections drops the rejections of names that the client no
// longer wants.
func (st *stream) clearUnsubscribedRejections(w *watch) {
	for name := range w.rejected {
		if !w.wants(name) {
			st.clearRejection(w, name)
		}
	}
}
