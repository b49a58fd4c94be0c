package xds

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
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
			r.inStep(c.clients)

			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				waiting.Add(c.clients)
				r.update(static("0", "", strconv.Itoa(i)))
				waiting.Wait()
			}
		})
	}
}
