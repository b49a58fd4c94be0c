package xds

import (
	"slices"
	"time"
)

// Envoy rebuilds a resource whole, on the thread that also applies every other change,
// and keeps a replaced listener for its drain time. So a stream has one version of an
// Assembled resource in flight at most. After the answer it rests, for a multiple of
// the time that the answer took, and then sends only the latest version. Other
// changes do not wait for that, except for the removals that must follow it.
const (
	restFactor = 4
	// maxRest keeps Envoy.Sequence from falling far behind, and ends the rest after an
	// answer that was late for another reason.
	maxRest = time.Second
)

// pace is the state of one Assembled resource on one stream.
type pace struct {
	sent      *entry
	sentAt    time.Time
	restUntil time.Time // zero until the client has answered
	// waiting is the oldest update with a version that is held back, if there is one.
	waiting updateRef
}

// heldRemoval is of a cluster, endpoints or a secret, which the version that the client
// still runs may use.
type heldRemoval struct {
	change
	update updateRef
}

// holdBack reports whether a change must wait, and records it if so.
func (st *stream) holdBack(c change, update updateRef) bool {
	if c.kind < listeners && c.after == nil && st.oldestHeldBack().sequence != 0 {
		st.heldRemovals = append(st.heldRemovals, heldRemoval{c, update})
		return true
	}
	w := st.watches[c.kind]
	p := w.paced[c.name]
	if p == nil {
		return false
	}
	if c.after == nil || !c.after.assembled() {
		w.markDirty(c.name, p.sent, p.waiting)
		delete(w.paced, c.name)
		return false
	}
	p.waiting = olderUpdate(p.waiting, update)
	return true
}

// startPacing records the Assembled resources among those that are sent.
func (w *watch) startPacing(sent []*entry) {
	for _, e := range sent {
		if !e.assembled() {
			continue
		}
		if w.paced == nil {
			w.paced = map[string]*pace{}
		}
		next := &pace{sent: e, sentAt: time.Now()}
		if p := w.paced[e.name]; p != nil {
			next.waiting = p.waiting // A retry is part of no update, so its ACK does not cover this one.
		}
		w.paced[e.name] = next
	}
}

// startResting records that the client has answered for some names.
func (w *watch) startResting(answered ...batch) {
	for name, p := range w.paced {
		if slices.ContainsFunc(answered, func(b batch) bool { return slices.Contains(b.names, name) }) {
			p.restUntil = time.Now().Add(min(restFactor*time.Since(p.sentAt), maxRest))
		}
	}
}

// releasePaced queues the versions whose wait is over, and returns when the next one is.
func (w *watch) releasePaced(now time.Time) (next time.Time) {
	for name, p := range w.paced {
		switch {
		case p.waiting.sequence == 0 || p.restUntil.IsZero():
		case now.Before(p.restUntil):
			next = earlierTime(next, p.restUntil)
		default:
			w.markDirty(name, p.sent, p.waiting)
			delete(w.paced, name)
		}
	}
	return next
}

// releaseRemovals queues the removals that no version waits ahead of.
func (st *stream) releaseRemovals() {
	oldest := st.oldestHeldBack().sequence
	st.heldRemovals = slices.DeleteFunc(st.heldRemovals, func(r heldRemoval) bool {
		due := oldest == 0 || r.update.sequence < oldest
		if due {
			st.watches[r.kind].markDirty(r.name, r.before, r.update)
		}
		return due
	})
}

func (st *stream) holdsRemovalOf(i id) bool {
	return slices.ContainsFunc(st.heldRemovals, func(r heldRemoval) bool { return r.id == i })
}

// withHeldRemovals adds to the removed resources that a full-state response must still list.
func (st *stream) withHeldRemovals(w *watch, kept []*entry) []*entry {
	listed := map[string]bool{}
	for _, e := range kept {
		listed[e.name] = true
	}
	for _, r := range st.heldRemovals {
		if r.kind == w.kind && !listed[r.name] && st.server.snapshot.entries[r.kind][r.name] == nil {
			kept, listed[r.name] = append(kept, r.before), true
		}
	}
	return kept
}

func (st *stream) oldestHeldBack() updateRef {
	return olderUpdate(st.watches[listeners].oldestHeldBack(), st.watches[routes].oldestHeldBack())
}

// oldestHeldBack returns the oldest update with a version that waits.
func (w *watch) oldestHeldBack() (oldest updateRef) {
	for _, p := range w.paced {
		oldest = olderUpdate(oldest, p.waiting)
	}
	return oldest
}

// asSent returns the version of a resource for a response that must list it though it is not due.
func (w *watch) asSent(latest *entry) *entry {
	if p := w.paced[latest.name]; p != nil {
		return p.sent
	}
	return latest
}
