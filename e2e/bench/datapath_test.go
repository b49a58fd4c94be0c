package bench

import (
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

// path is a way to the pods, with what it carried in each round.
type path struct {
	name               string
	to                 rig.Target
	connections, bytes []float64 // a second
}

// measureDataPath gives each path many short turns, so that all meet the same
// machine, and compares them round by round.
func measureDataPath(t *testing.T, out *figures) {
	s, c := size(), newCluster(t)
	through := func(name string, start contender) (*path, *proxy) {
		p := start(t, newFleet(t, c, s.few))
		p.visitAll()
		p.settle()
		return &path{name: name, to: p.at(p.services[0])}, p
	}
	theirs, _ := through("Envoy under "+baselineName(), baseline)
	ours, p := through("Envoy under Portico", portico)
	paths := []*path{
		theirs, ours,
		{name: "HAProxy, one thread", to: startHAProxy(t, p.podPort)},
		{name: "No proxy", to: rig.At(newPods(1)[0], p.podPort)},
	}
	for range s.rounds {
		for _, p := range paths {
			p.connections = append(p.connections, rateOf(t, 8, p.connect))
		}
		for _, p := range paths {
			p.bytes = append(p.bytes, rateOf(t, 2, p.upload))
		}
		slices.Reverse(paths) // Nobody always follows the same other.
	}
	if paths[0] != theirs {
		slices.Reverse(paths)
	}

	held := p.envoyHeap()
	for range s.usual {
		rig.Hold(t, ours.to)
	}
	out.table("connections", "Open and quiet connections", "Envoy's heap for each").
		row(count(s.usual), figure((p.envoyHeap()-held)/float64(s.usual)/1024)+" KiB")

	table := out.table("datapath", "Through", "Connections a second", "Ratio", "Bulk throughput", "Ratio")
	for _, p := range paths {
		connections, bytes := medianRatio(p.connections, theirs.connections), medianRatio(p.bytes, theirs.bytes)
		table.row(p.name, figure(medianOf(p.connections)), times(connections), megabytes(medianOf(p.bytes))+"/s", times(bytes))
	}
}

// rateOf runs clients for one turn, and returns what they did in a second.
func rateOf(t *testing.T, clients int, work func(until time.Time) (int, error)) float64 {
	var total atomic.Int64
	start := time.Now()
	inParallel(t, clients, func(int) error {
		done, err := work(start.Add(size().turn))
		total.Add(int64(done))
		return err
	})
	return float64(total.Load()) / time.Since(start).Seconds()
}

func (p *path) connect(until time.Time) (connections int, err error) {
	for ; err == nil && (connections == 0 || time.Now().Before(until)); connections++ {
		_, err = p.to.Greeting()
	}
	return connections, err
}

func (p *path) upload(until time.Time) (bytes int, err error) {
	conn, err := p.to.Dial()
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()
	chunk := make([]byte, 256<<10)
	for ; err == nil && (bytes == 0 || time.Now().Before(until)); bytes += len(chunk) {
		_, err = conn.Write(chunk)
	}
	return bytes, err
}

func startHAProxy(t *testing.T, podPort uint16) rig.Target {
	to := rig.At(rig.Addr(), rig.Port())
	config := fmt.Sprintf("global\n nbthread 1\n maxconn 1000\n"+
		"listen pods\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n bind %s\n", to)
	for i, pod := range newPods(podsPerService) {
		config += fmt.Sprintf(" server pod%d %s\n", i, netip.AddrPortFrom(pod, podPort))
	}
	rig.Start(t, rig.Command{Path: rig.Tool(t, "haproxy"), Args: []string{"-db", "-f", rig.File(t, "haproxy.cfg", config)}})
	waitListening(t, to.String())
	return to
}

func medianOf(values []float64) float64 { return series(slices.Sorted(slices.Values(values))).median() }

func medianRatio(values, to []float64) float64 {
	ratios := make([]float64, len(values))
	for i := range values {
		ratios[i] = values[i] / to[i]
	}
	return medianOf(ratios)
}
