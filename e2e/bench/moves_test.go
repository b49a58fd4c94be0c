package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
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

	table := out.table("moves", "Beside "+count(s.usual)+" SNI names", "Rewrites a second", "Envoy's CPU for each",
		"Endpoint change: median", "Longest", "Longest, in rewrites")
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
		start, before, cpuBefore := time.Now(), p.rewrites(), cpu(t, p.envoy.Process)
		moves := p.timeEndpointChanges(func() { time.Sleep(rand.N(s.idle / 5)) })
		stop()
		rig.Must(t, names.Wait())
		rig.Becomes(t, "whether Envoy has rewritten the listener", true, func() bool { return p.rewrites() > before })
		rewrites, longest := float64(p.rewrites()-before), slices.Max(moves)
		each := (cpu(t, p.envoy.Process) - cpuBefore) / rewrites
		table.row(fmt.Sprint(perSecond, " new names a second"), figure(rewrites/time.Since(start).Seconds()), duration(each),
			duration(moves.median()), duration(longest), figure(longest/each))
		waitNames(p, int(f.named.Load())-len(f.services))
	}
}
