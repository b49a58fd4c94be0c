package xds

import (
	"maps"
	"slices"
	"strings"
	"time"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
)

const (
	// Envoy never tries a rejected resource again by itself.
	minBackoff = 250 * time.Millisecond
	maxBackoff = 8 * time.Second

	// maxSplits bounds the search for the causes of NACKs that name no resource, between
	// one retry and the next. One cause among a million takes twenty.
	maxSplits = 64

	// Envoy truncates its message at maxMessage bytes, then appends the suffix.
	maxMessage      = 4096
	truncatedSuffix = "...(truncated)"
)

// nackDetails is what a NACK's message says about the resources in a response.
type nackDetails struct {
	reasons  map[string]string // the error for each resource that the message names
	complete bool              // the list is whole, so the other resources were applied
}

// parseNACK reads a list of "NAME: reason". A reason may contain the separator too,
// so only a known name starts an item.
func parseNACK(k kind, message string, known func(name string) bool) nackDetails {
	list, ok := strings.CutPrefix(message, "Error adding/updating "+k.String()+"(s) ")
	if !ok {
		return nackDetails{}
	}
	list, truncated := strings.CutSuffix(list, truncatedSuffix)
	separator := "\n"
	if k == clusters {
		separator = ", "
	}

	reasons, last := map[string]string{}, ""
	for piece := range strings.SplitSeq(strings.TrimSuffix(list, separator), separator) {
		if name, reason, ok := strings.Cut(piece, ": "); ok && known(name) {
			last = strings.Clone(name)
			reasons[last] = strings.Clone(reason)
		} else if last != "" {
			reasons[last] += separator + piece
		}
	}
	if truncated && len(reasons) > 1 {
		delete(reasons, last) // it is sent again, to get its whole error
	}
	return nackDetails{reasons: reasons, complete: !truncated && len(reasons) > 0}
}

// truncateMessage limits any client's message to the length of Envoy's.
func truncateMessage(message string) string {
	if len(message) <= maxMessage+len(truncatedSuffix) {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage], "") + truncatedSuffix
}

// handleACKOrNACK handles a request with a nonce. It is a NACK if it has an
// errorDetail.
func (st *stream) handleACKOrNACK(w *watch, nonce string, errorDetail *statuspb.Status) {
	b, skipped, ok := w.takeInFlight(nonce)
	if !ok {
		return // of an earlier stream, or repeated in a change of subscription
	}
	w.startResting(append(skipped, b)...)
	switch {
	case errorDetail != nil:
		st.server.metrics.nacks[w.kind].Inc()
		st.handleNACK(w, b, truncateMessage(errorDetail.Message))
	case w.fullState: // the ACK covers every resource
		b, skipped = merge(append(skipped, b)), nil
		st.recordAccepted(w, slices.Collect(maps.Keys(w.rejected)))
		fallthrough
	default:
		st.recordAccepted(w, b.names)
		st.startSettling(w, b.names...)
		st.server.metrics.observeACK(b.since)
	}
	if len(skipped) > 0 {
		st.sendAgain(w, merge(skipped))
	}

	switch {
	case len(w.rejected) == 0:
		w.retryAt, w.backoff = time.Time{}, 0
	case errorDetail != nil && w.retryAt.IsZero():
		w.backoff = min(max(2*w.backoff, minBackoff), maxBackoff)
		w.retryAt = time.Now().Add(w.backoff)
	}
}

// handleNACK sorts a batch into what was rejected, what was accepted, and what must
// be sent again to find out. The last part stays unacknowledged meanwhile, and is
// always smaller than the batch, so this cannot loop.
func (st *stream) handleNACK(w *watch, b batch, message string) {
	sent := make(map[string]bool, len(b.names))
	for _, name := range b.names {
		sent[name] = true
	}
	nack := parseNACK(w.kind, message, func(name string) bool {
		_, rejected := w.rejected[name]
		return sent[name] || (w.fullState && (rejected || st.server.snapshot.entries[w.kind][name] != nil))
	})
	if len(nack.reasons) == 0 {
		st.handleNACKWithoutNames(w, b, message)
		return
	}

	listCoversBatch := nack.complete // whether truncation left out none of the batch
	for _, name := range slices.Sorted(maps.Keys(nack.reasons)) {
		if _, already := w.rejected[name]; !already && w.backoff > minBackoff {
			w.retryAt, w.backoff = time.Time{}, 0 // a new rejection is often brief
		}
		st.recordRejected(w, []string{name}, nack.reasons[name])
		listCoversBatch = listCoversBatch || !sent[name]
	}
	isNamed := func(name string) bool { _, ok := nack.reasons[name]; return ok }
	b.names = slices.DeleteFunc(b.names, isNamed)
	switch {
	case w.fullState && listCoversBatch:
		st.recordAccepted(w, b.names)
		if nack.complete {
			st.recordAccepted(w, slices.DeleteFunc(slices.Collect(maps.Keys(w.rejected)), isNamed))
		}
	case w.fullState || nack.complete:
		// Under delta the rest was applied, but Envoy has not recorded it, and
		// would not list it on a reconnect. Sent alone, it changes only the record.
		st.sendAgain(w, b)
	default:
		st.sendHalves(w, b)
	}
}

// handleNACKWithoutNames handles the NACK with which Envoy drops a whole response
// because of one invalid resource. Halving the batch finds that resource and lets
// the others through. A full-state response cannot be halved, since leaving a
// resource out removes it.
func (st *stream) handleNACKWithoutNames(w *watch, b batch, message string) {
	if w.fullState || len(b.names) == 1 || w.splits == maxSplits {
		st.recordRejected(w, b.names, message)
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
		w.resend, st.urgent = append(w.resend, b), true
	}
}

// retry queues the rejected resources if the backoff is over, or returns when it
// will be.
func (st *stream) retry(w *watch, now time.Time) time.Time {
	// Each listener is a response of its own. Retries that come faster than Envoy answers
	// would pile up ahead of other Services' changes. The next answer wakes the sender.
	if w.kind == listeners && len(w.inFlight) > 0 {
		return time.Time{}
	}
	if !w.retryAt.IsZero() && !now.Before(w.retryAt) {
		w.retryAt, w.splits = time.Time{}, 0
		for _, b := range st.splitListeners(w, batch{names: slices.Sorted(maps.Keys(w.rejected))}) {
			st.sendAgain(w, b)
		}
	}
	return w.retryAt
}
