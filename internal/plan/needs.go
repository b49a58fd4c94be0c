package plan

// Needs says what a Service's plan reads besides Services and their endpoints.
type Needs struct{ RemoteClusters, ElectionLease bool }

// NeedsOf returns the zero Needs for any Fact but a local Service's.
func NeedsOf(fact Fact) Needs {
	s, ok := fact.(*service)
	if !ok || s.wish == nil {
		return Needs{}
	}
	return Needs{RemoteClusters: s.wish.usesRemotes(), ElectionLease: s.wish.elects() || s.wish.broken("active")}
}
