package publish

import (
	"fmt"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/internal/store"
	"github.com/portico-proxy/portico/xds"
)

func TestTenThousandServicesLeaveNothing(t *testing.T) {
	const rounds, services = 10, 1000
	config := plan.Config{SNIPort: 443, TunnelPort: 8088}
	planner, server := plan.New(config), xds.NewServer(xds.Options{Log: zap.NewNop()})
	p := New(envoy.NewTranslator(envoy.Options{SNIPort: 443, TunnelPort: 8088}), server, nil, store.New(), zap.NewNop())
	resources := acceptEverything(t, server)
	publish := func(want int64) {
		changes, onNode := planner.Flush()
		p.Publish(changes, onNode, time.Now())
		for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(10 * time.Millisecond) {
			if a := p.AckState(); a.ByAll == a.Published && resources.Load() >= want {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("the client got %d resources, want %d; answers: %+v", resources.Load(), want, a)
			}
		}
	}

	var heap [rounds]int64
	var goroutines [rounds]int
	for round := range rounds {
		var keys []plan.Key
		for i := range services {
			service, slice := numbered(round*services + i)
			key, fact := config.Parse("", service)
			planner.Set(key, fact)
			keys = append(keys, key)
			key, fact = config.Parse("", slice)
			planner.Set(key, fact)
			keys = append(keys, key)
		}
		publish(int64(round+1) * services * 2)
		for _, key := range keys {
			planner.Set(key, nil)
		}
		publish(0)

		var stats runtime.MemStats
		runtime.GC() // The second collection empties the pools.
		runtime.GC()
		runtime.ReadMemStats(&stats)
		heap[round], goroutines[round] = int64(stats.HeapObjects), runtime.NumGoroutine()
	}

	// Until round 3 the server's ring of removed names is filling.
	t.Logf("objects on the heap: %v; goroutines: %v", heap, goroutines)
	if grown := heap[rounds-1] - heap[3]; grown > services/4 {
		t.Errorf("6,000 Services left %d objects", grown)
	}
	if grown := goroutines[rounds-1] - goroutines[3]; grown > 2 {
		t.Errorf("six rounds left %d goroutines", grown)
	}
	runtime.KeepAlive(planner)
	runtime.KeepAlive(p)
}

// numbered returns a Service that shares no name or port with another.
func numbered(n int) (*corev1.Service, *discoveryv1.EndpointSlice) {
	meta := metav1.ObjectMeta{Namespace: fmt.Sprint("namespace-", n), Name: "service"}
	service := &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
	service.Annotations = map[string]string{"portico/expose": fmt.Sprint(10_000 + n)}
	if n%8 == 0 {
		service.Annotations["portico/expose"] += ", SNI, Tunneling"
		service.Annotations["portico/hostnames"] = meta.Namespace + ".example.com"
		service.Annotations["portico/balance"] = "least-connections"
	}
	meta.Labels = map[string]string{discoveryv1.LabelServiceName: meta.Name}
	return service, &discoveryv1.EndpointSlice{
		ObjectMeta: meta, AddressType: discoveryv1.AddressTypeIPv4,
		Ports: []discoveryv1.EndpointPort{{Port: new(int32(80))}}, Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"10.0.0.1"}}},
	}
}

// acceptEverything connects a delta client, and counts the resources that it gets.
func acceptEverything(t *testing.T, server *xds.Server) *atomic.Int64 {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	go func() { _ = server.Serve(t.Context(), l, nil) }()
	conn, err := grpc.NewClient(l.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(err)
	t.Cleanup(func() { _ = conn.Close() })
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(t.Context())
	must(err)
	for _, kind := range []string{"cluster.v3.Cluster", "endpoint.v3.ClusterLoadAssignment", "listener.v3.Listener", "route.v3.RouteConfiguration"} {
		must(stream.Send(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: "type.googleapis.com/envoy.config." + kind, ResourceNamesSubscribe: []string{"*"}}))
	}
	var resources atomic.Int64
	go func() {
		for {
			response, err := stream.Recv()
			if err != nil {
				return
			}
			resources.Add(int64(len(response.Resources)))
			_ = stream.Send(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: response.TypeUrl, ResponseNonce: response.Nonce})
		}
	}()
	return &resources
}
