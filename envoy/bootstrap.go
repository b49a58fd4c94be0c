package envoy

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	metricsv3 "github.com/envoyproxy/go-control-plane/envoy/config/metrics/v3"
	overloadv3 "github.com/envoyproxy/go-control-plane/envoy/config/overload/v3"
	connectionsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/resource_monitors/downstream_connections/v3"
	fixedheapv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/resource_monitors/fixed_heap/v3"
	upstreamhttpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
)

// BootstrapOptions say how an Envoy finds Portico, and what it may use. The zero
// value is a sidecar's.
type BootstrapOptions struct {
	// XDSAddress is IP:PORT, NAME:PORT or unix:PATH. Empty means 127.0.0.1:8001.
	XDSAddress string
	// TLS secures the connection to Portico. Nil means plaintext.
	TLS *ClientTLS
	// NodeID and NodeCluster default to "portico". Envoy's --service-node and
	// --service-cluster override them.
	NodeID, NodeCluster string
	// The admin interface is on AdminSocket if that is set, and otherwise on
	// AdminPort of 127.0.0.1, by default 9001.
	AdminPort   uint16
	AdminSocket string
	// StateOfTheWorld asks for that kind of ADS instead of delta.
	StateOfTheWorld bool
	// FullStats keeps all of Envoy's stats instead of the lean set. LegacyStats
	// adds to the lean set those that nodeport-proxy's dashboards read.
	FullStats, LegacyStats bool
	// MaxHeap is the heap, in bytes, close to which Envoy closes new connections
	// at once. Zero is no limit.
	MaxHeap uint64
	// MaxConnections caps the clients of all TCP ports together, the stats port
	// aside. Zero means 100,000.
	MaxConnections uint32
}

// Bootstrap returns the configuration with which an Envoy asks Portico for the rest.
func Bootstrap(o BootstrapOptions) (*bootstrapv3.Bootstrap, error) {
	var b builder
	config := b.bootstrap(o)
	config.Node = &corev3.Node{Id: cmp.Or(o.NodeID, "portico"), Cluster: cmp.Or(o.NodeCluster, "portico")}
	config.StaticResources = &bootstrapv3.Bootstrap_StaticResources{Clusters: []*clusterv3.Cluster{b.xdsCluster(o)}}

	apiType := corev3.ApiConfigSource_DELTA_GRPC
	if o.StateOfTheWorld {
		apiType = corev3.ApiConfigSource_GRPC
	}
	sourceWithoutTimeout := func() *corev3.ConfigSource {
		source := adsConfigSource()
		source.InitialFetchTimeout = durationpb.New(0) // by default Envoy starts empty after 15 s
		return source
	}
	config.DynamicResources = &bootstrapv3.Bootstrap_DynamicResources{
		AdsConfig: apiConfigSource(apiType),
		CdsConfig: sourceWithoutTimeout(),
		LdsConfig: sourceWithoutTimeout(),
	}
	if b.validate(config); b.err != nil {
		return nil, b.err
	}
	return config, nil
}

// bootstrap has what does not depend on where the resources come from.
//
// It leaves io_uring off. That would save CPU, but with it Envoy drops the end of a
// download if the client has half-closed and reads slowly.
func (b *builder) bootstrap(o BootstrapOptions) *bootstrapv3.Bootstrap {
	config := &bootstrapv3.Bootstrap{
		Admin: &bootstrapv3.Admin{
			Address:               adminAddress(o.AdminPort, o.AdminSocket),
			IgnoreGlobalConnLimit: true, // the stats port and the drain go through it
		},
		OverloadManager: b.overloadManager(o),
		LayeredRuntime:  layeredRuntime(),
		// Each second. By default Envoy keeps up to 100 MB that a large update or a
		// scrape has left free.
		MemoryAllocatorManager: &bootstrapv3.MemoryAllocatorManager{BytesToRelease: 8 << 20},
	}
	// Envoy may be root, for low ports, beside a Portico that shares only its group.
	// An abstract socket has no mode.
	if socket := config.Admin.Address.GetPipe(); socket != nil && !strings.HasPrefix(socket.Path, "@") {
		socket.Mode = 0o660
	}
	config.StatsConfig = &metricsv3.StatsConfig{StatsTags: serviceTags(o.LegacyStats)}
	if !o.FullStats {
		config.StatsConfig.StatsMatcher = leanStatsMatcher(o.LegacyStats)
		// A cluster's traffic stats then cost nothing until its first connection.
		// An older dashboard may not expect them to be missing.
		config.DeferredStatOptions = &bootstrapv3.Bootstrap_DeferredStatOptions{EnableDeferredCreationStats: !o.LegacyStats}
	}
	return config
}

