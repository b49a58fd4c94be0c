package e2e

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/portico-proxy/portico/e2e/rig"
)

// clusterSums returns a hash of each cluster's bytes, as Portico sends them.
func clusterSums(t *testing.T, portico *rig.Portico) map[string]string {
	t.Helper()
	portico.WaitReady()
	conn, err := grpc.NewClient("passthrough:///"+portico.XDS.String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	rig.Must(t, err)
	defer conn.Close()
	ads, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(t.Context())
	rig.Must(t, err)
	rig.Must(t, ads.Send(&discoveryv3.DiscoveryRequest{Node: &corev3.Node{Id: "kube"}, TypeUrl: "type.googleapis.com/envoy.config.cluster.v3.Cluster"}))
	response, err := ads.Recv()
	rig.Must(t, err)
	sums := map[string]string{}
	for _, resource := range response.Resources {
		var cluster clusterv3.Cluster
		rig.Must(t, resource.UnmarshalTo(&cluster))
		sums[cluster.Name] = fmt.Sprintf("%x", sha256.Sum256(resource.Value))[:12]
	}
	return sums
}

// Envoy replaces a cluster whose bytes change, and a failover cannot close the
// connections that the replaced cluster had. Envoys outlive an upgrade of Portico,
// so a new default anywhere between the annotations and the wire would leave
// clients on an old primary. These sums are the first release's: the test passes
// with PORTICO_BIN set to that binary.
func TestActivePassiveClusterBytesArePinned(t *testing.T) {
	t.Parallel()
	var manifests strings.Builder
	for i, annotations := range []string{
		"portico/active: elect",
		"portico/active: exclusive",
		`portico/active: probe, portico/health-check: "http:8008/primary"`,
		`portico/active: elect, portico/connect-timeout: 1s, portico/max-connections: "50", portico/proxy-protocol: v2`,
		`portico/active: probe, portico/health-check: "tcp:8008", portico/balance: source-ip, portico/proxy-protocol: v1`,
		`portico/active: probe, portico/health-check: tcp, portico/balance: least-connections`,
	} {
		fmt.Fprintf(&manifests, `---
apiVersion: v1
kind: Service
metadata: {name: db, namespace: case-%[1]d, annotations: {portico/expose: "500%[1]d:53", %[2]s}}
spec: {ports: [{name: tcp, port: 53}, {name: udp, port: 53, protocol: UDP}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: db, namespace: case-%[1]d, labels: {kubernetes.io/service-name: db}}
addressType: IPv4
ports: [{name: tcp, port: 53}, {name: udp, port: 53, protocol: UDP}]
endpoints: [{addresses: [10.244.0.1], targetRef: {kind: Pod, name: db-0}}]
`, i, annotations)
	}
	path := rig.File(t, "services.yaml", manifests.String())
	plain := clusterSums(t, rig.PorticoOnFiles(t, path, rig.Options{}))
	logged := clusterSums(t, rig.PorticoOnFiles(t, path, rig.Options{Args: []string{"-access-log"}}))
	for name, want := range map[string]string{
		"case-0/db-53":     "b732154c1938 61ed09177c25",
		"case-0/db-53-udp": "20a981f67a3f dfa53730028a",
		"case-1/db-53":     "2c3297ee34db 6b948fd90478",
		"case-1/db-53-udp": "b985634364d1 04b53dda834d",
		"case-2/db-53":     "a9fe5ede5f14 9a1024ce7e21",
		"case-2/db-53-udp": "dd4c7e5a7c4d e6455bcc25ce",
		"case-3/db-53":     "1e57404bfaf6 50d8d91d92ff",
		"case-3/db-53-udp": "1db3fc634b7c 197bd7f90c10",
		"case-4/db-53":     "c99e93b013f9 fb7909bf1249",
		"case-4/db-53-udp": "69ec519245d2 d31950bae2f5",
		"case-5/db-53":     "be9b3e27f79a 4f7ed6654edc",
		"case-5/db-53-udp": "6a286048f121 89550b659170",
	} {
		if got := plain[name] + " " + logged[name]; got != want {
			t.Errorf("%s: got %q, want %q: an upgrade would put its connections out of a failover's reach", name, got, want)
		}
	}
}
