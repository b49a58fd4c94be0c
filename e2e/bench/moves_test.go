package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/portico-proxy/portico/e2e/rig"
)

// measureMoves times the endpoint changes of a plain port while SNI names keep coming.
func measureMoves(t *testing.T, out *figures) {
	s := size()
	f := newFleet(t, newCluster(t), 1)
	f.add(s.usual, f.shared("SNI"))
	p := withEnvoy(t, f, startPortico(t, f, rig.Options{Args: []string{fmt.Sprint("-envoy-sni-port=", rig.Port())}}))
	waitNames(p, s.usual)
	// Envoy logs the end of each rewrite. Asking for its stats would itself wait for one.
	p.envoy.Post("/logging?upstream=info")
	rewritten := func() int { return strings.Count(p.envoy.Log(), "add/update listener 'sni_listener'") }

	table := out.table("moves", "Beside "+count(s.usual)+" SNI names", "Rewrites a second", "Envoy's CPU for each",
		"Endpoint change: median", "Longest", "Most rewrites waited for")
	// Names at the first rate come too slowly to look like a burst, and faster than Envoy rewrites.
	for _, perSecond := range []rate.Limit{3, 20} {
		ctx, stop := context.WithCancel(t.Context())
		var names errgroup.Group
		names.Go(func() error {
			for limiter := rate.NewLimiter(perSecond, 1); ; {
				service, err := f.prepare(f.shared("SNI"))
				if err == nil {
					err = f.env.Client.Create(t.Context(), service)
				}
				if err != nil || limiter.Wait(ctx) != nil {
					return err
				}
			}
		})
		start, before, cpuBefore, most := time.Now(), rewritten(), cpu(t, p.envoy.Process), 0
		moves := repeat(s.changes, func(i int) time.Duration {
			time.Sleep(rand.N(s.idle / 5))
			service, pods := p.pick(i), newPods(podsPerService)
			rig.Must(t, p.move(service, pods))
			earlier := rewritten()
			took := p.timeUntil(service, func(pod netip.Addr) bool { return slices.Contains(pods, pod) })
			most = max(most, rewritten()-earlier)
			return took
		})
		stop()
		rig.Must(t, names.Wait())
		rig.Becomes(t, "whether Envoy has rewritten the listener", true, func() bool { return rewritten() > before })
		rewrites := float64(rewritten() - before)
		table.row(fmt.Sprint(perSecond, " new names a second"), figure(rewrites/time.Since(start).Seconds()),
			duration((cpu(t, p.envoy.Process)-cpuBefore)/rewrites), duration(moves.median()), duration(slices.Max(moves)), count(most))
		waitNames(p, int(f.named.Load())-len(f.services))
	}
}