// layeredRuntime makes Envoy deliver what a pod wrote before it reset the connection,
// as a server does that refuses a client without reading its request. Envoy can
// pass on either that data or the reset. Envoy 1.36 always picks the data, and
// logs that it does not know the key.
func layeredRuntime() *bootstrapv3.LayeredRuntime {
	values := &structpb.Struct{Fields: map[string]*structpb.Value{
		"envoy.reloadable_features.propagate_upstream_rst_through_tunneled_tcp_proxy": structpb.NewBoolValue(false),
	}}
	return &bootstrapv3.LayeredRuntime{Layers: []*bootstrapv3.RuntimeLayer{
		{Name: "portico", LayerSpecifier: &bootstrapv3.RuntimeLayer_StaticLayer{StaticLayer: values}},
		// Envoy adds this by itself only if there are no layers.
		{Name: "admin", LayerSpecifier: &bootstrapv3.RuntimeLayer_AdminLayer_{AdminLayer: &bootstrapv3.RuntimeLayer_AdminLayer{}}},
	}}
}

// overloadManager sheds new connections before Envoy runs out of descriptors
// or memory, which would cost every client its connection.
func (b *builder) overloadManager(o BootstrapOptions) *overloadv3.OverloadManager {
	monitor := func(name string, config message) *overloadv3.ResourceMonitor {
		return &overloadv3.ResourceMonitor{Name: name, ConfigType: &overloadv3.ResourceMonitor_TypedConfig{TypedConfig: b.pack(config)}}
	}
	m := &overloadv3.OverloadManager{ResourceMonitors: []*overloadv3.ResourceMonitor{
		monitor("envoy.resource_monitors.global_downstream_max_connections", &connectionsv3.DownstreamConnectionsConfig{
			MaxActiveDownstreamConnections: int64(cmp.Or(o.MaxConnections, defaultMaxConnections)),
		}),
	}}
	if o.MaxHeap == 0 {
		return m
	}
	const heap = "envoy.resource_monitors.fixed_heap"
	above := func(share float64) []*overloadv3.Trigger {
		return []*overloadv3.Trigger{{Name: heap, TriggerOneof: &overloadv3.Trigger_Threshold{Threshold: &overloadv3.ThresholdTrigger{Value: share}}}}
	}
	m.RefreshInterval = durationpb.New(250 * time.Millisecond)
	m.ResourceMonitors = append(m.ResourceMonitors, monitor(heap, &fixedheapv3.FixedHeapConfig{MaxHeapSizeBytes: o.MaxHeap}))
	m.Actions = []*overloadv3.OverloadAction{{Name: "envoy.overload_actions.shrink_heap", Triggers: above(0.9)}}
	// This closes a new client at once, so that it can try another replica. The
	// action stop_accepting_connections would leave it waiting, and stall UDP.
	m.LoadshedPoints = []*overloadv3.LoadShedPoint{{Name: "envoy.load_shed_points.tcp_listener_accept", Triggers: above(0.95)}}
	return m
}

func (b *builder) xdsCluster(o BootstrapOptions) *clusterv3.Cluster {
	address, err := parseXDSAddress(cmp.Or(o.XDSAddress, "127.0.0.1:8001"))
	b.fail(err)
	c := &clusterv3.Cluster{
		Name:                 xdsCluster,
		ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STATIC},
		LoadAssignment:       singleLoadAssignment(xdsCluster, address),
		TypedExtensionProtocolOptions: map[string]*anypb.Any{
			"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": b.pack(xdsProtocolOptions()),
		},
	}
	host := address.GetSocketAddress().GetAddress()
	if _, err := netip.ParseAddr(host); err != nil && host != "" {
		// With every address of the name, a reconnect tries another replica.
		c.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STRICT_DNS}
		c.DnsLookupFamily = clusterv3.Cluster_V4_PREFERRED
	}
	if o.TLS != nil {
		c.TransportSocket = b.transportSocket("envoy.transport_sockets.tls", b.upstreamTLSContext(o.TLS, host))
	}
	return c
}

// xdsProtocolOptions is HTTP/2 with pings. Without them, an Envoy whose Portico
// vanished with its node would wait on the dead stream for good.
func xdsProtocolOptions() *upstreamhttpv3.HttpProtocolOptions {
	return &upstreamhttpv3.HttpProtocolOptions{UpstreamProtocolOptions: &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig_{
		ExplicitHttpConfig: &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig{
			ProtocolConfig: &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig_Http2ProtocolOptions{
				Http2ProtocolOptions: &corev3.Http2ProtocolOptions{ConnectionKeepalive: &corev3.KeepaliveSettings{
					Interval: durationpb.New(30 * time.Second),
					Timeout:  durationpb.New(20 * time.Second),
				}},
			},
		},
	}}
}

func parseXDSAddress(s string) (*corev3.Address, error) {
	if path, ok := strings.CutPrefix(s, "unix:"); ok {
		if path = strings.TrimPrefix(path, "//"); path == "" {
			return nil, fmt.Errorf("xDS address %q has no path", s)
		}
		return pipeAddress(path), nil
	}
	host, port, err := net.SplitHostPort(s)
	if err != nil || strings.ContainsAny(host, "/ ") {
		return nil, fmt.Errorf("xDS address %q is not HOST:PORT or unix:PATH", s)
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return nil, fmt.Errorf("xDS address %q has no port from 1 to %d", s, math.MaxUint16)
	}
	// ":8001" is how Portico may be told to listen, so it means this host.
	return socketAddress(cmp.Or(host, loopback.String()), uint16(number)), nil
}
