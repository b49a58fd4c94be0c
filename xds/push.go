package xds

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// maxPushDelay is how long changes wait for the ACK or NACK of an earlier push. It
// is short because Envoy withholds every cluster ACK while any cluster warms.
const maxPushDelay = 100 * time.Millisecond

func (st *stream) hasUnsent() bool { return slices.ContainsFunc(st.watches[:], (*watch).hasUnsent) }

// hasInFlight reports whether some response awaits its ACK or NACK.
func (st *stream) hasInFlight() bool {
	return slices.ContainsFunc(st.watches[:], func(w *watch) bool { return len(w.inFlight) > 0 })
}

// expectsListenerRequest reports whether a reconnecting client has yet to ask for
// listeners: see resume.
func (st *stream) expectsListenerRequest() bool { return st.resuming && !st.watches[listeners].active }

// dueResponses returns the responses to send now, and when to call it again. With a
// zero time, the sender waits to be woken.
func (st *stream) dueResponses(now time.Time) (responses []response, next time.Time) {
	st.server.mu.Lock()
	defer st.server.mu.Unlock()
	if st.client == nil {
		return nil, next
	}
	for _, w := range st.watches {
		next = earlierTime(earlierTime(next, st.retry(w, now)), w.releasePaced(now))
	}
	st.releaseRemovals()
	responses, settleAt := st.settle(st.watches[endpoints], now)
	next = earlierTime(next, settleAt)
	st.releaseUDPListeners(now)
	switch deadline := st.pushedAt.Add(maxPushDelay); {
	case !st.hasUnsent():
	case (st.expectsListenerRequest() || (st.hasInFlight() && !st.urgent)) && now.Before(deadline):
		next = earlierTime(next, deadline)
	default:
		responses = append(responses, st.push()...)
		st.pushedAt, st.urgent, st.resuming = now, false, false
		if !st.hasInFlight() {
			go st.server.notifyObservers() // nothing was sent, so no ACK will come to tell them
		}
	}
	return responses, earlierTime(next, st.watches[listeners].deferred.deadline)
}

func earlierTime(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// push turns everything that is unsent into responses, in an order that never leaves
// a listener or route without its cluster.
func (st *stream) push() []response {
	type removal struct {
		w *watch
		batch
	}
	var (
		responses []response
		postponed []removal
	)
	inUse := st.watches[listeners].hasUnsent() || st.watches[routes].hasUnsent()
	for _, w := range st.watches {
		if st.deferUDPListeners(w); !w.hasUnsent() {
			continue
		}
		held := w.dirty
		for _, b := range st.takeBatches(w) {
			present, absent := st.resolve(w, b.names)
			var kept []*entry
			if len(absent) > 0 && w.kind < listeners && inUse {
				postponed = append(postponed, removal{w, batch{absent, b.since}})
				for _, name := range absent {
					if e := held[name]; e != nil && w.fullState {
						kept = append(kept, e)
					}
				}
				absent = nil
			}
			if len(present)+len(absent) > 0 || !w.responded {
				responses = append(responses, st.respond(w, present, absent, kept, b.since))
			}
		}
	}
	for _, r := range postponed {
		responses = append(responses, st.respond(r.w, nil, r.names, nil, r.since))
	}
	return responses
}

// takeBatches removes the unsent names from a watch, as a batch for each response.
func (st *stream) takeBatches(w *watch) []batch {
	batches := w.resend
	if len(w.dirty) > 0 || len(batches) == 0 {
		batches = append(batches, st.splitListeners(w, batch{slices.Sorted(maps.Keys(w.dirty)), w.dirtySince})...)
	}
	// A map never shrinks, and the first response of a stream may fill it.
	w.dirty, w.dirtySince, w.resend = nil, updateRef{}, nil
	if w.fullState && len(batches) > 1 {
		return []batch{merge(batches)}
	}
	return batches
}

// resolve looks names up, and leaves out those with nothing to tell the client.
func (st *stream) resolve(w *watch, names []string) (present []*entry, absent []string) {
	entries := st.server.snapshot.entries[w.kind]
	for _, name := range names {
		switch e := entries[name]; {
		case !w.wants(name):
		case e != nil:
			present = append(present, e)
		case st.holdsRemovalOf(id{w.kind, name}):
		case st.delta || w.fullState:
			absent = append(absent, name)
		default: // state of the world has no way to remove endpoints or routes
			st.clearRejection(w, name)
		}
	}
	return present, absent
}

// respond makes one response, and records it as in flight. kept is for a full-state
// watch: resources that are gone but that the client must not drop yet.
func (st *stream) respond(w *watch, present []*entry, absent []string, kept []*entry, since updateRef) response {
	r := st.newResponse(w, present)
	if st.delta {
		r.removed = absent
	}
	w.stopSettling(present)
	w.startPacing(present)
	if w.fullState {
		r.entries = append(st.withOtherEntries(w, present), st.withHeldRemovals(w, kept)...)
	}

	// Removals come first, so that they free their ports in time even if the batch is split.
	names := append(make([]string, 0, len(absent)+len(present)), absent...)
	for _, e := range present {
		names = append(names, e.name)
		// A cluster that changed warms until its endpoints come, and Envoy does
		// not ask for them again. A changed listener keeps its routes by itself.
		if eds := st.watches[endpoints]; e.endpoints != "" && st.ads && (!eds.active || eds.wants(e.endpoints)) {
			eds.markDirty(e.endpoints, nil, updateRef{})
		}
	}
	if len(names) > 0 || w.fullState {
		w.addInFlight(sentResponse{batch{names, since}, r.nonce})
	}
	w.responded = true
	return r
}

func (st *stream) newResponse(w *watch, entries []*entry) response {
	st.nonce++
	r := response{kind: w.kind, nonce: strconv.FormatUint(st.nonce, 36), version: st.server.snapshot.versions[w.kind], entries: entries}
	if st.delta {
		r.version = st.server.snapshot.version
	}
	return r
}

// withOtherEntries returns first, followed by all other entries that the client
// wants. A NACK lists resources in this order, so it names the new ones even when
// older rejections would fill the message.
func (st *stream) withOtherEntries(w *watch, first []*entry) []*entry {
	entries := st.server.snapshot.entries[w.kind]
	listed := make(map[*entry]bool, len(first))
	for _, e := range first {
		listed[e] = true
	}
	all := append(make([]*entry, 0, len(entries)), first...)
	for name, e := range entries {
		if !listed[e] && w.wants(name) && !w.deferred.names[name] {
			all = append(all, w.asSent(e))
		}
	}
	slices.SortFunc(all[len(first):], func(a, b *entry) int { return strings.Compare(a.name, b.name) })
	return all
}
