package xds

import (
	"slices"
	"time"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
)

// Some endpoints are listed only so that Envoy acts on them once, and cost it for as
// long as they stay. Options.Settled gives the resource without them. Each stream
// moves to that form by itself, counting from its own ACK, so an Envoy that was out
// of reach still gets the full form first, however late it comes back.

// settling is a resource that the client has ACKed in its full form.
type settling struct {
	entry *entry
	at    time.Time // when the settled form is due
}

// encodeSettled returns nil for a resource that has no other form.
func (s *Server) encodeSettled(r Resource) (*entry, error) {
	endpoints, ok := r.Message.(*endpointv3.ClusterLoadAssignment)
	if !ok || s.options.Settled == nil {
		return nil, nil
	}
	settled := s.options.Settled(endpoints)
	if settled == nil {
		return nil, nil
	}
	_, e, err := encode(Resource{r.Type, r.Name, settled})
	return e, err
}

// heldAs reports whether a client that lists this version needs nothing more.
func (e *entry) heldAs(version string) bool {
	return e.version() == version || e.settled != nil && e.settled.version() == version
}

// startSettling starts the wait for those of the names that the client has in their
// latest full form.
func (st *stream) startSettling(w *watch, names ...string) {
	for _, name := range names {
		e := st.server.snapshot.entries[w.kind][name]
		if e == nil || e.settled == nil {
			continue
		}
		if _, dirty := w.dirty[name]; dirty || slices.ContainsFunc(w.inFlight, func(r sentResponse) bool { return slices.Contains(r.names, name) }) {
			continue
		}
		w.settling = append(w.settling, settling{e, time.Now().Add(st.server.options.SettleAfter)})
	}
}

// stopSettling ends the wait for resources that are sent again in full.
func (w *watch) stopSettling(sent []*entry) {
	if len(w.settling) == 0 {
		return
	}
	names := make(map[string]bool, len(sent))
	for _, e := range sent {
		names[e.name] = true
	}
	w.settling = slices.DeleteFunc(w.settling, func(s settling) bool { return names[s.entry.name] })
}

// settle returns the response with the settled forms that are due, if any, and when
// the next one is. The response is not tracked: it is part of no update, and a client
// that misses it only keeps the full form.
func (st *stream) settle(w *watch, now time.Time) (responses []response, next time.Time) {
	var due []*entry
	for ; len(w.settling) > 0 && !now.Before(w.settling[0].at); w.settling = w.settling[1:] {
		e := w.settling[0].entry
		if _, dirty := w.dirty[e.name]; !dirty && w.wants(e.name) && st.server.snapshot.entries[w.kind][e.name] == e {
			due = append(due, e.settled)
		}
	}
	if len(due) > 0 {
		responses = append(responses, st.newResponse(w, due))
	}
	if len(w.settling) == 0 {
		w.settling = nil
		return responses, next
	}
	return responses, w.settling[0].at
}
