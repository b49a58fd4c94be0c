package envoy

import (
	"math"
	"net/netip"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	udpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/udp/udp_proxy/v3"
	networkinputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/portico-proxy/portico/internal/model"
)

// udpListener has no filter chains: any change to it ends all of its sessions.
//
// It keeps the system's receive buffer, and Envoy counts what overflows that. A
// running Envoy cannot take new socket options: it rejects them on an exclusive
// port, and otherwise 1.40 leaves the old socket bound and unread for the drain time.
func (b *builder) udpListener(service model.Name, f *model.Frontend) *listenerv3.Listener {
	r := &f.Routes[0]
	proxy := &udpproxyv3.UdpProxyConfig{
		StatPrefix:           statPrefix(f.Name), // only these stats count sessions and denied datagrams
		RouteSpecifier:       &udpproxyv3.UdpProxyConfig_Matcher{Matcher: b.udpMatcher(r)},
		UpstreamSocketConfig: udpSocketConfig(),
		// Always there, as in tcpProxy.
		HashPolicies: []*udpproxyv3.UdpProxyConfig_HashPolicy{{PolicySpecifier: &udpproxyv3.UdpProxyConfig_HashPolicy_SourceIp{SourceIp: true}}},
	}
	if r.IdleTimeout > 0 { // with zero, a session would end before its first reply
		proxy.IdleTimeout = durationpb.New(r.IdleTimeout)
	}
	if b.AccessLog {
		proxy.AccessLog = b.accessLog("udp", service.String(), map[string]string{
			"bytes_received": "%DYNAMIC_METADATA(udp.proxy.session:bytes_received)%",
			"bytes_sent":     "%DYNAMIC_METADATA(udp.proxy.session:bytes_sent)%",
		})
	}
	l := b.listener(f.Name, f.Addresses, f.Port)
	l.UdpListenerConfig = &listenerv3.UdpListenerConfig{DownstreamSocketConfig: udpSocketConfig()}
	// Envoy always lets the kernel coalesce datagrams, but splits them again only
	// with this. Towards the pods it is the default.
	l.UdpListenerConfig.DownstreamSocketConfig.PreferGro = wrapperspb.Bool(true)
	l.ListenerFilters = []*listenerv3.ListenerFilter{b.listenerFilter("envoy.filters.udp_listener.udp_proxy", proxy)}
	return l
}

// udpSocketConfig lifts the limit of 1,500 bytes, over which datagrams are dropped.
func udpSocketConfig() *corev3.UdpSocketConfig {
	return &corev3.UdpSocketConfig{MaxRxDatagramSize: wrapperspb.UInt64(math.MaxUint16)}
}

// sessionBindConfig gives each session room for a thousand full datagrams from its
// pod. The kernel caps the size at net.core.rmem_max, and takes memory only while
// datagrams wait. Without SO_RXQ_OVFL, those that overflow leave no trace in the stats.
// With it, Envoy counts them again at each of the session's later reads, which is the
// lesser fault. Envoy applies these options from 1.40.
func sessionBindConfig() *corev3.BindConfig {
	return &corev3.BindConfig{SocketOptions: []*corev3.SocketOption{
		socketOption(solSocket, soRcvBuf, 2<<20),
		socketOption(solSocket, soRxqOvfl, 1),
	}}
}

// udpMatcher leads r's clients to its cluster. A datagram from anyone else has
// no route, and is dropped.
func (b *builder) udpMatcher(r *model.Route) *xdsmatcherv3.Matcher {
	matcher := &xdsmatcherv3.Matcher{OnNoMatch: b.udpRoute(r.Backend)}
	if b.restricted(r) {
		matcher = b.sourceMatcher("source-ranges", r.Sources, b.udpRoute(r.Backend))
	}
	if r.Denied == nil {
		return matcher
	}
	deny := b.sourceMatcher("deny-ranges", r.Denied, b.udpRoute(missingCluster))
	deny.OnNoMatch = &xdsmatcherv3.Matcher_OnMatch{OnMatch: &xdsmatcherv3.Matcher_OnMatch_Matcher{Matcher: matcher}}
	return deny
}

// missingCluster never exists. The UDP proxy has no action that drops a datagram,
// but it drops those for a missing cluster, and counts them as having no route.
const missingCluster = "denied"

func (b *builder) udpRoute(cluster string) *xdsmatcherv3.Matcher_OnMatch {
	return &xdsmatcherv3.Matcher_OnMatch{OnMatch: &xdsmatcherv3.Matcher_OnMatch_Action{
		Action: b.matcherExtension("route", &udpproxyv3.Route{Cluster: cluster}),
	}}
}

// sourceMatcher gives the clients in some ranges a route.
func (b *builder) sourceMatcher(name string, ranges []netip.Prefix, route *xdsmatcherv3.Matcher_OnMatch) *xdsmatcherv3.Matcher {
	matched := &xdsmatcherv3.IPMatcher_IPRangeMatcher{OnMatch: route}
	for _, source := range ranges {
		cidr := b.cidrRange(source)
		matched.Ranges = append(matched.Ranges, &xdscorev3.CidrRange{AddressPrefix: cidr.AddressPrefix, PrefixLen: cidr.PrefixLen})
	}
	return &xdsmatcherv3.Matcher{MatcherType: &xdsmatcherv3.Matcher_MatcherTree_{MatcherTree: &xdsmatcherv3.Matcher_MatcherTree{
		Input: b.matcherExtension("envoy.matching.inputs.source_ip", &networkinputsv3.SourceIPInput{}),
		TreeType: &xdsmatcherv3.Matcher_MatcherTree_CustomMatch{
			CustomMatch: b.matcherExtension(name, &xdsmatcherv3.IPMatcher{RangeMatchers: []*xdsmatcherv3.IPMatcher_IPRangeMatcher{matched}}),
		},
	}}}
}
