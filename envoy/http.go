package envoy

import (
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// httpConnectionManager is what the stats and tunnel listeners have in common.
// It speaks HTTP/1 and cleartext HTTP/2, and still lacks its routes.
func (b *builder) httpConnectionManager(prefix string, idle time.Duration, filter *hcmv3.HttpFilter) *hcmv3.HttpConnectionManager {
	return &hcmv3.HttpConnectionManager{
		StatPrefix: prefix,
		HttpFilters: []*hcmv3.HttpFilter{
			filter,
			// Stats by response code would be made for each cluster. They come with
			// upstream_rq_time, which nodeport-proxy's dashboard reads.
			b.httpFilter("envoy.filters.http.router", &routerv3.Router{DynamicStats: wrapperspb.Bool(b.LegacyStats)}),
		},
		// Otherwise a client could name its own address in X-Forwarded-For.
		UseRemoteAddress: wrapperspb.Bool(true),
		// The first drops a client that starts a request and never finishes it,
		// and the second one that sends nothing.
		RequestHeadersTimeout:     durationpb.New(10 * time.Second),
		CommonHttpProtocolOptions: &corev3.HttpProtocolOptions{IdleTimeout: durationpb.New(idle)},
		// HAProxy's checks, and the CONNECT of netcat and socat, are HTTP/1.0.
		HttpProtocolOptions: &corev3.Http1ProtocolOptions{AcceptHttp_10: true, DefaultHostForHttp_10: "envoy"},
	}
}

func (b *builder) httpFilter(name string, config message) *hcmv3.HttpFilter {
	return &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: b.pack(config)}}
}

func (b *builder) httpFilterChains(hcm *hcmv3.HttpConnectionManager) []*listenerv3.FilterChain {
	return []*listenerv3.FilterChain{{Name: "http", Filters: b.networkFilters("envoy.filters.network.http_connection_manager", hcm)}}
}
