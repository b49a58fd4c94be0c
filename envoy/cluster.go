package envoy

import (
	"cmp"
	"math"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	leastrequestv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/least_request/v3"
	proxysocketv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/proxy_protocol/v3"
	rawbufferv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/portico-proxy/portico/internal/model"
)

const (
	// ejectAfter is how many connects to a pod must fail in a row before the
	// others take its share. A lone client under source-ip spends that many of
	// its connectAttempts on each dead pod.
	ejectAfter = 2
	// maglevTableSize is a prime that costs 2 KiB for three pods and still gives
	// each of a thousand pods eight slots. It does not follow the number of pods,
	// because another size would move every client.
	maglevTableSize = 8191
)

// clusterSettings is all that a cluster depends on besides its endpoints, so
// that == tells whether it has changed.
type clusterSettings struct {
	name, statName string
	service        model.Name
	udp, eds       bool
	connectTimeout time.Duration
	maxConnections uint32
	balance        model.Balance
	sendProxy      uint8
	sendHandshake  bool // the PROXY header tells of the client's TLS handshake
	active         model.ActiveMode
	healthChecked  bool // whether the next two apply
	check          model.HealthCheck
	checkProxy     uint8 // the PROXY protocol version that the check sends
}

// settingsOf reads one of o's Backends.
func (b *builder) settingsOf(be *model.Backend, o *model.Outcome) clusterSettings {
	s := clusterSettings{
		name:           be.Name,
		service:        be.Service,
		udp:            be.Port.Port.Protocol == model.UDP,
		connectTimeout: be.ConnectTimeout,
		maxConnections: be.MaxConnections,
		balance:        be.Balance,
		active:         be.Active,
	}
	if !s.udp {
		s.sendProxy, s.sendHandshake = be.SendProxy, be.SendProxy == 2 && be.TLS != nil
	}
	if be.HealthCheck != nil && !s.disconnectsOldActive() {
		s.healthChecked, s.check, s.checkProxy = true, *be.HealthCheck, checkProxyVersion(be, o)
	}
	if b.LegacyStats {
		s.statName = be.Service.String()
		if be.Port.Name != "" {
			s.statName += "-" + be.Port.Name
		}
	}
	// A STATIC cluster is cheaper, but each change of its endpoints replaces it,
	// and it forgets its sessions, its hosts' health and its counts of connections.
	// It forgets its ejections too, which only round robin can afford: there a
	// retry goes to another pod anyway.
	holdsState := s.udp || s.healthChecked || s.active != "" || s.maxConnections != 0 || s.balance != model.RoundRobin
	s.eds = holdsState && !b.static
	return s
}

// cluster reads the endpoints only if they go inline.
func (b *builder) cluster(s clusterSettings, endpoints []model.Endpoint) *clusterv3.Cluster {
	c := &clusterv3.Cluster{
		Name:            s.name,
		AltStatName:     s.statName,
		CircuitBreakers: circuitBreakers(b.maxConnectionsOf(s)),
		CommonLbConfig: &clusterv3.Cluster_CommonLbConfig{
			// By default, with under half of the hosts healthy, Envoy uses them all.
			HealthyPanicThreshold: &typev3.Percent{},
			// By default a change of health or weight may wait for a second.
			UpdateMergeWindow: durationpb.New(0),
		},
	}
	if s.eds {
		c.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS}
		c.EdsClusterConfig = &clusterv3.Cluster_EdsClusterConfig{EdsConfig: adsConfigSource()}
	} else {
		c.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STATIC}
		c.LoadAssignment = b.clusterLoadAssignment(s, endpoints)
	}
	if b.logsAnything() {
		fields := stringStruct(map[string]string{"service": s.service.String()})
		c.Metadata = &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{logNamespace: fields}}
	}
	b.setBalance(c, s.balance)
	switch {
	case !s.udp:
		b.setTCP(c, s)
	case s.active == "": // an active/passive cluster must keep its bytes
		c.UpstreamBindConfig = sessionBindConfig()
	}
	switch {
	case s.disconnectsOldActive():
		b.setDisconnectCheck(c)
	case s.healthChecked:
		b.setHealthCheck(c, s)
	}
	return c
}

