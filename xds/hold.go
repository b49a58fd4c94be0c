package xds

// listenerHold is what the server keeps from every Envoy. The zero value is nothing.
type listenerHold struct {
	// all stops every response about listeners. Their changes pile up meanwhile.
	all bool
	// hidden, if set, matches the listeners that are served as if they did not exist.
	hidden func(name string) bool
}

func (h *listenerHold) stops(k kind) bool { return k == listeners && h.all }

func (h *listenerHold) hides(k kind, name string) bool {
	return k == listeners && h.hidden != nil && h.hidden(name)
}

// HoldListeners keeps listeners from every Envoy until ReleaseListeners. All else is
// served, so an Envoy that is starting gets as far as it can without binding a port.
func (s *Server) HoldListeners() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hold.all = true
}

// ReleaseListeners serves the listeners. If except is not nil, those that it matches are
// left out until the next call, as if they did not exist. No Envoy may have one of them yet.
func (s *Server) ReleaseListeners(except func(name string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.hold
	s.hold = listenerHold{hidden: except}
	for st := range s.streams {
		for name := range s.snapshot.entries[listeners] {
			if w := st.watches[listeners]; before.hides(listeners, name) && w.wants(name) {
				st.queueRequested(w, name)
			}
		}
		st.urgent = true
		st.wakeSender()
	}
}
