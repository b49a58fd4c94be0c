package xds

import (
	"slices"
	"time"
)

// wildcard is the name that subscribes to every resource of a type.
const wildcard = "*"

// watch is one stream's subscription to one kind of resource, with what is still
// unsent or unacknowledged. It does not list what the client holds: any name that
// appears nowhere here is in sync with the snapshot.
type watch struct {
	kind      kind
	hold      *listenerHold // the server's
	fullState bool          // every response lists every resource, and so removes the others

	active    bool // the client has asked for this kind
	responded bool // and has had its first response
	all       bool
	names     map[string]bool
	nameBytes int

	// dirty holds the names to send next, with the version that the client was
	// last sent, if known.
	dirty          map[string]*entry
	dirtySince     updateRef
	resend         []batch // to send once more, each in a response of its own
	inFlight       []sentResponse
	inFlightWeight int // the sum of their weights: see backlog

	deferred deferral
	settling []settling       // by time
	paced    map[string]*pace // the Assembled resources that have been sent

	rejected map[string]string // Envoy's error message, by name
	retryAt  time.Time         // zero unless a retry is waiting for its time
	backoff  time.Duration
	splits   int // since the last retry: see maxSplits
}

// batch is some names that go out together.
type batch struct {
	names []string
	since updateRef
}

// sentResponse is a batch that awaits its ACK or NACK.
type sentResponse struct {
	batch
	nonce string
}

// weight is the memory that r takes, in names. The struct itself counts as two.
func (r sentResponse) weight() int { return len(r.names) + 2 }

func (w *watch) wants(name string) bool {
	return (w.all || w.names[name]) && !w.hold.hides(w.kind, name)
}

// markDirty records that the client needs the current state of a name.
func (w *watch) markDirty(name string, held *entry, since updateRef) {
	if w.dirty == nil {
		w.dirty = map[string]*entry{}
	}
	if _, ok := w.dirty[name]; !ok {
		w.dirty[name] = held
	}
	w.dirtySince = olderUpdate(w.dirtySince, since)
}

// hasUnsent reports whether there is a response to send.
func (w *watch) hasUnsent() bool {
	return w.active && !w.hold.stops(w.kind) && (!w.responded || len(w.dirty) > 0 || len(w.resend) > 0)
}

// hasUnanswered reports whether the client has yet to ACK or NACK something that it was sent.
func (w *watch) hasUnanswered() bool { return len(w.inFlight)+len(w.resend) > 0 }

func merge(batches []batch) batch {
	var all batch
	for _, b := range batches {
		all.names, all.since = append(all.names, b.names...), olderUpdate(all.since, b.since)
	}
	slices.Sort(all.names)
	all.names = slices.Compact(all.names)
	return all
}

func (w *watch) addInFlight(r sentResponse) {
	w.inFlight = append(w.inFlight, r)
	w.inFlightWeight += r.weight()
}

// takeInFlight removes the response with this nonce, and the earlier ones, which the
// client has skipped without an ACK or NACK.
func (w *watch) takeInFlight(nonce string) (matched batch, skipped []batch, ok bool) {
	i := slices.IndexFunc(w.inFlight, func(r sentResponse) bool { return r.nonce == nonce })
	if i < 0 {
		return batch{}, nil, false
	}
	for _, r := range w.inFlight[:i] {
		skipped = append(skipped, r.batch)
		w.inFlightWeight -= r.weight()
	}
	matched = w.inFlight[i].batch
	w.inFlightWeight -= w.inFlight[i].weight()
	clear(w.inFlight[:i+1])
	if w.inFlight = w.inFlight[i+1:]; len(w.inFlight) == 0 {
		w.inFlight = nil // let go of an array that a burst has grown
	}
	return matched, skipped, true
}

// oldestUnacked returns the oldest update that the client has yet to ACK or NACK.
func (w *watch) oldestUnacked() updateRef {
	m := olderUpdate(olderUpdate(w.dirtySince, w.deferred.since), w.oldestHeldBack())
	for _, b := range w.resend {
		m = olderUpdate(m, b.since)
	}
	for _, r := range w.inFlight {
		m = olderUpdate(m, r.since)
	}
	return m
}

// backlog measures, in names, the memory that a slow client ties up.
func (w *watch) backlog() int {
	n := len(w.dirty) + len(w.deferred.names) + w.inFlightWeight + len(w.rejected)
	for _, b := range w.resend {
		n += len(b.names)
	}
	return n
}
