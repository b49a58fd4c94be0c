// Package bench measures the built binary with a real API server and a real
// Envoy, and writes the figures of docs/reference/performance.md, which gives the method.
//
// `make bench` runs it with -full. Without that flag it runs at toy sizes and
// writes nothing, which only shows that it still works. No time or rate fails
// a run, since a busy machine is enough to spoil one.
package bench

import (
	"flag"
	"log"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

var (
	full = flag.Bool("full", false, "measure at full size, and rewrite the figures in the docs")
	peer = flag.String("peer", "", "the command of another control plane, which takes envoy-manager's flags")
)

// sizes says how much a run measures.
type sizes struct {
	// few, usual and many are numbers of ports. between adds points to the plot.
	few, usual, many int
	between          []int

	// A series of changes ends at its count, or when it has taken budget.
	changes, newPorts int
	budget            time.Duration
	// tailSeries is how many series go into a p99, which of one rests on five changes.
	tailSeries int
	// pairs is half the changes of a short series, and starts how often a start is repeated.
	pairs, starts int
	// statusRounds is how often all Services get their status from each writer.
	statusRounds int
	// idle is how long a process must rest to count as done with starting.
	idle time.Duration

	churnRate, bystanders, clients, bigService int
	certificates                               int
	sniBurst, udpPorts                         int
	// The data path is measured in rounds, each with a turn for every proxy.
	rounds int
	turn   time.Duration

	// The rest is for the sections in which one Service asks for too much.
	envoyMemory, check                                  string
	tenantPorts, tenantPods, tenantNames, laterServices int
	checkedPorts, elected, stalledReaders, descriptors  int
	watchChecks                                         time.Duration
}

func size() sizes {
	if *full {
		return sizes{
			few: 200, usual: 2000, many: 8000, between: []int{600},
			changes: 500, newPorts: 40, budget: 15 * time.Second, tailSeries: 6, idle: time.Second,
			pairs: 100, starts: 5, statusRounds: 9,
			churnRate: 200, bystanders: 10000, clients: 200, bigService: 1000,
			sniBurst: 500, udpPorts: 500, certificates: 500,
			rounds: 101, turn: 75 * time.Millisecond,
			envoyMemory: "1Gi", check: "tcp", watchChecks: 24 * time.Second,
			tenantPorts: 1000, tenantPods: 500, tenantNames: 16, laterServices: 400,
			checkedPorts: 200, elected: 50, stalledReaders: 4000, descriptors: 4096,
		}
	}
	return sizes{
		few: 2, usual: 4, many: 6,
		changes: 3, newPorts: 1, budget: time.Second, tailSeries: 1, idle: 50 * time.Millisecond,
		pairs: 1, starts: 1, statusRounds: 1,
		churnRate: 20, bystanders: 4, clients: 2, bigService: 10,
		sniBurst: 2, udpPorts: 2, certificates: 2,
		rounds: 1, turn: 20 * time.Millisecond,
		envoyMemory: "12Mi", check: "tcp;interval=100ms", watchChecks: 400 * time.Millisecond,
		tenantPorts: 20, tenantPods: 60, tenantNames: 3, laterServices: 4,
		checkedPorts: 5, elected: 2, stalledReaders: 4, descriptors: 256,
	}
}

func TestMain(m *testing.M) {
	if err := rig.Build(); err != nil {
		log.Fatal(err)
	}
	rig.Main(m)
}

// TestBench runs the sections. Each has both sides of its ratios, so it can run alone.
func TestBench(t *testing.T) {
	for _, section := range []struct {
		name    string
		measure func(*testing.T, *figures)
	}{
		{"ports", measurePorts},
		{"release", measureRelease},
		{"shared", measureSharedPorts},
		{"files", measureFiles},
		{"selectors", measureSelectors},
		{"moves", measureMoves},
		{"status", measureStatus},
		{"rest", measureRest},
		{"coldstart", measureColdStart},
		{"churn", measureChurn},
		{"clients", measureClients},
		{"datapath", measureDataPath},
		{"latency", measureLatency},
		{"handshakes", measureHandshakes},
		{"udp-rate", measureUDPRate},
		{"bystanders", measureBystanders},
		{"sni", measureSNI},
		{"udp", measureUDP},
		{"certificates", measureCertificates},
		{"watching", measureWatching},
		{"costs", measureCosts},
		{"isolation", measureIsolation},
	} {
		t.Run(section.name, func(t *testing.T) {
			if !*full {
				t.Parallel()
			}
			section.measure(t, newFigures(t))
		})
	}
}
