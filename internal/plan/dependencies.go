package plan

import (
	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// Dependency is something that a Service's plan reads besides Services and their endpoints.
// It is a TLS Secret, or one of the values below.
type Dependency struct {
	Secret model.Name
	other  string
}

// The dependencies that all Services share.
var (
	RemoteClusters = Dependency{other: "remote clusters"}
	ElectionLeases = Dependency{other: "the Leases of elections"}
	// These are for a Service whose status shows an elected pod, or an assigned port.
	RecordedElection   = Dependency{other: "a recorded election"}
	RecordedAssignment = Dependency{other: "a recorded assignment"}
)

// DependenciesOf returns each of a Service's dependencies once, and nil for any other Fact.
func (c *Config) DependenciesOf(fact Fact) (all []Dependency) {
	s, ok := fact.(*service)
	if !ok || s.request == nil {
		return nil
	}
	req := s.request
	for _, name := range c.SecretsOf(s) {
		all = append(all, Dependency{Secret: name})
	}
	if req.usesRemotes() {
		all = append(all, RemoteClusters)
	}
	if req.elects() || req.Invalid(annotation.Active) {
		all = append(all, ElectionLeases)
		if active, _ := s.recorded.Conditions.Get(model.Active); active.Reason == model.Elected {
			all = append(all, RecordedElection)
		}
	}
	if req.auto != nil && req.auto.inStatus {
		all = append(all, RecordedAssignment)
	}
	return all
}
