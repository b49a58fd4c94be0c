package publish

import (
	"fmt"
	"net"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/runtime"
)

// BenchmarkEndpointChange times one change of an EndpointSlice, from the decoded
// object until a delta client on loopback has the response.
func BenchmarkEndpointChange(b *testing.B) {
	for _, ports := range []int{200, 2000, 20_000} {
		b.Run(fmt.Sprint("ports=", ports), func(b *testing.B) {
			p := newPipeline(zap.NewNop())
			var objects []runtime.Object
			for n := range ports {
				objects = append(objects, service(n, "true"), slice(n, 0))
			}
			p.see(objects...)
			receive := followClusters(b, p)
			receive()

			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				p.see(slice(i%ports, 1+i/ports))
				if n := receive(); n != 1 {
					b.Fatalf("the response has %d clusters", n)
				}
			}
		})
	}
}

// followClusters returns a function that takes and accepts the next response,
// and counts its resources.
func followClusters(b *testing.B, p *pipeline) func() int {
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	go func() { _ = p.server.Serve(b.Context(), l, nil) }()
	conn, err := grpc.NewClient(l.Addr().String(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1<<30)))
	must(err)
	b.Cleanup(func() { _ = conn.Close() })
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(b.Context())
	must(err)
	const clusters = "type.googleapis.com/envoy.config.cluster.v3.Cluster"
	must(stream.Send(&discoveryv3.DeltaDiscoveryRequest{Node: &corev3.Node{Id: "bench"}, TypeUrl: clusters}))
	return func() int {
		response, err := stream.Recv()
		must(err)
		must(stream.Send(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: clusters, ResponseNonce: response.GetNonce()}))
		return len(response.GetResources())
	}
}
