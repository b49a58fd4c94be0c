package envoy

import (
	"cmp"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	metricsv3 "github.com/envoyproxy/go-control-plane/envoy/config/metrics/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	healthcheckv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/health_check/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/portico-proxy/portico/internal/model"
)

// These are nodeport-proxy's prefixes, which its dashboards read.
const (
	tcpStatPrefix    = "ingress_tcp"
	tunnelStatPrefix = "ingress_http"
)

// statsListener serves /healthz, and the two pages of stats from Envoy's admin
// interface.
func (b *builder) statsListener() *listenerv3.Listener {
	// The filter answers on the worker, so a long scrape does not delay it. It
	// says 503 between the admin's /healthcheck/fail and /healthcheck/ok.
	healthz := b.httpFilter("envoy.filters.http.health_check", &healthcheckv3.HealthCheck{
		PassThroughMode: wrapperspb.Bool(false),
		Headers:         headerMatchers(":path", regexMatcher(`/healthz(\?.*)?`)),
	})
	hcm := b.httpConnectionManager(model.StatsListener, 2*time.Minute, healthz)
	hcm.RouteSpecifier = &hcmv3.HttpConnectionManager_RouteConfig{RouteConfig: &routev3.RouteConfiguration{
		// Otherwise Envoy rejects the listener if it comes before its cluster.
		ValidateClusters: wrapperspb.Bool(false),
		VirtualHosts: []*routev3.VirtualHost{{
			Name:    model.StatsListener,
			Domains: []string{"*"},
			Routes:  []*routev3.Route{adminRoute("/stats"), adminRoute("/stats/prometheus")},
		}},
	}}

	l := b.tcpListener(model.StatsListener, b.StatsAddresses, b.StatsPort, false)
	l.FilterChains = b.httpFilterChains(hcm)
	if b.AcceptProxy {
		// A load balancer's checks bring the header; the kubelet's and Prometheus's do not.
		l.ListenerFilters = []*listenerv3.ListenerFilter{b.proxyProtocolFilter(true)}
	}
	// An Envoy at its limits is when probes and stats matter most.
	l.IgnoreGlobalConnLimit = true
	l.BypassOverloadManager = true
	return l
}

// adminRoute passes a GET of exactly this path, with any query. A prefix would
// open the whole admin interface, by way of "/stats/../".
func adminRoute(path string) *routev3.Route {
	return &routev3.Route{
		Match: &routev3.RouteMatch{
			PathSpecifier: &routev3.RouteMatch_Path{Path: path},
			Headers:       headerMatchers(":method", exactMatcher("GET")),
		},
		Action: &routev3.Route_Route{Route: &routev3.RouteAction{
			ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: model.StatsListener},
			Timeout:          durationpb.New(time.Minute), // full stats of many ports take a while
		}},
	}
}

func headerMatchers(name string, m *matcherv3.StringMatcher) []*routev3.HeaderMatcher {
	return []*routev3.HeaderMatcher{{Name: name, HeaderMatchSpecifier: &routev3.HeaderMatcher_StringMatch{StringMatch: m}}}
}

func (b *builder) adminCluster() *clusterv3.Cluster {
	return &clusterv3.Cluster{
		Name:                 model.StatsListener,
		ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STATIC},
		LoadAssignment:       singleLoadAssignment(model.StatsListener, adminAddress(b.AdminPort, b.AdminSocket)),
	}
}

func adminAddress(port uint16, socket string) *corev3.Address {
	if socket != "" {
		return pipeAddress(socket)
	}
	return socketAddress(loopback.String(), cmp.Or(port, defaultAdminPort))
}

// leanStatsMatcher keeps the stats that matter at layer 4. Envoy's default is some
// hundreds of series a port, most of them about HTTP. At 2,000 TCP ports a scrape
// grows by 0.17 MB with each name that every port has.
func leanStatsMatcher(legacy bool) *metricsv3.StatsMatcher {
	prefixes := []string{
		"server.", "listener_manager.", "cluster_manager.", "control_plane.", "overload.",
		"tcp." + tcpStatPrefix + ".", "http." + tunnelStatPrefix + ".",
	}
	suffixes := []string{
		// For each cluster.
		".membership_healthy", ".membership_total",
		".upstream_cx_active", ".upstream_cx_total",
		".upstream_cx_rx_bytes_total", ".upstream_cx_tx_bytes_total",
		".upstream_cx_connect_fail", ".upstream_cx_none_healthy", ".upstream_cx_overflow",
		".upstream_cx_connect_timeout", ".upstream_cx_connect_attempts_exceeded", ".upstream_rq_total", ".upstream_rq_retry_limit_exceeded",
		// For each UDP cluster: datagrams lost between Envoy and the pods.
		".udp.sess_rx_errors", ".udp.sess_tx_errors", ".udp.sess_rx_datagrams_dropped",
		// For each TCP listener: denied clients.
		".no_filter_chain_match",
		// For each listener that ends TLS: handshakes, and the ways in which they fail.
		".ssl.handshake", ".ssl.connection_error", ".ssl.fail_verify_no_cert", ".ssl.fail_verify_error", ".ssl.fail_verify_cert_hash",
		// For each UDP listener: sessions, and denied datagrams.
		".downstream_sess_active", ".downstream_sess_total", ".downstream_sess_no_route",
		// For each UDP listener: datagrams lost between the clients and Envoy.
		".downstream_rx_datagram_dropped", ".downstream_sess_rx_errors", ".downstream_sess_tx_errors",
	}
	// For each TCP listener, and not once more for each of its workers.
	patterns := []*matcherv3.StringMatcher{regexMatcher(`listener\.[^.]+\.downstream_cx_active`)}
	for _, prefix := range prefixes {
		patterns = append(patterns, &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Prefix{Prefix: prefix}})
	}
	for _, suffix := range suffixes {
		patterns = append(patterns, &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Suffix{Suffix: suffix}})
	}
	if legacy {
		patterns = append(patterns, regexMatcher(`cluster\.[^.]+\.(membership|upstream_cx|upstream_rq)_.*`))
	}
	return &metricsv3.StatsMatcher{
		StatsMatcher: &metricsv3.StatsMatcher_InclusionList{InclusionList: &matcherv3.ListStringMatcher{Patterns: patterns}},
	}
}
