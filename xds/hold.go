package xds

// HoldListeners keeps listeners from every Envoy while hold is set. All else is
// served, so an Envoy that is starting gets as far as it can without binding a port.
func (s *Server) HoldListeners(hold bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listenersHeld = hold
	for _, c := range s.acks.clients {
		for _, st := range c.streams {
			st.watches[listeners].held, st.urgent = hold, true
			st.wakeSender()
		}
	}
}

// WithholdListeners serves every Envoy as if the listeners that match did not exist, until
// release is called. No Envoy may have one of them yet. One call may be in force at a time.
func (s *Server) WithholdListeners(matches func(name string) bool) (release func()) {
	s.setWithheld(matches)
	return func() { s.setWithheld(nil) }
}

func (s *Server) setWithheld(matches func(name string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.withheld
	s.withheld = matches
	for _, c := range s.acks.clients {
		for _, st := range c.streams {
			w := st.watches[listeners]
			w.withheld = matches
			for name := range s.snapshot.entries[listeners] {
				if before != nil && before(name) && w.wants(name) {
					st.queueRequested(w, name)
				}
			}
			st.wakeSender()
		}
	}
}
