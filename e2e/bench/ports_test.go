package bench

import (
	"fmt"
	"maps"
	"slices"
	"testing"
)

// cost is what one proxy takes at one number of ports, in seconds and bytes.
type cost struct {
	change, newPort      series
	changeCPU, startCPU  float64
	memory, envoyMemory  float64
	peakAnon, peakMemory float64
	scrape               float64
}

// measurePorts compares Portico with the baseline, and with itself at other sizes.
func measurePorts(t *testing.T, out *figures) {
	s := size()
	ours, theirs := map[int]cost{}, map[int]cost{}
	for _, ports := range slices.Concat([]int{s.usual, s.few}, s.between, []int{s.many}) {
		t.Run(fmt.Sprint(ports), func(t *testing.T) {
			f := newFleet(t, newCluster(t), ports)
			// A peer's start may grow with the square of the ports, to over an hour.
			if ports <= s.usual {
				t.Run("baseline", func(t *testing.T) { theirs[ports] = costOf(baseline(t, f)) })
			}
			t.Run("portico", func(t *testing.T) { ours[ports] = costOf(portico(t, f)) })
		})
	}
	if len(ours) < 3+len(s.between) || len(theirs) < len(ours)-1 {
		t.Skip("the tables need every size")
	}
	compare(out, ours[s.usual], theirs[s.usual])
	scale(out, ours[s.few], ours[s.many])
	sizing(out, ours)
	out.write("performance.svg", plot(curveOf("Portico", ours), curveOf(baselineName(), theirs)))
}

// costOfChanges measures the start of a new proxy, and then up to so many endpoint changes.
func costOfChanges(p *proxy, changes int) (c cost) {
	p.visitAll()
	p.settle()
	c.startCPU = cpu(p.t, p.plane)

	c.change = p.timeSomeChanges(changes, p.rest)
	c.changeCPU = (cpu(p.t, p.plane) - c.startCPU) / float64(len(c.change))
	c.memory, c.envoyMemory = anon(p.plane), anon(p.envoy.Process)
	return c
}

func costOf(p *proxy) cost {
	c := costOfChanges(p, size().changes)
	c.scrape = float64(len(p.envoy.Get("/stats/prometheus")))

	c.newPort = p.timeNewPorts()
	c.peakAnon, c.peakMemory = p.peakAnon(), peakRSS(p.plane)
	p.t.Logf("%d changes: median %s, CPU %s; %d new ports: median %s; start %s; memory %s, peak %s, peak RSS %s; Envoy %s; scrape %s",
		len(c.change), duration(c.change.median()), duration(c.changeCPU), len(c.newPort), duration(c.newPort.median()), duration(c.startCPU),
		mebibytes(c.memory), mebibytes(c.peakAnon), mebibytes(c.peakMemory), mebibytes(c.envoyMemory), megabytes(c.scrape))
	return c
}

func compare(out *figures, ours, theirs cost) {
	table := out.table("comparison", "At "+count(size().usual)+" ports", baselineName(), "Portico", "Ratio")
	row := func(what string, format func(float64) string, theirs, ours float64) {
		table.row(what, format(theirs), format(ours), times(theirs/ours))
	}
	row("Endpoint change, until a connection reaches the new pod", duration, theirs.change.median(), ours.change.median())
	row("New port, until it serves", duration, theirs.newPort.median(), ours.newPort.median())
	row("Control-plane CPU per endpoint change", duration, theirs.changeCPU, ours.changeCPU)
	row("Control-plane CPU from start until idle", duration, theirs.startCPU, ours.startCPU)
	row("Control-plane memory", mebibytes, theirs.memory, ours.memory)
	row("Envoy's memory", mebibytes, theirs.envoyMemory, ours.envoyMemory)
	row("One Prometheus scrape", megabytes, theirs.scrape, ours.scrape)
}

func scale(out *figures, few, many cost) {
	s := size()
	table := out.table("scale", "Portico", count(s.few)+" ports", count(s.many)+" ports", "Ratio")
	row := func(what string, format func(float64) string, few, many float64) {
		table.row(what, format(few), format(many), times(many/few))
	}
	row("CPU per endpoint change", duration, few.changeCPU, many.changeCPU)
	row("Endpoint change", duration, few.change.median(), many.change.median())
	row("CPU from start until idle", duration, few.startCPU, many.startCPU)
	row("Memory", mebibytes, few.memory, many.memory)
}

func sizing(out *figures, costs map[int]cost) {
	table := out.table("sizing", "TCP ports", "Portico's memory", "Its peak", "Peak RSS, with the program's file", "CPU to start", "Envoy's memory", "Scrape")
	for _, ports := range slices.Sorted(maps.Keys(costs)) {
		c := costs[ports]
		table.row(count(ports), mebibytes(c.memory), mebibytes(c.peakAnon), mebibytes(c.peakMemory),
			duration(c.startCPU), mebibytes(c.envoyMemory), megabytes(c.scrape))
	}
}

func curveOf(name string, costs map[int]cost) curve {
	c := curve{name: name}
	for _, ports := range slices.Sorted(maps.Keys(costs)) {
		c.points = append(c.points, point{ports, costs[ports].change.median()})
	}
	return c
}
