package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/portico-proxy/portico/e2e/rig"
)

func TestRestartWithASlowAPIChangesNothing(t *testing.T) {
	t.Parallel()
	for _, kind := range streamKinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			env := rig.New(t)
			a, b := env.Pod("a", "web"), env.Pod("b", "web")
			web := env.Service("web", rig.Expose("true"))
			api := env.APIProxy()
			portico := env.Portico(rig.Options{API: api, Args: []string{"-backends-from=endpointslices"}})
			var envoy *rig.Envoy
			if kind == "separate" {
				envoy = handWrittenEnvoy(t, kind, portico, portico.EnvoyAdminPort)
			} else {
				envoy = portico.Envoy("-ads", kind)
			}
			port := portico.At(web.NodePort())
			rig.Reaches(t, port, a, b)
			held, traffic, before := rig.Hold(t, port), rig.Steady(t, port), envoy.Changes()

			// Whichever list comes last, a part of the truth must not be served.
			for _, slow := range []string{"/services", "/endpointslices"} {
				portico.Kill()
				asked := len(api.Requests(slow))
				release := api.Stall(slow)
				portico.Start()
				rig.Becomes(t, "whether Portico has asked for "+slow, true, func() bool { return len(api.Requests(slow)) > asked })
				rig.Consistently(t, 2*time.Second, func() error {
					if _, err := portico.Get("/readyz"); err == nil {
						return fmt.Errorf("ready without %s", slow)
					}
					return nil
				})
				release()
				waitInStep(t, portico, 1)
			}

			if diff := cmp.Diff(before, envoy.Changes()); diff != "" {
				t.Errorf("Envoy made changes:\n%s", diff)
			}
			envoy.WaitDrained()
			held.Check()
			b.SetReady(false)
			rig.Reaches(t, port, a)
			traffic.Check()
		})
	}
}

func TestChangesWhileDownAreCaughtUp(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	a, b := env.Pod("a", "web"), env.Pod("b", "web")
	kept := env.Service("web", rig.Expose("true"))
	gone := env.Service("gone", rig.Expose("true"), rig.Selects("web"))
	portico := env.Portico(rig.Options{})
	envoy := portico.Envoy()
	rig.Reaches(t, portico.At(kept.NodePort()), a, b)
	rig.Reaches(t, portico.At(gone.NodePort()), a, b)
	held := rig.Hold(t, portico.At(kept.NodePort()))

	portico.Term()
	if code := portico.Wait(); code != 0 {
		t.Errorf("exit code %d after SIGTERM", code)
	}
	added := env.Service("added", rig.Expose("true"), rig.Selects("web"))
	gone.Delete()
	b.SetReady(false)
	portico.Start()

	rig.Closed(t, portico.At(gone.NodePort()))
	rig.Reaches(t, portico.At(added.NodePort()), a)
	rig.Reaches(t, portico.At(kept.NodePort()), a)
	envoy.WaitDrained()
	held.Check()
}
