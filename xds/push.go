package xds

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// maxHold is how long changes wait for the answer to an earlier push. It is
// short because Envoy withholds every cluster ACK while any cluster warms.
const maxHold = 100 * time.Millisecond

func (st *stream) owes() bool {
	for k := range kinds {
		if st.watches[k].owes() {
			return true
		}
	}
	return false
}

// awaiting reports whether some response is unanswered.
func (st *stream) awaiting() bool {
	for k := range kinds {
		if len(st.watches[k].flights) > 0 {
			return true
		}
	}
	return false
}

// opening reports whether a reconnecting client has more to ask: see resume.
func (st *stream) opening() bool { return st.resuming && !st.watches[listeners].active }

// due returns the responses to send now, and when to look again (zero: when
// something happens).
func (st *stream) due(now time.Time) (responses []response, next time.Time) {
	st.lock()
	if st.client == nil {
		st.unlock()
		return nil, next
	}
	for k := range kinds {
		next = sooner(next, st.retry(&st.watches[k], now))
	}
	unheard := false
	switch held := st.pushedAt.Add(maxHold); {
	case !st.owes():
	case (st.opening() || (st.awaiting() && !st.urgent)) && now.Before(held):
		next = sooner(next, held)
	default:
		responses = st.push()
		st.pushedAt, st.urgent, st.resuming = now, false, false
		unheard = !st.awaiting()
	}
	st.unlock()
	if unheard { // the push had nothing to say, so no answer will announce it
		st.server.announce()
	}
	return responses, next
}

func sooner(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// push turns everything that is owed into responses, in an order that never
// leaves a listener or route without its cluster.
func (st *stream) push() []response {
	type removal struct {
		w *watch
		batch
	}
	var (
		responses []response
		last      []removal
	)
	inUse := st.watches[listeners].owes() || st.watches[routes].owes()
	for k := range kinds {
		w := &st.watches[k]
		if !w.owes() {
			continue
		}
		held := w.dirty
		for _, b := range st.take(w) {
			present, absent := st.resolve(w, b.names)
			var kept []*entry
			if len(absent) > 0 && k < listeners && inUse {
				last = append(last, removal{w, batch{absent, b.since}})
				for _, name := range absent {
					if e := held[name]; e != nil && w.whole {
						kept = append(kept, e)
					}
				}
				absent = nil
			}
			if len(present)+len(absent) > 0 || !w.greeted {
				responses = append(responses, st.respond(w, present, absent, kept, b.since))
			}
		}
	}
	for _, r := range last {
		responses = append(responses, st.respond(r.w, nil, r.names, nil, r.since))
	}
	return responses
}

// take empties a watch of what it owes, as a batch for each response.
func (st *stream) take(w *watch) []batch {
	batches := w.again
	if len(w.dirty) > 0 || len(batches) == 0 {
		batches = append(batches, st.divide(w, batch{slices.Sorted(maps.Keys(w.dirty)), w.since})...)
	}
	// A map never shrinks, and the first response of a stream may fill it.
	w.dirty, w.since, w.again = nil, mark{}, nil
	if w.whole && len(batches) > 1 {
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
		case st.delta || w.whole:
			absent = append(absent, name)
		default: // state of the world has no way to remove endpoints or routes
			st.withdraw(w, name)
		}
	}
	return present, absent
}

// respond makes one response, and awaits its answer. kept is for a whole
// watch: resources that are gone but that the client must not drop yet.
func (st *stream) respond(w *watch, present []*entry, absent []string, kept []*entry, since mark) response {
	snapshot := st.server.snapshot
	st.nonce++
	r := response{kind: w.kind, nonce: strconv.FormatUint(st.nonce, 36), entries: present}
	if st.delta {
		r.version, r.removed = snapshot.version, absent
	} else {
		r.version = snapshot.versions[w.kind]
	}
	if w.whole {
		r.entries = append(st.withTheRest(w, present), kept...)
	}

	// Removals lead, so that they still free their ports first if the batch is split.
	names := append(make([]string, 0, len(absent)+len(present)), absent...)
	for _, e := range present {
		names = append(names, e.name)
		// A cluster that changed warms until its endpoints come, and Envoy does
		// not ask for them again. A changed listener keeps its routes by itself.
		if eds := &st.watches[endpoints]; e.endpoints != "" && st.ads && (!eds.active || eds.wants(e.endpoints)) {
			eds.owe(e.endpoints, nil, mark{})
		}
	}
	if len(names) > 0 || w.whole {
		w.launch(flight{batch{names, since}, r.nonce})
	}
	w.greeted = true
	return r
}

// withTheRest follows some entries with all the others that the client wants.
// Envoy lists its refusals in this order, so what is new is named even when
// older refusals would fill the message.
func (st *stream) withTheRest(w *watch, first []*entry) []*entry {
	entries := st.server.snapshot.entries[w.kind]
	listed := make(map[*entry]bool, len(first))
	for _, e := range first {
		listed[e] = true
	}
	all := append(make([]*entry, 0, len(entries)), first...)
	for name, e := range entries {
		if !listed[e] && w.wants(name) {
			all = append(all, e)
		}
	}
	slices.SortFunc(all[len(first):], func(a, b *entry) int { return strings.Compare(a.name, b.name) })
	return all
}
