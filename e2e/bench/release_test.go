package bench

import (
	"cmp"
	"flag"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

var previous = flag.String("previous", "", "the portico binary of an earlier release, built without the race detector")

// measureRelease compares this tree with an earlier release. Each has a cluster of its
// own, since they write different statuses, and they take turns.
func measureRelease(t *testing.T, out *figures) {
	if *full && *previous == "" {
		t.Skip("PREVIOUS names no binary")
	}
	s := size()
	binaries := []string{cmp.Or(*previous, rig.Binary(t)), rig.Binary(t)}
	fleets := []*fleet{newFleet(t, newCluster(t), s.usual), newFleet(t, newCluster(t), s.usual)}
	compare := func(name, title string, start func(t *testing.T, build int) *proxy) {
		costs := make([][]cost, len(binaries))
		for range s.starts {
			for build := range binaries {
				t.Run(name, func(t *testing.T) { costs[build] = append(costs[build], costOfChanges(start(t, build), s.pairs*2)) })
			}
		}
		if len(costs[0]) == 0 || len(costs[1]) == 0 {
			t.Skip("the table needs both builds")
		}
		compareBuilds(out.table(name, title+", at "+count(s.usual)+" ports", "The earlier release", "This one", "Ratio"), costs[0], costs[1])
	}
	compare("release", "Read-only", func(t *testing.T, build int) *proxy {
		return withEnvoy(t, fleets[build], startPortico(t, fleets[build], rig.Options{Binary: binaries[build]}))
	})
	installations := []*installation{install(t, fleets[0], binaries[0]), install(t, fleets[1], binaries[1])}
	compare("release-chart", "With the chart's defaults and status on", func(t *testing.T, build int) *proxy { return installations[build].start(t) })
}

func compareBuilds(table *table, earlier, now []cost) {
	row := func(what string, format func(float64) string, of func(cost) float64) {
		median := func(costs []cost) float64 {
			return medianOf(len(costs), func(round int) float64 { return of(costs[round]) })
		}
		table.row(what, format(median(earlier)), format(median(now)), times(median(now)/median(earlier)))
	}
	row("Endpoint change", duration, func(c cost) float64 { return c.change.median() })
	row("Portico's CPU for it", duration, func(c cost) float64 { return c.changeCPU })
	row("Portico's CPU from start until idle", duration, func(c cost) float64 { return c.startCPU })
	row("Portico's memory", mebibytes, func(c cost) float64 { return c.memory })
	row("Envoy's memory", mebibytes, func(c cost) float64 { return c.envoyMemory })
}
