package model

import (
	"net/netip"
	"slices"
	"time"
)

// Backend is a named set of endpoints with its settings. One Backend serves all
// modes of one Service port.
type Backend struct {
	Name    string // of the Envoy cluster
	Service Name
	Port    ServicePort
	// PortIndex is the place of Port in spec.ports.
	PortIndex int
	// Pod is set if the Backend is that of one pod's own port.
	Pod *Pod

	ConnectTimeout time.Duration
	// MaxConnections caps TCP connections or UDP sessions. Zero is no cap.
	MaxConnections uint32
	Balance        Balance
	// SendProxy is the PROXY protocol version spoken to the pods, or zero.
	SendProxy   uint8
	HealthCheck *HealthCheck
	Active      ActiveMode
	// TLS is set if Envoy terminates TLS on the Routes that lead here.
	TLS *Credentials

	// Endpoints are sorted by tier and address, and no address appears twice.
	Endpoints []Endpoint
	// Skipped are the endpoints that were left out. Envoy never hears of them.
	Skipped []Skipped
}

// Pod is the one pod of a StatefulSet that a Backend leads to.
type Pod struct {
	Ordinal int
	Name    string // empty unless exactly one pod has the ordinal
}

// Ready counts the endpoints that may get new connections.
func (b *Backend) Ready() int {
	n := 0
	for i := range b.Endpoints {
		if b.Endpoints[i].State == Open {
			n++
		}
	}
	return n
}

// HasReady reports whether any endpoint may get new connections.
func (b *Backend) HasReady() bool {
	return slices.ContainsFunc(b.Endpoints, func(e Endpoint) bool { return e.State == Open })
}

// Balance is the way in which an endpoint is picked for a new connection.
type Balance string

// The ways to balance, as users write them.
const (
	RoundRobin       Balance = "round-robin"
	LeastConnections Balance = "least-connections"
	SourceIP         Balance = "source-ip"
)

// HealthCheck is a check that Envoy runs against each endpoint's CheckPort.
type HealthCheck struct {
	Path              string // of an HTTP GET; empty for a TCP connect
	Interval, Timeout time.Duration
	Fall, Rise        uint32
	// Jitter spreads the checks over time, where there are too many to run at once.
	Jitter bool
}

// ActiveMode is the way in which the one serving pod is chosen. It is empty for
// a Service whose pods all serve.
type ActiveMode string

// The active/passive modes, as users write them.
const (
	Elect     ActiveMode = "elect"
	Exclusive ActiveMode = "exclusive"
	Probe     ActiveMode = "probe"
)

// Endpoint is one address that Envoy knows of.
type Endpoint struct {
	Address netip.AddrPort
	Origin  Origin
	// Tier orders failover: an endpoint serves only while no lower tier has a
	// healthy one. The tiers in use need not be consecutive.
	Tier uint16
	// Weight is at least 1, and a tier's weights sum within 32 bits.
	Weight uint32
	// CheckPort is where the Backend's HealthCheck goes, if it has one.
	CheckPort uint16
	State     EndpointState
}

// PodName returns the pod's name, or the address if it is not known to be a pod's.
func (e Endpoint) PodName() string {
	if e.Origin.Pod != "" {
		return e.Origin.Pod
	}
	return e.Address.Addr().String()
}

// EndpointState says what an endpoint's connections may do. It is Open unless
// the Backend is active/passive.
type EndpointState uint8

// The states of an endpoint.
const (
	Open         EndpointState = iota // takes new connections
	Held                              // takes none, and keeps those that it has
	Disconnected                      // takes none, and loses those that it has
)

// Origin says where an endpoint came from.
type Origin struct {
	Cluster string // empty for the local one
	Service Name
	Pod     string // empty when the address is not known to be a pod's
	Node    string
}

// Skipped is an endpoint that is not used, with the reason.
type Skipped struct {
	Endpoint Endpoint
	Why      string
}
