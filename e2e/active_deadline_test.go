package e2e

import (
	"errors"
	"fmt"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

// The 2 s are measured by Envoy's own timers: it checks another Service's pod
// every 100 ms. A busy machine delays those checks as it delays the closing, and
// twenty of them never take less than 2 s.
func TestDeposedPodsConnectionsCloseWithinTwoSeconds(t *testing.T) {
	t.Parallel()
	const checksInTwoSeconds = 20
	env := rig.New(t)
	clock := env.Pod("clock", "clock")
	env.Service("clock", rig.Expose("true"), rig.Annotate("portico/health-check", "tcp;interval=100ms"))
	a, b := env.Pod("a", "db"), env.Pod("b", "db")
	db := activeService(env, "db", "elect")
	one := startReplicas(t, env, rig.Options{Rights: rig.WithStatus()})
	idle, busy := one.hold(t, db, a)[0], one.hold(t, db, a)[0]

	a.SetReady(false)
	rig.Becomes(t, "whether new connections go to the successor", true, func() bool {
		pod, _ := one[0].At(db.NodePort()).Greeting()
		return b.Has(pod.Addr())
	})
	deadline := clock.Accepted() + 1 + checksInTwoSeconds
	rig.Eventually(t, func() error {
		if _ = busy.Ping(); clock.Accepted() < deadline {
			return errors.New("the clock pod is no longer checked")
		}
		return nil
	})
	for name, held := range map[string]*rig.Held{"idle": idle, "busy": busy} {
		if held.Ping() == nil {
			t.Errorf("the %s connection to the deposed pod works 2 s after the switch", name)
		}
	}
}

// Portico counts the time until a deposed pod is dropped for each Envoy apart.
func TestAnEnvoyThatMissedAFailoverStillClosesConnections(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	a, b := env.Pod("a", "db"), env.Pod("b", "db")
	db := activeService(env, "db", "elect")
	portico := env.Portico(rig.Options{Rights: rig.WithStatus()})
	link, to := rig.NewProxy(t, portico.XDS), portico.At(db.NodePort())
	late := portico.Envoy("-xds-address=" + link.Address.String())
	rig.Reaches(t, to, a)
	held := rig.Hold(t, to)
	link.Freeze()
	link.Cut()

	// A second Envoy shares the ports, and shows when the wait is over.
	prompt := portico.Envoy(fmt.Sprint("-envoy-admin-port=", rig.Port()))
	hosts := "cluster." + db.Resource() + ".membership_total"
	a.SetReady(false)
	prompt.WaitStat(hosts, 2)
	prompt.WaitStat(hosts, 1)
	prompt.Kill()
	held.Check()

	link.Thaw()
	held.WaitClosed()
	rig.Reaches(t, to, b)
	successor := rig.Hold(t, to)
	late.WaitStat(hosts, 1)
	successor.Check()
}
