package app

import (
	"slices"
	"time"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/writeback"
)

// ServeOptions describe a long-running process.
type ServeOptions struct {
	Options
	Logging          LogOptions
	NodeID           string
	TLS              struct{ Cert, Key, ClientCA string }
	PublishAddresses []string
	DrainTimeout     time.Duration
	// writes is nil for a process that writes nothing, whatever it may.
	writes *writeback.Config
}

// EnableWriters makes the process write all that it may.
func (o *ServeOptions) EnableWriters() {
	o.writes = o.writersFor(writeback.FixedPort{Name: "placeholder", Number: model.PlaceholderPort})
}

// EnableFrontWriter makes it write the front Service alone, as lb-updater does.
func (o *ServeOptions) EnableFrontWriter() {
	o.writes = o.writersFor(writeback.FixedPort{Name: "healthz", Number: o.Envoy.StatsPort})
	o.writes.FrontOnly = true
}

// LoadBalancers reports whether any LoadBalancer Services are served.
func (o *ServeOptions) LoadBalancers() bool {
	return o.Plan.LoadBalancerClass != "" || o.Plan.DefaultLoadBalancer
}

// writersFor gives the writers what the flags say. The front Service always has
// the port first, since the API rejects a Service without any.
func (o *ServeOptions) writersFor(first writeback.FixedPort) *writeback.Config {
	fixed := []writeback.FixedPort{first, {Name: "sni-listener", Number: o.Plan.SNIPort}, {Name: "tunneling-listener", Number: o.Plan.TunnelPort}}
	return &writeback.Config{
		Name:             o.Plan.Name,
		Namespaces:       o.Cluster.Namespaces,
		Front:            o.Plan.Front,
		FixedPorts:       slices.DeleteFunc(fixed, func(p writeback.FixedPort) bool { return p.Number == 0 }),
		NodeName:         o.Plan.NodeName,
		LoadBalancers:    o.LoadBalancers(),
		PublishAddresses: o.PublishAddresses,
	}
}
