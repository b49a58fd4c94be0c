package bench

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

// measureWatching shows what it costs to read Envoy's counters. For comparison a
// Portico is told a wrong admin port, so that Envoy is never asked. The two take
// turns, so that other work on the machine slows both alike.
func measureWatching(t *testing.T, out *figures) {
	s := size()
	f := newFleet(t, newCluster(t), s.usual)
	watched := portico(t, f)
	blind := startPortico(t, f, rig.Options{})
	unwatched := withEnvoy(t, f, blind, fmt.Sprint("-envoy-admin-port=", rig.Port()))
	both := []*proxy{unwatched, watched}

	rest := 30 * s.idle
	table := out.table("watching", count(s.usual)+" ports", "Not reading", "Reading")
	atRest := func(title string) {
		row, start := []string{title}, []float64{}
		for _, p := range both {
			p.settle()
		}
		for _, p := range both {
			start = append(start, cpu(t, p.plane, p.envoy.Process))
		}
		time.Sleep(rest)
		for i, p := range both {
			row = append(row, figure(100*(cpu(t, p.plane, p.envoy.Process)-start[i])/rest.Seconds())+"% of a core")
		}
		table.row(row...)
	}
	time.Sleep(rest / 2) // The pair that started last is not done with starting when it first seems idle.
	atRest("Portico and Envoy, no port used yet")
	for _, p := range both {
		p.visitAll()
	}
	atRest("The same, once every port has had a client")

	// One change reaches both, and each is asked until it shows it.
	times := make([]series, len(both))
	for i := range s.changes {
		service, pods := f.pick(i), newPods(podsPerService)
		rig.Must(t, f.move(service, pods))
		waited := make([]time.Duration, len(both))
		inParallel(t, len(both), func(n int) error {
			waited[n] = both[n].timeUntil(service, func(pod netip.Addr) bool { return slices.Contains(pods, pod) })
			return nil
		})
		for n := range both {
			times[n] = append(times[n], waited[n].Seconds())
		}
		time.Sleep(s.idle / 20)
	}
	table.row("Endpoint change, median", duration(times[0].median()), duration(times[1].median()))
	table.row("Endpoint change, p99", duration(times[0].quantile(0.99)), duration(times[1].quantile(0.99)))
}
