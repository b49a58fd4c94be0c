package envoy

import (
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
)

// xdsCluster is the bootstrap's cluster that leads to Portico. The name is the
// one in nodeport-proxy's bootstrap.
const xdsCluster = "xds_cluster"

// WithoutADS edits a resource in place for an Envoy that has no ADS stream: the
// sources of its endpoints, routes and secrets then point at the cluster xds_cluster.
func WithoutADS(m proto.Message) {
	switch m := m.(type) {
	case *clusterv3.Cluster:
		replaceADSSource(m.GetEdsClusterConfig().GetEdsConfig())
	case *listenerv3.Listener:
		for _, chain := range m.GetFilterChains() {
			editPacked(chain.GetTransportSocket().GetTypedConfig(), replaceSDSSources)
			for _, filter := range chain.GetFilters() {
				editPacked(filter.GetTypedConfig(), replaceRDSSource)
			}
		}
	}
}

// editPacked edits a packed message in place, if it is of the type that edit takes.
func editPacked[M proto.Message](packed *anypb.Any, edit func(M)) {
	var wanted M
	if !packed.MessageIs(wanted) {
		return
	}
	if m, err := packed.UnmarshalNew(); err == nil {
		edit(m.(M))
		_ = packInto(packed, m) // what was just decoded can be encoded
	}
}

func replaceSDSSources(tls *tlsv3.DownstreamTlsContext) {
	common := tls.GetCommonTlsContext()
	for _, secret := range append(common.GetTlsCertificateSdsSecretConfigs(), common.GetValidationContextSdsSecretConfig()) {
		replaceADSSource(secret.GetSdsConfig())
	}
}

func replaceRDSSource(hcm *hcmv3.HttpConnectionManager) {
	replaceADSSource(hcm.GetRds().GetConfigSource())
}

func replaceADSSource(source *corev3.ConfigSource) {
	if source.GetAds() != nil {
		source.ConfigSourceSpecifier = &corev3.ConfigSource_ApiConfigSource{ApiConfigSource: apiConfigSource(corev3.ApiConfigSource_GRPC)}
	}
}

func adsConfigSource() *corev3.ConfigSource {
	return &corev3.ConfigSource{
		ResourceApiVersion:    corev3.ApiVersion_V3,
		ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}},
	}
}

func apiConfigSource(apiType corev3.ApiConfigSource_ApiType) *corev3.ApiConfigSource {
	return &corev3.ApiConfigSource{
		ApiType:             apiType,
		TransportApiVersion: corev3.ApiVersion_V3,
		// The node lists all of Envoy's extensions, and would be in every ACK.
		SetNodeOnFirstMessageOnly: true,
		GrpcServices: []*corev3.GrpcService{{TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{
			ClusterName: xdsCluster,
			// By default Envoy may take 30 s to find that Portico is back.
			RetryPolicy: &corev3.RetryPolicy{RetryBackOff: &corev3.BackoffStrategy{
				BaseInterval: durationpb.New(100 * time.Millisecond),
				MaxInterval:  durationpb.New(time.Second),
			}},
		}}}},
	}
}
