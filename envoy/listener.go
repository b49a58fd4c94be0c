package envoy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	proxyprotocolv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/proxy_protocol/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/portico-proxy/portico/internal/model"
)

const (
	// bufferLimit is as fast as Envoy's default of 1 MiB, and a stalled
	// connection holds a quarter of the memory.
	bufferLimit = 256 << 10

	// Under source-ip and least-connections every attempt goes to the same pod
	// until that pod is ejected, and the news of an ejection takes a moment to
	// reach the worker. So the attempts outnumber ejectAfter, with growing
	// pauses between them.
	connectAttempts = 8
	firstRetryPause = 5 * time.Millisecond
	maxRetryPause   = 250 * time.Millisecond
)

// serviceListener is the listener of a port that one Service has to itself.
func (b *builder) serviceListener(service model.Name, f *model.Frontend) *listenerv3.Listener {
	if len(f.Routes) != 1 {
		b.fail(fmt.Errorf("%d routes on a port that is not shared", len(f.Routes)))
		return nil
	}
	var l *listenerv3.Listener
	if f.Port.Protocol == model.UDP {
		l = b.udpListener(service, f)
	} else {
		l = b.tcpListener(f.Name, f.Addresses, f.Port.Number, f.AcceptProxy)
		l.FilterChains = b.filterChains(&f.Routes[0], f.AcceptProxy)
		if f.Routes[0].TLS.On {
			l.ListenerFilters = append(l.ListenerFilters, b.tlsInspector())
		}
		if b.AccessLog {
			l.AccessLog = b.accessLog("tcp", service.String(), nil)
		}
	}
	if f.Freebind {
		l.Freebind = wrapperspb.Bool(true)
	}
	return l
}

// listener has what the listeners of both protocols have in common.
func (b *builder) listener(name string, addresses []netip.Addr, port model.Port) *listenerv3.Listener {
	l := &listenerv3.Listener{Name: name, StatPrefix: statPrefix(name)}
	for i, addr := range withoutOverlap(addresses) {
		a := b.address(netip.AddrPortFrom(addr, port.Number))
		a.GetSocketAddress().Ipv4Compat = addr == netip.IPv6Unspecified()
		if port.Protocol == model.UDP {
			a.GetSocketAddress().Protocol = corev3.SocketAddress_UDP
		}
		if i == 0 {
			l.Address = a
		} else {
			l.AdditionalAddresses = append(l.AdditionalAddresses, &listenerv3.AdditionalAddress{Address: a})
		}
	}
	if l.Address == nil {
		b.fail(errors.New("no address to bind"))
	}
	if b.Handover && port.Protocol == model.TCP {
		l.TrafficDirection = corev3.TrafficDirection_INBOUND // Envoy can stop these apart from the others.
	}
	if b.ExclusivePorts {
		// Two processes that both set SO_REUSEPORT, as Envoy does by default,
		// split a port's clients between them and neither sees an error.
		l.EnableReusePort = wrapperspb.Bool(false)
	}
	return l
}

// statPrefix names a listener's stats after the listener, and so after its Service.
// The listeners for a node's other addresses share the prefix, because the dots of
// an address would split the name.
func statPrefix(listener string) string {
	_, plain, _ := model.Owner(listener)
	return plain
}

// withoutOverlap sorts addresses, and drops those that a wildcard among them
// covers: binding both would clash.
func withoutOverlap(addresses []netip.Addr) []netip.Addr {
	if slices.Contains(addresses, netip.IPv6Unspecified()) {
		return []netip.Addr{netip.IPv6Unspecified()}
	}
	sorted := slices.Compact(slices.SortedFunc(slices.Values(addresses), netip.Addr.Compare))
	if slices.Contains(sorted, netip.IPv4Unspecified()) {
		return slices.DeleteFunc(sorted, func(a netip.Addr) bool { return a.Is4() && !a.IsUnspecified() })
	}
	return sorted
}

// tcpListener is a TCP listener that still lacks its filter chains.
func (b *builder) tcpListener(name string, addresses []netip.Addr, port uint16, requireProxy bool) *listenerv3.Listener {
	l := b.listener(name, addresses, model.Port{Number: port, Protocol: model.TCP})
	l.PerConnectionBufferLimitBytes, l.PerConnectionBufferHighWatermarkTimeout = b.connectionBuffer()
	l.SocketOptions = keepaliveSocketOptions(b.Downstream)
	if requireProxy {
		l.ListenerFilters = append(l.ListenerFilters, b.proxyProtocolFilter(false))
	}
	return l
}

// Linux's numbers for socket options, whatever system Portico itself runs on.
const (
	solSocket, soRcvBuf, soKeepalive, soRxqOvfl       = 1, 8, 9, 40
	ipprotoTCP, tcpKeepIdle, tcpKeepIntvl, tcpKeepCnt = 6, 4, 5, 6
)

func socketOption(level, name int64, value uint32) *corev3.SocketOption {
	return &corev3.SocketOption{Level: level, Name: name, Value: &corev3.SocketOption_IntValue{IntValue: int64(value)}}
}

