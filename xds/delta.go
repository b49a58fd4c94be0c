package xds

import (
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
)

func readDelta(rpc grpc.ServerStream) (request, error) {
	r := &discoveryv3.DeltaDiscoveryRequest{}
	if err := rpc.RecvMsg(r); err != nil {
		return request{}, err
	}
	return deltaRequest(r), nil
}

func deltaRequest(r *discoveryv3.DeltaDiscoveryRequest) request {
	return request{
		node: r.Node, typeURL: r.TypeUrl, nonce: r.ResponseNonce, refusal: r.ErrorDetail,
		subscribe: func(st *stream, w *watch) error { return st.subscribeDelta(w, r) },
	}
}

// subscribeDelta applies the changes that a request makes to a subscription.
func (st *stream) subscribeDelta(w *watch, r *discoveryv3.DeltaDiscoveryRequest) error {
	var held map[string]string
	if !w.active {
		held = st.resume(w, r.InitialResourceVersions)
	}
	entries := st.server.snapshot.entries[w.kind]
	offer := func(name string) {
		if version, ok := held[name]; !ok || entries[name] == nil || entries[name].version() != version {
			st.offer(w, name)
		}
	}

	for _, name := range r.ResourceNamesUnsubscribe {
		w.unsubscribeFrom(name)
		w.all = w.all && name != wildcard
	}
	all := !w.active && w.kind.root() && len(r.ResourceNamesSubscribe) == 0
	for _, name := range r.ResourceNamesSubscribe {
		if name == wildcard {
			all = true
			continue
		}
		if err := st.subscribeTo(w, name); err != nil {
			return err
		}
		offer(name)
	}
	if all && !w.all {
		w.all = true
		for name := range entries {
			offer(name)
		}
	}
	if len(r.ResourceNamesUnsubscribe) > 0 {
		st.forgetUnwanted(w)
	}
	return nil
}

// resume takes in what a client says that it holds as it connects. It owes the
// client the removals, and returns the versions that need not be sent again.
func (st *stream) resume(w *watch, held map[string]string) map[string]string {
	snapshot := st.server.snapshot
	for name := range held {
		if snapshot.entries[w.kind][name] != nil {
			continue
		}
		w.owe(name, nil, beginning)
		// The request for listeners is right behind, and they must go first.
		if w.kind == clusters && st.ads && !st.resuming {
			st.resuming, st.pushedAt = true, time.Now()
		}
	}

	// The good part of a refused response is sent again at once (see reject),
	// but if a stream broke just then, the list may lack a running listener.
	if st.server.unsettled[w.kind].Load() > 0 {
		for _, i := range snapshot.tombstones {
			if i.kind == w.kind {
				w.owe(i.name, nil, beginning)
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

// divide gives each listener a response of its own. Envoy applies the good
// part of a response that it refuses, but records none of it, and does not list
// it on a reconnect: had it been deleted meanwhile, its port would stay open
// for good. Alone, a listener is either recorded or not running.
//
// There are two exceptions. The first response is all that a starting Envoy
// waits for before it reports ready. And a listener that takes over a port
// goes with the removal that frees it.
func (st *stream) divide(w *watch, b batch) []batch {
	if !st.delta || w.kind != listeners || !w.greeted || len(b.names) < 2 {
		return []batch{b}
	}
	entries := st.server.snapshot.entries[listeners]
	freed := map[uint32]bool{}
	for _, name := range b.names {
		if held := w.dirty[name]; held != nil && entries[name] == nil {
			freed[held.port] = true
		}
	}
	batches := []batch{{since: b.since}}
	for i, name := range b.names {
		if e := entries[name]; e == nil || freed[e.port] {
			batches[0].names = append(batches[0].names, name)
		} else {
			batches = append(batches, batch{b.names[i : i+1], b.since})
		}
	}
	return batches
}
