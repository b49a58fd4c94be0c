package envoy

import (
	"cmp"
	"net/netip"
	"slices"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/portico-proxy/portico/internal/model"
)

// setHealthCheck adds the user's check. A new host gets nothing until it passes.
func (b *builder) setHealthCheck(c *clusterv3.Cluster, s clusterSettings) {
	check := healthCheck(s.check)
	if s.check.Path != "" {
		check.HealthChecker = &corev3.HealthCheck_HttpHealthCheck_{HttpHealthCheck: httpHealthCheck(s)}
	}
	if s.check.Jitter {
		check.IntervalJitterPercent = 25
	}
	if s.checkProxy != s.sendProxy {
		const socket = "check"
		check.TransportSocketMatchCriteria = socketSelector(socket)
		c.TransportSocketMatches = transportSocketMatches(socket, b.plainTransportSocket(s.checkProxy))
	}
	c.HealthChecks = []*corev3.HealthCheck{check}
	// Otherwise a removed host gets new connections for as long as it passes.
	c.IgnoreHealthOnHostRemoval = true
	c.CloseConnectionsOnHostHealthFailure = s.active == model.Probe
}

// healthCheck is a TCP connect with hc's timing.
func healthCheck(hc model.HealthCheck) *corev3.HealthCheck {
	return &corev3.HealthCheck{
		Interval: durationpb.New(hc.Interval),
		// The default is a minute, until the cluster's first connection.
		NoTrafficInterval:  durationpb.New(hc.Interval),
		Timeout:            durationpb.New(hc.Timeout),
		UnhealthyThreshold: wrapperspb.UInt32(hc.Fall),
		HealthyThreshold:   wrapperspb.UInt32(hc.Rise),
		// An old connection says nothing of whether a new one would be accepted.
		ReuseConnection: wrapperspb.Bool(false),
		HealthChecker:   &corev3.HealthCheck_TcpHealthCheck_{TcpHealthCheck: &corev3.HealthCheck_TcpHealthCheck{}},
	}
}

func httpHealthCheck(s clusterSettings) *corev3.HealthCheck_HttpHealthCheck {
	if s.active == model.Probe {
		// Any other status, even a redirect, means that the pod is not the primary,
		// and fails it at once. Only a check with no response has to fail repeatedly.
		return &corev3.HealthCheck_HttpHealthCheck{
			Path:             s.check.Path,
			ExpectedStatuses: []*typev3.Int64Range{{Start: 200, End: 300}},
		}
	}
	return &corev3.HealthCheck_HttpHealthCheck{
		Path:             s.check.Path,
		ExpectedStatuses: []*typev3.Int64Range{{Start: 200, End: 400}}, // as for the kubelet
		// Otherwise one bad status fails the host, whatever the threshold.
		RetriableStatuses: []*typev3.Int64Range{{Start: 400, End: 600}},
	}
}

func healthCheckConfig(hc model.HealthCheck, e *model.Endpoint) *endpointv3.Endpoint_HealthCheckConfig {
	target := checkTarget(e)
	config := &endpointv3.Endpoint_HealthCheckConfig{PortValue: uint32(target.Port())}
	if hc.Path != "" {
		// The Host header that the kubelet would send. Envoy's default is the
		// cluster's name, whose slash makes servers return 400.
		config.Hostname = target.String()
	}
	return config
}

func checkTarget(e *model.Endpoint) netip.AddrPort {
	return netip.AddrPortFrom(e.Address.Addr(), cmp.Or(e.CheckPort, e.Address.Port()))
}

// checkProxyVersion returns the PROXY protocol version that be's health check must
// send. That depends on the port that is checked: a port of the Service expects the
// same header as on its traffic, and any other port expects none.
func checkProxyVersion(be *model.Backend, o *model.Outcome) uint8 {
	if len(be.Endpoints) == 0 {
		return be.SendProxy // the likeliest, which spares the cluster a change when pods come
	}
	target := checkTarget(&be.Endpoints[0])
	for i := range o.Backends {
		other := &o.Backends[i]
		if other.SendProxy != 0 && other.Port.Port.Protocol == model.TCP &&
			slices.ContainsFunc(other.Endpoints, func(e model.Endpoint) bool { return e.Address == target }) {
			return other.SendProxy
		}
	}
	return 0
}

// transportSocketMatches offers a socket to whatever carries its socketSelector.
func transportSocketMatches(name string, socket *corev3.TransportSocket) []*clusterv3.Cluster_TransportSocketMatch {
	return []*clusterv3.Cluster_TransportSocketMatch{{Name: name, Match: socketSelector(name), TransportSocket: socket}}
}

func socketSelector(name string) *structpb.Struct {
	return stringStruct(map[string]string{"socket": name})
}