// keepaliveSocketOptions are for the listening socket, from which connections
// inherit them at no cost. Envoy 1.36 has no setting for this.
func keepaliveSocketOptions(k Keepalive) []*corev3.SocketOption {
	quiet, interval, probes := k.inSeconds()
	return []*corev3.SocketOption{
		socketOption(solSocket, soKeepalive, 1),
		socketOption(ipprotoTCP, tcpKeepIdle, quiet),
		socketOption(ipprotoTCP, tcpKeepIntvl, interval),
		socketOption(ipprotoTCP, tcpKeepCnt, probes),
	}
}

func (b *builder) proxyProtocolFilter(optional bool) *listenerv3.ListenerFilter {
	return b.listenerFilter("envoy.filters.listener.proxy_protocol", &proxyprotocolv3.ProxyProtocol{AllowRequestsWithoutProxyProtocol: optional})
}

func (b *builder) listenerFilter(name string, config message) *listenerv3.ListenerFilter {
	return &listenerv3.ListenerFilter{Name: name, ConfigType: &listenerv3.ListenerFilter_TypedConfig{TypedConfig: b.pack(config)}}
}

func (b *builder) networkFilters(name string, config message) []*listenerv3.Filter {
	return []*listenerv3.Filter{{Name: name, ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: b.pack(config)}}}
}

// filterChains has a chain for each source range, so that revoking a range
// closes only its connections. A client that matches none is closed before a pod
// is dialled; an RBAC filter would let it read the pod's greeting.
func (b *builder) filterChains(r *model.Route, acceptProxy bool) []*listenerv3.FilterChain {
	var filters []*listenerv3.Filter // none: Envoy closes the connection
	if r.Backend != "" {
		filters = b.networkFilters("envoy.filters.network.tcp_proxy", afterHandshake(tcpProxy(r), r))
	}
	chain := func(from string, sources ...*corev3.CidrRange) *listenerv3.FilterChain {
		c := &listenerv3.FilterChain{Name: strings.TrimSpace(r.Host + " from " + from), Filters: filters}
		if r.Host != "" || sources != nil {
			c.FilterChainMatch = &listenerv3.FilterChainMatch{SourcePrefixRanges: sources}
		}
		if r.Host != "" {
			c.FilterChainMatch.ServerNames = []string{r.Host}
		}
		b.endTLS(c, r)
		return c
	}
	var chains []*listenerv3.FilterChain
	if !b.restricted(r) {
		chains = append(chains, chain("anywhere"))
	}
	// The chain of a range inside a denied one would win, with its longer prefix.
	for _, source := range withMappedForms(r.Admitted(), acceptProxy) {
		chains = append(chains, chain(source.String(), b.cidrRange(source)))
	}
	if r.Denied != nil {
		chains = append(chains, b.denyChain(r, acceptProxy))
	}
	return chains
}

// withMappedForms returns ranges in each form that Envoy may see a client in. It
// turns an IPv4-mapped address (::ffff:192.0.2.1) into IPv4 if that comes from a
// socket, but not if it comes from a PROXY header.
func withMappedForms(sources []netip.Prefix, acceptProxy bool) []netip.Prefix {
	if !acceptProxy {
		return sources
	}
	var ranges []netip.Prefix
	for _, source := range sources {
		ranges = append(ranges, source)
		if source.Addr().Is4() {
			ranges = append(ranges, netip.PrefixFrom(netip.AddrFrom16(source.Addr().As16()), mappedIPv4.Bits()+source.Bits()))
		}
	}
	return ranges
}

// restricted reports whether r lets only some clients in.
func (b *builder) restricted(r *model.Route) bool {
	if r.Sources != nil && len(r.Sources) == 0 {
		b.fail(errors.New("an empty list of source ranges"))
	}
	return r.Sources != nil
}

// tcpProxy depends on nothing that the cluster could hold instead: any change
// here closes the chain's connections.
func tcpProxy(r *model.Route) *tcpproxyv3.TcpProxy {
	return &tcpproxyv3.TcpProxy{
		// One prefix for all: the listener and the cluster count for each port.
		StatPrefix:       tcpStatPrefix,
		ClusterSpecifier: &tcpproxyv3.TcpProxy_Cluster{Cluster: r.Backend},
		// Zero must be explicit, because Envoy's default is an hour.
		IdleTimeout:        durationpb.New(r.IdleTimeout),
		MaxConnectAttempts: wrapperspb.UInt32(connectAttempts),
		BackoffOptions: &corev3.BackoffStrategy{
			BaseInterval: durationpb.New(firstRetryPause),
			MaxInterval:  durationpb.New(maxRetryPause),
		},
		// Always there, so that a change of balance is the cluster's alone. Only
		// a hashing cluster reads it.
		HashPolicy: []*typev3.HashPolicy{{PolicySpecifier: &typev3.HashPolicy_SourceIp_{SourceIp: &typev3.HashPolicy_SourceIp{}}}},
	}
}
