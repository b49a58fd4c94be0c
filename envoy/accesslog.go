package envoy

import (
	"maps"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	streamv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/stream/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/portico-proxy/portico/internal/model"
)

// logNamespace holds the metadata of clusters and hosts that only the log reads.
const logNamespace = "portico"

// serviceOfCluster names the Service on a listener that many share.
const serviceOfCluster = "%CLUSTER_METADATA(" + logNamespace + ":service)%"

func (o *Options) logsShared() bool { return o.AccessLog || o.SharedAccessLog }

// logsAnything decides whether clusters carry names, which cost Envoy memory.
func (o *Options) logsAnything() bool {
	return o.AccessLog || o.SharedAccessLog && (o.SNIPort != 0 || o.TunnelPort != 0)
}

// accessLog writes a line of JSON to stdout when a connection ends. For TCP it
// is the listener's and not a chain's, so that it sees denied clients too.
// extra adds to the fields that all protocols have, or replaces them.
func (b *builder) accessLog(protocol, service string, extra map[string]string) []*accesslogv3.AccessLog {
	fields := map[string]string{
		"time":           "%START_TIME%",
		"protocol":       protocol,
		"client":         "%DOWNSTREAM_REMOTE_ADDRESS%",
		"listener":       "%DOWNSTREAM_LOCAL_ADDRESS%",
		"service":        service,
		"pod":            "%UPSTREAM_METADATA(" + logNamespace + ":pod)%",
		"origin":         "%UPSTREAM_METADATA(" + logNamespace + ":origin)%",
		"upstream":       "%UPSTREAM_HOST%",
		"bytes_received": "%BYTES_RECEIVED%",
		"bytes_sent":     "%BYTES_SENT%",
		"duration_ms":    "%DURATION%",
		// Why it ended: Envoy's response flags, which are "-" for a plain close, and
		// the details if it has any. For TCP an idle timeout is a plain close too:
		// Envoy 1.36 rejects the format that would tell them apart.
		"ended":            "%RESPONSE_FLAGS_LONG%",
		"details":          "%RESPONSE_CODE_DETAILS%",
		"upstream_failure": "%UPSTREAM_TRANSPORT_FAILURE_REASON%",
	}
	maps.Copy(fields, extra)
	return []*accesslogv3.AccessLog{{
		Name: "envoy.access_loggers.stdout",
		ConfigType: &accesslogv3.AccessLog_TypedConfig{TypedConfig: b.pack(&streamv3.StdoutAccessLog{
			AccessLogFormat: &streamv3.StdoutAccessLog_LogFormat{LogFormat: &corev3.SubstitutionFormatString{
				Format: &corev3.SubstitutionFormatString_JsonFormat{JsonFormat: stringStruct(fields)},
			}},
		})},
	}}
}

// originLogMetadata names the pod, and also where it is from if that is a member
// of a pool or another cluster. It is nil if neither is known.
func originLogMetadata(service model.Name, o model.Origin) *structpb.Struct {
	fields := map[string]string{}
	if o.Pod != "" {
		fields["pod"] = o.Pod
	}
	switch {
	case o.Cluster != "":
		fields["origin"] = o.Service.String() + "@" + o.Cluster
	case o.Service != service && o.Service != model.Name{}:
		fields["origin"] = o.Service.String()
	}
	if len(fields) == 0 {
		return nil
	}
	return stringStruct(fields)
}
