package app

import (
	"cmp"
	"time"

	"github.com/portico-proxy/portico/internal/status"
)

// ServeOptions describe a long-running process.
type ServeOptions struct {
	Options
	Logging          LogOptions
	NodeID           string
	TLS              struct{ Cert, Key, ClientCA string }
	PublishAddresses []string
	DrainTimeout     time.Duration
	Writes           Writes
}

// Writes says what a process writes to its cluster, as far as it is allowed to.
type Writes uint8

// What a process writes.
const (
	WritesNothing Writes = iota
	WritesFront          // the front Service alone, as lb-updater does, with no Lease
	WritesAll
)

// LoadBalancers reports whether any LoadBalancer Services are served.
func (o *ServeOptions) LoadBalancers() bool {
	return o.Plan.LoadBalancerClass != "" || o.Plan.DefaultLoadBalancer
}

func (o *ServeOptions) network() status.Network {
	return status.Network{
		FrontName: cmp.Or(o.Plan.Fronts...), PublishAddresses: o.PublishAddresses,
		OnNodes: o.LoadBalancers() && o.Plan.NodeName != "" && len(o.PublishAddresses) == 0 && len(o.Plan.Fronts) == 0,
	}
}
