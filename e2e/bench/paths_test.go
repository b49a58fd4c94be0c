package bench

import (
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

// path is a way to the pods.
type path struct {
	name string
	to   rig.Target
	// proxy is the process that carries the traffic, if there is one.
	proxy *rig.Process
}

// takeTurns gives each path many short turns, so that all meet the same machine.
// It returns the results by path, and then by round.
func takeTurns[Result any](paths []path, turn func(path) Result) [][]Result {
	results := make([][]Result, len(paths))
	for range size().rounds {
		for _, i := range rand.Perm(len(paths)) { // Nobody always follows the same other.
			results[i] = append(results[i], turn(paths[i]))
		}
	}
	return results
}

// load is what some clients do during a turn.
type load struct {
	clients int
	// work does one thing at least, goes on until a time, and returns how many it did.
	work func(to rig.Target, until time.Time) (int, error)
	// perSecond shows a rate, and cpuEach the proxy's CPU time, in seconds, for one thing.
	perSecond, cpuEach func(float64) string
}

// carried is the result of a turn under a load.
type carried struct{ perSecond, cpuEach float64 }

func (l load) turn(t *testing.T, p path) carried {
	var total atomic.Int64
	before, start := p.cpu(t), time.Now()
	inParallel(t, l.clients, func(int) error {
		done, err := l.work(p.to, start.Add(size().turn))
		total.Add(int64(done))
		return err
	})
	done := float64(total.Load())
	return carried{done / time.Since(start).Seconds(), (p.cpu(t) - before) / done}
}

func (p path) cpu(t *testing.T) float64 {
	if p.proxy == nil {
		return 0
	}
	return cpu(t, p.proxy)
}

// compare adds a row for each path: its rate, the first path's rate as a multiple of
// that, and its CPU time.
func (l load) compare(t *testing.T, table *table, paths ...path) {
	results := takeTurns(paths, func(p path) carried { return l.turn(t, p) })
	for i, p := range paths {
		ratio, cpuEach := "", ""
		if i > 0 {
			ratio = times(overRounds(func(round int) float64 { return results[0][round].perSecond / results[i][round].perSecond }))
		}
		if p.proxy != nil {
			cpuEach = l.cpuEach(overRounds(func(round int) float64 { return results[i][round].cpuEach }))
		}
		table.row(p.name, l.perSecond(overRounds(func(round int) float64 { return results[i][round].perSecond })), ratio, cpuEach)
	}
}
