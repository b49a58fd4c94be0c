package envoy

import (
	"net/netip"
	"strings"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/portico-proxy/portico/internal/model"
)

// Envoy has no order for "close the connections to this host". Removing the host
// or marking it unhealthy closes nothing; only a failed health check does. So
// each host of an elected Service has a check whose result Portico decides. It
// connects to this Envoy's own stats port, which pods never see and no network
// can lose, and so it passes. To cut a host off, Portico gives it metadata that
// selects a TLS socket which can never connect, and the same check fails.
//
// Connections that are older than the last change of the cluster's settings
// belong to the hosts of the cluster that was replaced, and are out of reach.

const (
	cutOffSocket   = "cut-off"
	cutOffInterval = 500 * time.Millisecond
	// cutOffRecheck follows a failure. It bounds the wait of a deposed pod that
	// is elected again, and that of every pod when Envoy starts: the first check
	// comes before the stats port is open.
	cutOffRecheck = 100 * time.Millisecond
)

// cutsOff reports whether the cluster closes the connections of deposed hosts.
func (s clusterSettings) cutsOff() bool {
	return !s.udp && (s.active == model.Elect || s.active == model.Exclusive)
}

func (b *builder) setCutOff(c *clusterv3.Cluster) {
	// It takes two failures, so that one stall of Envoy's closes nothing.
	check := healthCheck(model.HealthCheck{Interval: cutOffInterval, Timeout: cutOffInterval, Fall: 2, Rise: 1})
	check.UnhealthyEdgeInterval = durationpb.New(cutOffRecheck)
	check.UnhealthyInterval = durationpb.New(cutOffRecheck)
	check.NoTrafficInterval = durationpb.New(cutOffRecheck)
	check.NoTrafficHealthyInterval = durationpb.New(cutOffInterval)

	c.HealthChecks = []*corev3.HealthCheck{check}
	c.CloseConnectionsOnHostHealthFailure = true
	c.IgnoreHealthOnHostRemoval = true
	c.TransportSocketMatches = transportSocketMatches(cutOffSocket, b.transportSocket("envoy.transport_sockets.tls", &tlsv3.UpstreamTlsContext{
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

// ownStatsAddress is where Envoy reaches its own stats listener.
func (b *builder) ownStatsAddress() netip.AddrPort {
	addr := withoutOverlap(b.StatsAddresses)[0]
	if addr.IsUnspecified() {
		addr = loopback // "::" takes IPv4 too, and a host may lack ::1
	}
	return netip.AddrPortFrom(addr, b.StatsPort)
}
