package envoy

import (
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	tlsinspectorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/tls_inspector/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/portico-proxy/portico/internal/model"
)

// handshakeTimeout starts at the ClientHello. The wait for that is the listener's,
// which is 15 s by Envoy's default.
const handshakeTimeout = 10 * time.Second

// The types of the TLVs in a PROXY protocol v2 header. Envoy cannot write the nested
// PP2_TYPE_SSL, so the subject has the first type that is left to applications.
const (
	serverNameTLV    = 0x02 // PP2_TYPE_AUTHORITY
	clientSubjectTLV = 0xE0
)

// tlsInspector reads the server name, which the handshake itself does not record.
func (b *builder) tlsInspector() *listenerv3.ListenerFilter {
	return b.listenerFilter("envoy.filters.listener.tls_inspector", &tlsinspectorv3.TlsInspector{})
}

// endTLS makes a filter chain end TLS, if its route does.
func (b *builder) endTLS(c *listenerv3.FilterChain, r *model.Route) {
	if r.TLS.On {
		c.TransportSocket = b.transportSocket("envoy.transport_sockets.tls", b.downstreamTLSContext(r))
		c.TransportSocketConnectTimeout = durationpb.New(handshakeTimeout)
	}
}

// downstreamTLSContext has a check of clients even if they need no certificate. That
// is how SDS can reject new clients while the chain keeps its bytes.
func (b *builder) downstreamTLSContext(r *model.Route) *tlsv3.DownstreamTlsContext {
	secret := func(name string) *tlsv3.SdsSecretConfig {
		if b.static {
			return &tlsv3.SdsSecretConfig{Name: name}
		}
		return &tlsv3.SdsSecretConfig{Name: name, SdsConfig: adsConfigSource()}
	}
	certificate, clients := model.SDSNames(r.Backend, r.TLS.ClientCertificates)
	tls := &tlsv3.DownstreamTlsContext{
		CommonTlsContext: &tlsv3.CommonTlsContext{
			TlsParams:                      &tlsv3.TlsParameters{TlsMinimumProtocolVersion: tlsv3.TlsParameters_TLSv1_2},
			TlsCertificateSdsSecretConfigs: []*tlsv3.SdsSecretConfig{secret(certificate)},
			ValidationContextType:          &tlsv3.CommonTlsContext_ValidationContextSdsSecretConfig{ValidationContextSdsSecretConfig: secret(clients)},
		},
		// Envoy warns that the default will change for a chain with a validation context.
		RequireClientCertificate: wrapperspb.Bool(r.TLS.ClientCertificates),
		// A cache of sessions would let clients fill Envoy's memory. Tickets take none.
		DisableStatefulSessionResumption: true,
	}
	if r.TLS.ALPN != "" {
		tls.CommonTlsContext.AlpnProtocols = strings.Split(r.TLS.ALPN, ",")
	}
	if r.TLS.ClientCertificates {
		// A ticket would outlive the client's certificate.
		tls.SessionTicketKeysType = &tlsv3.DownstreamTlsContext_DisableStatelessSessionResumption{DisableStatelessSessionResumption: true}
	}
	return tls
}

// afterHandshake makes the proxy of a route that ends TLS dial a pod only for a client
// that has passed. Envoy 1.36 ignores that, and dials at once. The TLVs are always
// there, so that an edit of portico/proxy-protocol is the cluster's alone.
func afterHandshake(proxy *tcpproxyv3.TcpProxy, r *model.Route) *tcpproxyv3.TcpProxy {
	if !r.TLS.On {
		return proxy
	}
	tlv := func(kind uint32, format string) *corev3.TlvEntry {
		text := &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: format}}
		return &corev3.TlvEntry{Type: kind, FormatString: &corev3.SubstitutionFormatString{
			Format: &corev3.SubstitutionFormatString_TextFormatSource{TextFormatSource: text}, OmitEmptyValues: true,
		}}
	}
	proxy.UpstreamConnectMode = tcpproxyv3.UpstreamConnectMode_ON_DOWNSTREAM_TLS_HANDSHAKE
	proxy.MaxEarlyDataBytes = wrapperspb.UInt32(0)
	proxy.ProxyProtocolTlvs = []*corev3.TlvEntry{tlv(serverNameTLV, "%REQUESTED_SERVER_NAME%"), tlv(clientSubjectTLV, "%DOWNSTREAM_PEER_SUBJECT%")}
	// By default a PROXY header from a load balancer would keep them out.
	proxy.ProxyProtocolTlvMergePolicy = tcpproxyv3.ProxyProtocolTlvMergePolicy_OVERWRITE_BY_TYPE_IF_EXISTS_OR_ADD
	return proxy
}

// handshakeProxySocket sends a PROXY v2 header with the TLVs of afterHandshake.
func (b *builder) handshakeProxySocket() *corev3.TransportSocket {
	return b.proxySocket(&corev3.ProxyProtocolConfig{
		Version: corev3.ProxyProtocolConfig_V2,
		PassThroughTlvs: &corev3.ProxyProtocolPassThroughTLVs{
			MatchType: corev3.ProxyProtocolPassThroughTLVs_INCLUDE, TlvType: []uint32{serverNameTLV, clientSubjectTLV},
		},
	})
}
