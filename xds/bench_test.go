package xds

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
)

// BenchmarkChange times one endpoint change, from Update until the last delta
// client has decoded it. The clients share the server's process and cores.
func BenchmarkChange(b *testing.B) {
	for _, c := range []struct{ ports, clients int }{{200, 1}, {2000, 1}, {20_000, 1}, {200, 200}} {
		b.Run(fmt.Sprintf("ports=%d/clients=%d", c.ports, c.clients), func(b *testing.B) {
			r := serve(b, Options{})
			var resources []Resource
			for i := range c.ports {
				resources = append(resources, static(strconv.Itoa(i), "", ""), listener(strconv.Itoa(i), ""))
			}
			r.update(resources...)
			var waiting sync.WaitGroup
			for range c.clients {
				r.connect(deltaADS).follow(func(p pushed) string {
					if slices.Equal(p.names, []string{"0"}) {
						waiting.Done()
					}
					return ""
				})
			}
			r.awaitSynced(c.clients)

			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				waiting.Add(c.clients)
				r.update(static("0", "", strconv.Itoa(i)))
				waiting.Wait()
			}
		})
	}
}

// typicalClusters returns n clusters that are about as large as Portico's.
func typicalClusters(n int) []Resource {
	resources := make([]Resource, n)
	for i := range resources {
		resources[i] = static(fmt.Sprintf("namespace/service-%d", i), strings.Repeat("s", 300), "")
	}
	return resources
}

// discardCodec drops what a client receives, so that decoding it is not measured.
type discardCodec struct{ encoding.CodecV2 }

func (discardCodec) Unmarshal(mem.BufferSlice, any) error { return nil }

func discardResponses() grpc.DialOption {
	return grpc.WithDefaultCallOptions(grpc.ForceCodecV2(discardCodec{encoding.GetCodecV2("proto")}))
}

// BenchmarkFirstResponse times new streams that each get 2,000 clusters at
// once, as after a restart of every Envoy.
func BenchmarkFirstResponse(b *testing.B) {
	for _, m := range []method{deltaADS, sotwADS} {
		for _, clients := range []int{1, 50} {
			b.Run(fmt.Sprintf("%s/clients=%d", m.protocol(), clients), func(b *testing.B) {
				r := serve(b, Options{})
				r.update(typicalClusters(2000)...)
				conns := make([]*grpc.ClientConn, clients)
				for i := range conns {
					conns[i] = r.dial(discardResponses())
				}

				b.ReportAllocs()
				for b.Loop() {
					var testClients []*testClient
					for _, conn := range conns {
						c := r.open(conn, m)
						c.ask(clusters)
						testClients = append(testClients, c)
					}
					for _, c := range testClients {
						_, err := c.receive()
						check(b, err)
						c.close()
					}
				}
			})
		}
	}
}

// BenchmarkLiveHeap reports the memory that each of 2,000 clusters takes, and
// that of each client which asks for them all and does not read.
func BenchmarkLiveHeap(b *testing.B) {
	const resources, clients = 2000, 50
	liveHeap := func() float64 {
		runtime.GC()
		runtime.GC() // empties sync.Pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	r := serve(b, Options{})
	empty := liveHeap()
	r.update(typicalClusters(resources)...)
	filled := liveHeap()
	for range clients {
		c := r.open(r.dial(grpc.WithStaticStreamWindowSize(64<<10)), deltaADS)
		c.ask(clusters)
		_, err := c.rpc.Header() // sent with the response
		check(b, err)
	}
	var stalled float64
	for b.Loop() {
		stalled = liveHeap()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric((filled-empty)/resources, "B/resource")
	b.ReportMetric((stalled-filled)/clients, "B/stalled-client")
}
