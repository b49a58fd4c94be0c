package envoy

import (
	"slices"
	"strings"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/portico-proxy/portico/internal/model"
)

// After a failover, the connections to the previously active pod must be closed,
// and Envoy has no API for that. Removing the host or marking it unhealthy closes
// nothing; only a failed health check does. So each host of an elected Service has
// a check whose result Portico decides. The check connects to this Envoy's own
// stats port, so it passes whatever happens to the pod or the network. To
// disconnect a host, Portico gives it metadata that selects a TLS socket which can
// never connect, and the same check fails.
//
// Connections that are older than the last change of the cluster's settings
// belong to the hosts of the cluster that was replaced, and cannot be closed.

const (
	failingSocket           = "cut-off" // renaming it would change the bytes of every cluster that has it
	socketMatchNamespace    = "envoy.transport_socket_match"
	disconnectCheckInterval = 500 * time.Millisecond
	// disconnectRecheckInterval follows a failed check. It bounds the wait of a pod that
	// is elected again, and that of every pod when Envoy starts: the first check comes
	// before the stats port is open.
	disconnectRecheckInterval = 100 * time.Millisecond
)

// disconnectsOldActive reports whether the cluster closes the connections to a pod
// that is no longer the active one.
func (s clusterSettings) disconnectsOldActive() bool {
	return !s.udp && (s.active == model.Elect || s.active == model.Exclusive)
}

func (b *builder) setDisconnectCheck(c *clusterv3.Cluster) {
	// It takes two failures, so that one stall in Envoy closes nothing.
	check := healthCheck(model.HealthCheck{Interval: disconnectCheckInterval, Timeout: disconnectCheckInterval, Fall: 2, Rise: 1})
	check.UnhealthyEdgeInterval = durationpb.New(disconnectRecheckInterval)
	check.UnhealthyInterval = durationpb.New(disconnectRecheckInterval)
	check.NoTrafficInterval = durationpb.New(disconnectRecheckInterval)
	check.NoTrafficHealthyInterval = durationpb.New(disconnectCheckInterval)

	c.HealthChecks = []*corev3.HealthCheck{check}
	c.CloseConnectionsOnHostHealthFailure = true
	c.IgnoreHealthOnHostRemoval = true
	c.TransportSocketMatches = transportSocketMatches(failingSocket, b.transportSocket("envoy.transport_sockets.tls", &tlsv3.UpstreamTlsContext{
		CommonTlsContext: &tlsv3.CommonTlsContext{
			// No version is left to offer, so the handshake fails before it has
			// cost anything, and does not wait for a worker.
			TlsParams: &tlsv3.TlsParameters{
				TlsMinimumProtocolVersion: tlsv3.TlsParameters_TLSv1_3,
				TlsMaximumProtocolVersion: tlsv3.TlsParameters_TLSv1_2,
			},
			// And no server could pass this.
			ValidationContextType: &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: &tlsv3.CertificateValidationContext{
				VerifyCertificateHash: []string{strings.Repeat("0", 64)},
			}},
		},
	}))
}

// DisconnectTime is how long an Envoy keeps a disconnected host before Settled takes it
// away. Closing its connections takes under two seconds, and the rest is for a busy Envoy.
const DisconnectTime = 10 * time.Second

// Settled returns the endpoints without the disconnected hosts, or nil if there are
// none. Each fails nine checks a second for as long as it is listed.
func Settled(endpoints *endpointv3.ClusterLoadAssignment) *endpointv3.ClusterLoadAssignment {
	disconnected := func(e *endpointv3.LbEndpoint) bool {
		return e.GetMetadata().GetFilterMetadata()[socketMatchNamespace] != nil
	}
	if !slices.ContainsFunc(endpoints.GetEndpoints(), func(group *endpointv3.LocalityLbEndpoints) bool {
		return slices.ContainsFunc(group.GetLbEndpoints(), disconnected)
	}) {
		return nil
	}
	settled := proto.CloneOf(endpoints)
	for _, group := range settled.Endpoints {
		group.LbEndpoints = slices.DeleteFunc(group.LbEndpoints, disconnected)
	}
	return settled
}

// disconnectCheckAddress is one that always accepts. A handover closes the stats
// port with all the others, and leaves only the admin interface. The address cannot
// change then, because Envoy would replace the hosts and lose track of their connections.
func (b *builder) disconnectCheckAddress() *corev3.Address {
	if b.Handover {
		return pipeAddress(b.AdminSocket)
	}
	return b.address(b.LocalStatsAddress())
}
