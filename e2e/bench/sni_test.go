package bench

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

const sniDomain = ".sni.example.com"

// measureSNI adds names to the shared listener, in bursts and one by one.
func measureSNI(t *testing.T, out *figures) {
	s := size()
	f := newFleet(t, newCluster(t), 0)
	p := withEnvoy(t, f, startPortico(t, f, rig.Options{Args: []string{fmt.Sprint("-envoy-sni-port=", rig.Port())}}))
	p.settle()
	named := f.shared("SNI")

	table := out.table("sni", "Burst of new names", "Lasting", "Rewrites of the listener", "Names then", "Envoy's memory",
		"One more name: Envoy's CPU", "Kept for the drain time")
	names := 0
	for _, burst := range []int{s.sniBurst, s.usual - s.sniBurst} {
		// Only the Services come in the burst: their namespaces and slices are there.
		services := make([]*corev1.Service, burst)
		inParallel(t, burst, func(i int) (err error) { services[i], err = f.prepare(named); return })
		before, start := p.rewrites(), time.Now()
		inParallel(t, burst, func(i int) error { return f.env.Client.Create(t.Context(), services[i]) })
		lasted := time.Since(start)
		names += burst
		waitNames(p, names)
		written, memory := p.rewrites()-before, anon(p.envoy.Process)

		before, heap, cpuBefore := p.rewrites(), p.envoyHeap(), cpu(t, p.envoy.Process)
		f.add(1, named)
		p.rest()
		p.envoy.WaitStat("listener_manager.listener_modified", before+1)
		table.row(count(burst), duration(lasted.Seconds()), count(written), count(names), mebibytes(memory),
			duration(cpu(t, p.envoy.Process)-cpuBefore), mebibytes(p.envoyHeap()-heap))
		names++
		waitNames(p, names)
	}
}

func (p *proxy) rewrites() int { return p.envoy.Stat("listener_manager.listener_modified") }

// waitNames waits until Envoy serves so many names, and is done with the older listeners.
func waitNames(p *proxy, want int) {
	rig.Becomes(p.t, "the number of names", want, func() int {
		p.settle()
		return bytes.Count(p.envoy.Listeners()["sni_listener"], []byte(sniDomain+`"`))
	})
	p.envoy.WaitDrained()
	p.settle()
}
