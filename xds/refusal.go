package xds

import (
	"maps"
	"slices"
	"strings"
	"time"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
)

const (
	// Envoy never tries a refused resource again by itself.
	minBackoff = 250 * time.Millisecond
	maxBackoff = 8 * time.Second

	// maxSplits bounds the search for the causes of refusals that name nothing,
	// between one retry and the next. One cause among a million takes twenty.
	maxSplits = 64

	// Envoy cuts its message at maxMessage bytes, then appends the suffix.
	maxMessage      = 4096
	truncatedSuffix = "...(truncated)"
)

// verdict is what Envoy's message says of the resources in a response.
type verdict struct {
	named    map[string]string // Envoy's words for each resource that it names
	complete bool              // the others were applied
}

// readVerdict reads a list of "NAME: words". Words may hold the separator too,
// so only a known name starts an item.
func readVerdict(k kind, message string, known func(name string) bool) verdict {
	list, ok := strings.CutPrefix(message, "Error adding/updating "+k.String()+"(s) ")
	if !ok {
		return verdict{}
	}
	list, cut := strings.CutSuffix(list, truncatedSuffix)
	separator := "\n"
	if k == clusters {
		separator = ", "
	}

	named, last := map[string]string{}, ""
	for piece := range strings.SplitSeq(strings.TrimSuffix(list, separator), separator) {
		if name, words, ok := strings.Cut(piece, ": "); ok && known(name) {
			last = strings.Clone(name)
			named[last] = strings.Clone(words)
		} else if last != "" {
			named[last] += separator + piece
		}
	}
	if cut && len(named) > 1 {
		delete(named, last) // it is asked about again, to get all of its words
	}
	return verdict{named: named, complete: !cut && len(named) > 0}
}

// clip holds any client to the length of Envoy's messages.
func clip(message string) string {
	if len(message) <= maxMessage+len(truncatedSuffix) {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage], "") + truncatedSuffix
}

// answer takes in an ACK or, with a refusal, a NACK.
func (st *stream) answer(w *watch, nonce string, refusal *statuspb.Status) {
	b, skipped, ok := w.land(nonce)
	if !ok {
		return // of an earlier stream, or repeated in a change of subscription
	}
	switch {
	case refusal != nil:
		st.server.metrics.nacks[w.kind].Inc()
		st.reject(w, b, clip(refusal.Message))
	case w.whole: // the answer covers every resource
		b, skipped = merge(append(skipped, b)), nil
		st.accept(w, slices.Collect(maps.Keys(w.refused)))
		fallthrough
	default:
		st.accept(w, b.names)
		st.server.metrics.acknowledged(b.since)
	}
	if len(skipped) > 0 {
		st.sendAgain(w, merge(skipped))
	}

	switch {
	case len(w.refused) == 0:
		w.retryAt, w.backoff = time.Time{}, 0
	case refusal != nil && w.retryAt.IsZero():
		w.backoff = min(max(2*w.backoff, minBackoff), maxBackoff)
		w.retryAt = time.Now().Add(w.backoff)
	}
}

// reject sorts a refused batch into what was refused, what was accepted, and
// what must be sent again to find out. The last stays unanswered meanwhile,
// and is always less than the batch, so this cannot loop.
func (st *stream) reject(w *watch, b batch, message string) {
	sent := make(map[string]bool, len(b.names))
	for _, name := range b.names {
		sent[name] = true
	}
	v := readVerdict(w.kind, message, func(name string) bool {
		_, refused := w.refused[name]
		return sent[name] || (w.whole && (refused || st.server.snapshot.entries[w.kind][name] != nil))
	})
	if len(v.named) == 0 {
		st.rejectAll(w, b, message)
		return
	}

	passed := v.complete // whether Envoy's list reaches past the batch
	for _, name := range slices.Sorted(maps.Keys(v.named)) {
		if _, already := w.refused[name]; !already && w.backoff > minBackoff {
			w.retryAt, w.backoff = time.Time{}, 0 // a new refusal is often a brief one
		}
		st.refuse(w, []string{name}, v.named[name])
		passed = passed || !sent[name]
	}
	isNamed := func(name string) bool { _, ok := v.named[name]; return ok }
	b.names = slices.DeleteFunc(b.names, isNamed)
	switch {
	case w.whole && passed:
		st.accept(w, b.names)
		if v.complete {
			st.accept(w, slices.DeleteFunc(slices.Collect(maps.Keys(w.refused)), isNamed))
		}
	case w.whole || v.complete:
		// Under delta the rest was applied, but Envoy has not recorded it, and
		// would not list it on a reconnect. Sent alone, it changes only the record.
		st.sendAgain(w, b)
	default:
		st.sendHalves(w, b)
	}
}

// rejectAll handles a refusal that names nothing: one invalid resource voids a
// whole response. Halving finds it and lets the others through, except where
// to leave a resource out is to remove it.
func (st *stream) rejectAll(w *watch, b batch, message string) {
	if w.whole || len(b.names) == 1 || w.splits == maxSplits {
		st.refuse(w, b.names, message)
		return
	}
	w.splits++
	st.sendHalves(w, b)
}

func (st *stream) sendHalves(w *watch, b batch) {
	half := len(b.names) / 2
	st.sendAgain(w, batch{b.names[:half], b.since})
	st.sendAgain(w, batch{b.names[half:], b.since})
}

func (st *stream) sendAgain(w *watch, b batch) {
	if len(b.names) > 0 {
		w.again, st.urgent = append(w.again, b), true
	}
}

// retry queues what was refused if its time has come, or returns that time.
func (st *stream) retry(w *watch, now time.Time) time.Time {
	if !w.retryAt.IsZero() && !now.Before(w.retryAt) {
		w.retryAt, w.splits = time.Time{}, 0
		for _, b := range st.divide(w, batch{names: slices.Sorted(maps.Keys(w.refused))}) {
			st.sendAgain(w, b)
		}
	}
	return w.retryAt
}
