package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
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

// measureChurn times changes to some Services while others keep changing, with
// status writing on.
func measureChurn(t *testing.T, out *figures) {
	s := size()
	f := newFleet(t, newCluster(t), s.usual)
	p := withEnvoy(t, f, f.env.Portico(rig.Options{AllNamespaces: true, Args: f.statusFlags(), Rights: rig.WithStatus(), Env: []string{smallLimit}}))
	waitExposed(f)
	unexposed := f.add(s.few, rig.Unannotate(f.key))
	p.settle()

	// The timed Services are kept apart, so that no other write overtakes theirs.
	others := f.services[s.usual/4:]
	f.services = f.services[:s.usual/4]
	quiet := underChurn(p, others, func(*corev1.Service) error { return nil })
	// This loads the API server as much, and gives Envoy nothing to do.
	control := underChurn(p, unexposed, func(s *corev1.Service) error { return f.move(s, newPods(podsPerService)) })
	moveAndConnect := func(s *corev1.Service) error {
		if err := f.move(s, newPods(podsPerService)); err != nil || rand.N(4) > 0 {
			return err
		}
		_, err := p.at(s).Greeting() // just as its cluster is replaced
		return err
	}
	busy := underChurn(p, others, moveAndConnect)

	table := out.table("churn", "Endpoint change at "+count(s.usual)+" ports", "Median", "p99",
		"Cores for Portico", "For Envoy", "For the API server, etcd and clients")
	row := func(what string, c churned) {
		table.row(what, duration(c.times.median()), duration(c.times.quantile(0.99)), figure(c.portico), figure(c.envoy), figure(c.rest))
	}
	row("Quiet", quiet)
	row(fmt.Sprintf("With %.0f changes a second to other ports", busy.rate), busy)
	row(fmt.Sprintf("With %.0f a second to Services that are not exposed", control.rate), control)

	table = out.table("churn-health", "Portico, over the whole run", "Figure")
	table.row("Peak memory", mebibytes(p.peakAnon()))
	table.row("Peak RSS, with the program's file", mebibytes(peakRSS(p.plane)))
}

// churned is a series of endpoint changes, with the rate of the background's
// calls and the cores that each party used meanwhile.
type churned struct {
	times                      series
	rate, portico, envoy, rest float64
}

// underChurn times endpoint changes while disturb is called for one Service after another.
func underChurn(p *proxy, services []*corev1.Service, disturb func(*corev1.Service) error) churned {
	ctx, stop := context.WithCancel(p.t.Context())
	defer stop()
	var (
		background errgroup.Group
		calls      atomic.Int64
	)
	limiter := rate.NewLimiter(rate.Limit(size().churnRate), 1)
	for range 16 { // so that a slow call does not lower the rate
		background.Go(func() (err error) {
			for err == nil && limiter.Wait(ctx) == nil {
				err = disturb(services[int(calls.Add(1))%len(services)])
			}
			return err
		})
	}

	start, machine, portico, envoy := time.Now(), machineCPU(), cpu(p.t, p.plane), cpu(p.t, p.envoy.Process)
	var c churned
	for range size().tailSeries {
		c.times = append(c.times, p.timeEndpointChanges(func() { time.Sleep(10 * time.Millisecond) })...)
	}
	elapsed := time.Since(start).Seconds()
	c.rate = float64(calls.Load()) / elapsed
	c.portico, c.envoy = (cpu(p.t, p.plane)-portico)/elapsed, (cpu(p.t, p.envoy.Process)-envoy)/elapsed
	c.rest = (machineCPU()-machine)/elapsed - c.portico - c.envoy
	stop()
	rig.Must(p.t, background.Wait())
	return c
}

// waitExposed waits until every Service has its condition. The first release limits
// its rate of writes, so each Service gets a wait of its own.
func waitExposed(f *fleet) {
	for _, s := range f.services {
		latest := &corev1.Service{ObjectMeta: s.ObjectMeta}
		rig.Becomes(f.t, "the Exposed condition in "+s.Namespace, true, func() bool {
			f.env.Refresh(latest)
			return meta.IsStatusConditionTrue(latest.Status.Conditions, "portico/Exposed")
		})
	}
}
