// Package cost says what a configuration costs Envoy, and how much of an Envoy one
// Service may take. `make bench RUN=costs` checks the costs against a real Envoy.
package cost

import "time"

// Bytes of Envoy's memory.
const (
	Listener    = 18 << 10
	FilterChain = 6 << 10
	Cluster     = 32 << 10
	Endpoint    = 2 << 10 // one pod in one cluster
	// TLSFilterChain stands in for FilterChain where Envoy terminates TLS. It is for an RSA 2048
	// certificate and one client CA, whatever the Secrets hold: a rotation must close no port.
	TLSFilterChain = 64 << 10
	// UDPPair is what a UDP listener keeps, on each worker, for each cluster that is
	// added or replaced after it. In time that may be every cluster.
	UDPPair = 470
)

// Time on Envoy's main thread, which applies every update and runs every health check.
const (
	EndpointTime    = 20 * time.Microsecond  // when its cluster's pods change
	FilterChainTime = 300 * time.Microsecond // when its listener changes
	CheckTime       = 110 * time.Microsecond
)

// DeniedRangesPerChain is how many denied ranges cost as much as one filter chain.
const DeniedRangesPerChain = 8

// What one Service may take of the main thread.
const (
	// MaxEndpointsTime is for one change of its own pods.
	MaxEndpointsTime = time.Second
	// MaxSNIChains make each change of another Service's name 0.15 s slower.
	MaxSNIChains = int(154 * time.Millisecond / FilterChainTime)
	// MaxChecks a second take a ninth of the thread.
	MaxChecks = int(time.Second / 9 / CheckTime)
	// MaxElectedPorts is for a Service with one active pod. Envoy checks each port
	// twice a second, and eleven times just after a failover.
	MaxElectedPorts = MaxChecks / 10
)

// Envoy is the size of each Envoy. The zero value has no budgets.
type Envoy struct {
	Memory  int64 // its limit, in bytes
	Workers int
}

// ServiceMemory is what one Service's listeners, clusters and endpoints may take.
func (e Envoy) ServiceMemory() int64 { return e.Memory / 4 }

// UDPMemory is what so many UDP listeners may come to keep for so many clusters.
func (e Envoy) UDPMemory(listeners, clusters int) int64 {
	return int64(listeners) * int64(clusters) * int64(e.Workers) * UDPPair
}

// MaxUDPMemory limits UDPMemory for all Services together. The last part of it is
// kept for small Services, so that a large one cannot shut them out.
func (e Envoy) MaxUDPMemory(small bool) int64 {
	if small {
		return e.Memory / 2
	}
	return e.Memory / 3
}

const (
	// SmallService is the most ports that a small Service has.
	SmallService = 8
	// SpareClusters is the room that a large Service's UDP ports must leave for
	// Services that come later.
	SpareClusters = 1000
)
