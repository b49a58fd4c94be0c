package chaos

import (
	"context"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
)

// This is the whole process, with its watches and writers. Package publish looks
// closer at the stages between them.
func TestServicesThatComeAndGoLeaveNothing(t *testing.T) {
	t.Parallel()
	env, pod := rig.New(t), rig.NewMock(t)
	portico := env.Portico(rig.Options{Rights: rig.WithStatus(), Env: []string{"PORTICO_PPROF=1"}, Args: []string{"-envoy-tunneling-port=8088"}})
	envoy := portico.Envoy()
	const listeners, fixed = "listener_manager.total_listeners_active", 2

	round := func(number int) {
		var last *rig.Service
		for i := range *services {
			last = env.Service(fmt.Sprintf("round-%d-%d", number, i), rig.Selectorless, rig.Expose("true, Tunneling"))
			last.Slice(pod.Addr)
		}
		envoy.WaitStat(listeners, fixed+*services)
		last.WaitCondition(exposed, "Serving")
		for _, kind := range []client.Object{&corev1.Service{}, &discoveryv1.EndpointSlice{}} {
			rig.Must(t, env.Client.DeleteAllOf(context.Background(), kind, client.InNamespace(env.Namespace)))
		}
		envoy.WaitStat(listeners, fixed)
	}
	measure := func() (heap, goroutines float64) { return portico.LiveHeap(), portico.Metrics()["go_goroutines"] }

	// The first rounds grow the maps, and fill what is kept up to a bound.
	var heap, goroutines float64
	for number := range 10 {
		if round(number); number == 2 {
			heap, goroutines = measure()
		}
	}
	slack := max(512<<10, heap/10)
	rig.Eventually(t, func() error {
		heapNow, goroutinesNow := measure()
		report := fmt.Sprintf("from round 3 to 10 the heap went from %.0f to %.0f KiB, and goroutines from %v to %v", heap/1024, heapNow/1024, goroutines, goroutinesNow)
		if heapNow > heap+slack || goroutinesNow > goroutines+3 {
			return errors.New(report)
		}
		t.Log(report)
		return nil
	})
}
