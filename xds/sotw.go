package xds

import (
	"slices"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
)

// sotwRequest ignores the version in a request. After a NACK it does not
// describe what Envoy runs, so a new stream is always sent everything; Envoy
// leaves alone each resource whose bytes it already has.
func sotwRequest(r *discoveryv3.DiscoveryRequest) request {
	return request{
		node: r.Node, typeURL: r.TypeUrl, nonce: r.ResponseNonce, errorDetail: r.ErrorDetail,
		subscribe: func(st *stream, w *watch) error { return st.subscribeSotW(w, r.ResourceNames) },
	}
}

// subscribeSotW replaces a subscription: every request lists all of it.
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
