package bench

import (
	"fmt"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"github.com/portico-proxy/portico/e2e/rig"
)

// fanOut is the cost of one change with some number of clients.
type fanOut struct {
	last, cpu float64
	// allocated and response are in bytes, for a change to a large Service.
	allocated, response float64
}

// measureClients sends changes to one delta client, and then to many.
func measureClients(t *testing.T, out *figures) {
	s := size()
	f := newFleet(t, newCluster(t), s.few)
	a := newAudience(t, startPortico(t, f, rig.Options{}), clusterType)
	a.grow(1)
	one := a.measure(f)
	a.grow(s.clients)
	many := a.measure(f)

	table := out.table("clients", "One endpoint change", "1 client", count(s.clients)+" clients", "Ratio")
	table.row("From the write to the API until the last client has it", duration(one.last), duration(many.last), times(many.last/one.last))
	table.row("Portico's CPU, answers included", duration(one.cpu), duration(many.cpu), times(many.cpu/one.cpu))
	table.row(fmt.Sprintf("Memory allocated, for a Service of %s pods and a response of %s kB", count(s.bigService), figure(many.response/1e3)),
		megabytes(one.allocated), megabytes(many.allocated), times(many.allocated/one.allocated))
}

const (
	clusterType  = "type.googleapis.com/envoy.config.cluster.v3.Cluster"
	listenerType = "type.googleapis.com/envoy.config.listener.v3.Listener"
	routesType   = "type.googleapis.com/envoy.config.route.v3.RouteConfiguration"
)

// audience is a Portico with clients that ask for all resources of one type, and accept each response at once.
type audience struct {
	t        *testing.T
	typeURL  string
	portico  *rig.Portico
	clients  int
	arrivals chan int // the size of each response
}

func newAudience(t *testing.T, portico *rig.Portico, typeURL string) *audience {
	portico.WaitReady()
	return &audience{t: t, typeURL: typeURL, portico: portico, arrivals: make(chan int, size().clients)}
}

func (a *audience) grow(clients int) {
	for ; a.clients < clients; a.clients++ {
		// Like Envoy's, a fixed window needs no pings to tune it.
		conn, err := grpc.NewClient(a.portico.XDS.String(), grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithStaticStreamWindowSize(16<<20), grpc.WithStaticConnWindowSize(16<<20), grpc.WithNoProxy())
		rig.Must(a.t, err)
		a.t.Cleanup(func() { _ = conn.Close() })
		stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(a.t.Context())
		rig.Must(a.t, err)
		rig.Must(a.t, stream.Send(&discoveryv3.DeltaDiscoveryRequest{
			TypeUrl: a.typeURL, ResourceNamesSubscribe: []string{"*"}, Node: &corev3.Node{Id: fmt.Sprint("client-", a.clients)},
		}))
		go func() {
			for {
				response, err := stream.Recv()
				if err != nil {
					return
				}
				a.arrivals <- proto.Size(response)
				// Recv reports a broken stream.
				_ = stream.Send(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: a.typeURL, ResponseNonce: response.Nonce})
			}
		}()
		a.await(1)
	}
}

// await waits for so many responses, and returns the size of the last.
func (a *audience) await(responses int) (bytes int) {
	timeout := time.After(rig.Patience)
	for range responses {
		select {
		case bytes = <-a.arrivals:
		case <-timeout:
			a.t.Fatal("a client got no response")
		}
	}
	return bytes
}

func (a *audience) measure(f *fleet) (result fanOut) {
	change := func(i, pods int) time.Duration {
		defer waitIdle(a.t, 10*time.Millisecond, a.portico.Process)
		start := time.Now()
		rig.Must(a.t, f.move(f.pick(i), newPods(pods)))
		result.response = float64(a.await(a.clients))
		return time.Since(start)
	}
	before := cpu(a.t, a.portico.Process)
	small := repeat(size().changes/2, func(i int) time.Duration { return change(i, podsPerService) })
	result.last, result.cpu = small.median(), (cpu(a.t, a.portico.Process)-before)/float64(len(small))

	allocated := func() float64 { return a.portico.Metrics()["go_memstats_alloc_bytes_total"] }
	before = allocated()
	large := repeat(size().newPorts, func(int) time.Duration { return change(0, size().bigService) })
	result.allocated = (allocated() - before) / float64(len(large))
	return result
}
