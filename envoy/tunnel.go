package envoy

import (
	"math"
	"net/netip"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/portico-proxy/portico/internal/model"
)

const rbacFilter = "envoy.filters.http.rbac"

// tunnelListener ends CONNECT requests. Its routes come by RDS, because a change
// of inline ones would close every tunnel; only a static configuration reads routes.
func (b *builder) tunnelListener(routes *routev3.RouteConfiguration) *listenerv3.Listener {
	// This filter lets everyone in. A virtual host overrides it.
	hcm := b.httpConnectionManager(tunnelStatPrefix, b.TunnelConnectionIdleTimeout, b.httpFilter(rbacFilter, &httprbacv3.RBAC{}))
	hcm.UpgradeConfigs = []*hcmv3.HttpConnectionManager_UpgradeConfig{{UpgradeType: "CONNECT"}}
	// The default of five minutes would end quiet tunnels. Each route has its own.
	hcm.StreamIdleTimeout = durationpb.New(0)
	// By default an HTTP/1 client learns a second late that the pod has closed,
	// and loses the rest of the data if it does not read for as long.
	hcm.DelayedCloseTimeout = durationpb.New(0)
	hcm.Http2ProtocolOptions = &corev3.Http2ProtocolOptions{
		// An agent may carry all of its tunnels on one connection.
		MaxConcurrentStreams: wrapperspb.UInt32(math.MaxInt32),
		// A stream's window is its buffer, but also all that it can have in flight
		// on a long path. The connection's is wide, so that some stalled tunnels
		// do not hold up the rest.
		InitialStreamWindowSize:     b.streamWindow(),
		InitialConnectionWindowSize: wrapperspb.UInt32(256 << 20),
	}
	if b.logsShared() {
		hcm.AccessLog = b.accessLog("tunnel", serviceOfCluster, map[string]string{"host": "%REQ(:AUTHORITY)%", "status": "%RESPONSE_CODE%"})
	}
	if b.static {
		hcm.RouteSpecifier = &hcmv3.HttpConnectionManager_RouteConfig{RouteConfig: routes}
	} else {
		hcm.RouteSpecifier = &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{
			RouteConfigName: model.TunnelingListener,
			ConfigSource:    adsConfigSource(),
		}}
	}
	l := b.tcpListener(model.TunnelingListener, b.BindAddresses, b.TunnelPort, b.AcceptProxy)
	l.FilterChains = b.httpFilterChains(hcm)
	return l
}

func (b *builder) tunnelVirtualHost(r *model.Route) *routev3.VirtualHost {
	// To Envoy, the name with a trailing dot is another name.
	host := &routev3.VirtualHost{Name: r.Host, Domains: []string{r.Host}}
	if name, port, ok := strings.Cut(r.Host, ":"); ok {
		host.Domains = append(host.Domains, name+".:"+port)
	}
	if r.Backend != "" {
		host.Routes = []*routev3.Route{{
			Match:  &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_ConnectMatcher_{ConnectMatcher: &routev3.RouteMatch_ConnectMatcher{}}},
			Action: &routev3.Route_Route{Route: tunnelRouteAction(r)},
		}}
	}
	if b.restricted(r) || r.Denied != nil {
		host.TypedPerFilterConfig = map[string]*anypb.Any{rbacFilter: b.pack(b.rbacPerRoute(r))}
	}
	return host
}

// tunnelRouteAction does for a tunnel what tcpProxy does for a connection.
func tunnelRouteAction(r *model.Route) *routev3.RouteAction {
	return &routev3.RouteAction{
		ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: r.Backend},
		// With a ConnectConfig the pod gets the payload, and not the request.
		UpgradeConfigs: []*routev3.RouteAction_UpgradeConfig{{UpgradeType: "CONNECT", ConnectConfig: &routev3.RouteAction_UpgradeConfig_ConnectConfig{}}},
		// By default a pod has 15 s to finish once the client has.
		Timeout:     durationpb.New(0),
		IdleTimeout: durationpb.New(r.IdleTimeout),
		RetryPolicy: &routev3.RetryPolicy{
			RetryOn:    "connect-failure",
			NumRetries: wrapperspb.UInt32(connectAttempts - 1),
			RetryBackOff: &routev3.RetryPolicy_RetryBackOff{
				BaseInterval: durationpb.New(firstRetryPause),
				MaxInterval:  durationpb.New(maxRetryPause),
			},
		},
		HashPolicy: []*routev3.RouteAction_HashPolicy{{PolicySpecifier: &routev3.RouteAction_HashPolicy_ConnectionProperties_{
			ConnectionProperties: &routev3.RouteAction_HashPolicy_ConnectionProperties{SourceIp: true},
		}}},
	}
}

func (b *builder) rbacPerRoute(r *model.Route) *httprbacv3.RBACPerRoute {
	policy := &rbacv3.Policy{Permissions: []*rbacv3.Permission{{Rule: &rbacv3.Permission_Any{Any: true}}}}
	policy.Principals = b.principals(withMappedForms(r.Sources, b.AcceptProxy))
	if r.Denied != nil {
		all := []*rbacv3.Principal{{Identifier: &rbacv3.Principal_NotId{NotId: anyOf(b.principals(deniedRanges(r, b.AcceptProxy)))}}}
		if r.Sources != nil {
			all = append(all, anyOf(policy.Principals))
		}
		policy.Principals = []*rbacv3.Principal{{Identifier: &rbacv3.Principal_AndIds{AndIds: &rbacv3.Principal_Set{Ids: all}}}}
	}
	return &httprbacv3.RBACPerRoute{Rbac: &httprbacv3.RBAC{Rules: &rbacv3.RBAC{
		Action:   rbacv3.RBAC_ALLOW,
		Policies: map[string]*rbacv3.Policy{"source-ranges": policy},
	}}}
}

func (b *builder) principals(ranges []netip.Prefix) []*rbacv3.Principal {
	var principals []*rbacv3.Principal
	for _, each := range ranges {
		// RemoteIp follows a PROXY header; DirectRemoteIp would be the load balancer.
		principals = append(principals, &rbacv3.Principal{Identifier: &rbacv3.Principal_RemoteIp{RemoteIp: b.cidrRange(each)}})
	}
	return principals
}

func anyOf(principals []*rbacv3.Principal) *rbacv3.Principal {
	return &rbacv3.Principal{Identifier: &rbacv3.Principal_OrIds{OrIds: &rbacv3.Principal_Set{Ids: principals}}}
}
