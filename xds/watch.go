package xds

import (
	"slices"
	"time"
)

// wildcard is the name that subscribes to every resource of a type.
const wildcard = "*"

// watch is one stream's interest in one kind of resource, and what the stream
// still owes or awaits of that kind. It does not list what the client holds:
// any name that appears nowhere here is in step with the snapshot.
type watch struct {
	kind  kind
	whole bool // every response lists every resource, and so removes the others

	active    bool // the client has asked for this kind
	greeted   bool // and has had its first response
	all       bool
	names     map[string]struct{}
	nameBytes int

	// dirty holds the names to send next, with the version that the client was
	// last sent, if known.
	dirty     map[string]*entry
	since     mark    // of dirty
	again     []batch // to send once more, each in a response of its own
	flights   []flight
	flying    int  // what flights weigh: see backlog
	unsettled bool // counted in Server.unsettled

	refused map[string]string // Envoy's words, by name
	retryAt time.Time         // zero unless a retry is waiting for its time
	backoff time.Duration
	splits  int // since the last retry: see maxSplits
}

// batch is some names that go out together.
type batch struct {
	names []string
	since mark
}

// flight is a batch that was sent and is not answered yet.
type flight struct {
	batch
	nonce string
}

// weight is in names, of which a flight's own memory is worth about two.
func (f flight) weight() int { return len(f.names) + 2 }

func (w *watch) wants(name string) bool {
	_, named := w.names[name]
	return w.all || named
}

// owe notes that the client needs the current state of a name.
func (w *watch) owe(name string, held *entry, since mark) {
	if w.dirty == nil {
		w.dirty = map[string]*entry{}
	}
	if _, ok := w.dirty[name]; !ok {
		w.dirty[name] = held
	}
	w.since = earlier(w.since, since)
}

// owes reports whether there is a response to send.
func (w *watch) owes() bool {
	return w.active && (!w.greeted || len(w.dirty) > 0 || len(w.again) > 0)
}

func merge(batches []batch) batch {
	var all batch
	for _, b := range batches {
		all.names, all.since = append(all.names, b.names...), earlier(all.since, b.since)
	}
	slices.Sort(all.names)
	all.names = slices.Compact(all.names)
	return all
}

func (w *watch) launch(f flight) {
	w.flights = append(w.flights, f)
	w.flying += f.weight()
}

// land ends the flight with this nonce, and the earlier ones, whose answers
// the client has skipped.
func (w *watch) land(nonce string) (answered batch, skipped []batch, ok bool) {
	i := slices.IndexFunc(w.flights, func(f flight) bool { return f.nonce == nonce })
	if i < 0 {
		return batch{}, nil, false
	}
	for _, f := range w.flights[:i] {
		skipped = append(skipped, f.batch)
		w.flying -= f.weight()
	}
	answered = w.flights[i].batch
	w.flying -= w.flights[i].weight()
	clear(w.flights[:i+1])
	if w.flights = w.flights[i+1:]; len(w.flights) == 0 {
		w.flights = nil // let go of an array that a burst has grown
	}
	return answered, skipped, true
}

// unanswered returns the earliest update that the client has yet to answer.
func (w *watch) unanswered() mark {
	m := w.since
	for _, b := range w.again {
		m = earlier(m, b.since)
	}
	for _, f := range w.flights {
		m = earlier(m, f.since)
	}
	return m
}

// backlog measures, in names, the memory that a slow client ties up.
func (w *watch) backlog() int {
	n := len(w.dirty) + w.flying + len(w.refused)
	for _, b := range w.again {
		n += len(b.names)
	}
	return n
}
