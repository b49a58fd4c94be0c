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