func (b *builder) setTCP(c *clusterv3.Cluster, s clusterSettings) {
	if s.connectTimeout != 0 {
		c.ConnectTimeout = durationpb.New(s.connectTimeout)
	}
	c.PerConnectionBufferLimitBytes, c.PerConnectionBufferHighWatermarkTimeout = b.connectionBuffer()
	quiet, interval, probes := b.Upstream.inSeconds()
	c.UpstreamConnectionOptions = &clusterv3.UpstreamConnectionOptions{TcpKeepalive: &corev3.TcpKeepalive{
		KeepaliveTime:     wrapperspb.UInt32(quiet),
		KeepaliveInterval: wrapperspb.UInt32(interval),
		KeepaliveProbes:   wrapperspb.UInt32(probes),
	}}
	if s.sendHandshake {
		c.TransportSocket = b.handshakeProxySocket()
	} else if s.sendProxy != 0 {
		c.TransportSocket = b.plainTransportSocket(s.sendProxy)
	}
	// In an active/passive cluster an ejection would close the pod's connections.
	if s.active == "" {
		c.OutlierDetection = outlierDetection()
	}
	// Ejected pods may be the only ones left once the others have been removed.
	// Envoy's panic mode then tries them, and overprovisioningFactor keeps it off
	// while any pod is healthy. It would also try pods that fail a check.
	if s.eds && s.active == "" && !s.healthChecked {
		c.CommonLbConfig.HealthyPanicThreshold.Value = 1
	}
}

func (b *builder) setBalance(c *clusterv3.Cluster, balance model.Balance) {
	switch balance {
	case model.SourceIP:
		c.LbPolicy = clusterv3.Cluster_MAGLEV
		c.LbConfig = &clusterv3.Cluster_MaglevLbConfig_{MaglevLbConfig: &clusterv3.Cluster_MaglevLbConfig{
			TableSize: wrapperspb.UInt64(maglevTableSize),
		}}
	case model.LeastConnections:
		// Envoy's default, the better of two random picks, sends a quarter of the
		// clients to the busier of two pods.
		c.LoadBalancingPolicy = &clusterv3.LoadBalancingPolicy{Policies: []*clusterv3.LoadBalancingPolicy_Policy{{
			TypedExtensionConfig: b.extension("envoy.load_balancing_policies.least_request",
				&leastrequestv3.LeastRequest{SelectionMethod: leastrequestv3.LeastRequest_FULL_SCAN}),
		}}}
	case model.RoundRobin: // Envoy's default
	}
}

// circuitBreakers lifts Envoy's own caps: 1,024 connections, as many that are
// still connecting, and three retries at a time. Over the user's cap a connection
// is closed and a datagram dropped, but a tunnel waits for a free place.
func circuitBreakers(maxConnections uint32) *clusterv3.CircuitBreakers {
	maxConnections = cmp.Or(maxConnections, math.MaxUint32)
	return &clusterv3.CircuitBreakers{Thresholds: []*clusterv3.CircuitBreakers_Thresholds{{
		MaxConnections:     wrapperspb.UInt32(maxConnections),
		MaxPendingRequests: wrapperspb.UInt32(maxConnections),
		MaxRequests:        wrapperspb.UInt32(maxConnections),
		MaxRetries:         wrapperspb.UInt32(math.MaxUint32),
	}}}
}

// outlierDetection takes a pod that refuses or ignores connections out of the rotation.
// Retries are not enough: with parallel clients they often pick it again.
func outlierDetection() *clusterv3.OutlierDetection {
	return &clusterv3.OutlierDetection{
		Consecutive_5Xx: wrapperspb.UInt32(ejectAfter), // a failed connect counts as one
		// All but the last pod. A dead pod that stayed in would keep its clients
		// under source-ip, and get all of them under least-connections.
		MaxEjectionPercent: wrapperspb.UInt32(99),
		// Ejections are short, since the others may fail or leave meanwhile, and
		// retries hide a pod that comes back too soon.
		Interval:         durationpb.New(5 * time.Second),
		BaseEjectionTime: durationpb.New(5 * time.Second),
		MaxEjectionTime:  durationpb.New(30 * time.Second),
	}
}

// plainTransportSocket is cleartext, after a PROXY header unless the version is zero.
func (b *builder) plainTransportSocket(proxyVersion uint8) *corev3.TransportSocket {
	switch proxyVersion {
	case 0:
		return b.transportSocket("envoy.transport_sockets.raw_buffer", &rawbufferv3.RawBuffer{})
	case 1:
		return b.proxySocket(&corev3.ProxyProtocolConfig{Version: corev3.ProxyProtocolConfig_V1})
	}
	return b.proxySocket(&corev3.ProxyProtocolConfig{Version: corev3.ProxyProtocolConfig_V2})
}

func (b *builder) proxySocket(config *corev3.ProxyProtocolConfig) *corev3.TransportSocket {
	return b.transportSocket("envoy.transport_sockets.upstream_proxy_protocol", &proxysocketv3.ProxyProtocolUpstreamTransport{
		Config:          config,
		TransportSocket: b.plainTransportSocket(0),
	})
}
