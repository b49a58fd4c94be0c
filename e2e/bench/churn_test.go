package bench

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/portico-proxy/portico/e2e/rig"
)

// smallLimit is what Portico makes of a container's limit of 48Mi.
const smallLimit = "GOMEMLIMIT=36MiB"

// measureChurn times changes to some Services while the others keep changing,
// with status writing on.
func measureChurn(t *testing.T, out *figures) {
	f := newFleet(t, newCluster(t), size().usual)
	p := withEnvoy(t, f, startPortico(t, f, rig.Options{Rights: rig.WithStatus(), Env: []string{smallLimit}}))
	waitExposed(f)
	p.settle()
	churn(t, p, out)
}

func churn(t *testing.T, p *proxy, out *figures) {
	s, f := size(), p.fleet
	// The measured Services are a quarter, so that no other write overtakes theirs.
	others := f.services[s.usual/4:]
	f.services = f.services[:s.usual/4]
	pause := func() { time.Sleep(10 * time.Millisecond) }
	quiet := p.timeEndpointChanges(pause)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var (
		background        errgroup.Group
		changed, attempts atomic.Int64
		failed            atomic.Int64
	)
	paced(ctx, &background, s.churnRate, func() error {
		return f.move(others[int(changed.Add(1))%len(others)], newPods(podsPerService))
	})
	paced(ctx, &background, s.churnRate/4, func() error {
		attempts.Add(1)
		// The Service that is changing right now is the most likely to fail.
		if _, err := p.at(others[int(changed.Load())%len(others)]).Greeting(); err != nil && failed.Add(1) == 1 {
			t.Errorf("a connection failed: %v", err)
		}
		return nil
	})
	start, machine, ours, envoys := time.Now(), machineCPU(), cpu(t, p.plane), cpu(t, p.envoy.Process)
	busy := p.timeEndpointChanges(pause)
	machine, ours, envoys = machineCPU()-machine, cpu(t, p.plane)-ours, cpu(t, p.envoy.Process)-envoys
	stop()
	elapsed := time.Since(start).Seconds()
	rig.Must(t, background.Wait())

	tail := busy.quantile(0.99) / quiet.median()
	table := out.table("churn", "At "+count(s.usual)+" ports, status writing on", "Figure", "Ratio to the quiet median", "Target")
	row := func(what string, seconds float64) {
		table.row(what, duration(seconds), times(seconds/quiet.median()), "")
	}
	row("Endpoint change, quiet: median", quiet.median())
	row("Quiet: p99", quiet.quantile(0.99))
	row(fmt.Sprintf("With %.0f changes a second elsewhere: median", float64(changed.Load())/elapsed), busy.median())
	row("p90", busy.quantile(0.9))
	table.row("p99", duration(busy.quantile(0.99)), times(tail), atMost(tail, 5))
	table.row("Failed connections to the changing Services", fmt.Sprint(failed.Load(), " of ", count(int(attempts.Load()))), "", verdict("none", failed.Load() == 0))
	cores := func(who string, seconds float64) { table.row(who, figure(seconds/elapsed)+" cores", "", "") }
	cores("CPU meanwhile: Portico", ours)
	cores("Envoy", envoys)
	cores("The API server, etcd, the clients and all else", machine-ours-envoys)
	table.row("Portico's peak memory, as under a limit of 48Mi", mebibytes(p.peakAnon()), "", verdict("under 48 MiB", p.peakAnon() < 48<<20))
	table.row("Peak RSS, with the program's file", mebibytes(peakRSS(p.plane)), "", "")
}

// waitExposed waits until every Service has its condition. Portico limits its
// rate of writes, so each Service gets a wait of its own.
func waitExposed(f *fleet) {
	for _, s := range f.services {
		latest := &corev1.Service{ObjectMeta: s.ObjectMeta}
		rig.Becomes(f.t, "the Exposed condition in "+s.Namespace, true, func() bool {
			f.env.Refresh(latest)
			return meta.IsStatusConditionTrue(latest.Status.Conditions, "portico/Exposed")
		})
	}
}

// paced calls do so many times a second until ctx ends, from enough goroutines
// that a slow call does not lower the rate.
func paced(ctx context.Context, group *errgroup.Group, perSecond int, do func() error) {
	limiter := rate.NewLimiter(rate.Limit(perSecond), 1)
	for range 16 {
		group.Go(func() error {
			for limiter.Wait(ctx) == nil {
				if err := do(); err != nil {
					return err
				}
			}
			return nil
		})
	}
}
