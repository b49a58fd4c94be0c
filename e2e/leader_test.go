package e2e

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

func waitLeader(t *testing.T, env *rig.Env, want *rig.Portico) {
	t.Helper()
	rig.Becomes(t, "the leader", want.Identity, func() string {
		var leases coordinationv1.LeaseList
		env.AtHome().List(&leases)
		for _, l := range leases.Items {
			if l.Name == "portico-leader" {
				return *l.Spec.HolderIdentity
			}
		}
		return ""
	})
}

// unwritten returns a check that the Services are as they are now. Any write
// moves a resourceVersion, so no flap can slip between two looks.
func unwritten(services ...*rig.Service) func() error {
	var versions []string
	for _, s := range services {
		versions = append(versions, s.Refresh().ResourceVersion)
	}
	return func() error {
		for i, s := range services {
			if s.Refresh().ResourceVersion != versions[i] {
				return fmt.Errorf("%s was written, and has %+v and the Events %+v", s, s.Status, s.Events())
			}
		}
		return nil
	}
}

func TestLeaderIsKilledWithoutAFlap(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	pod := env.Pod("a", "web")
	options := rig.Options{Rights: rig.WithStatus()}
	first := env.Portico(options)
	waitLeader(t, env, first)
	second := env.Portico(options)
	first.Envoy()
	second.Envoy()

	// Only the replica that does not lead finds the port held.
	port := rig.Port()
	free := rig.Occupy(t, netip.AddrPortFrom(second.Addr, port))
	web := env.Service("web", rig.Expose(fmt.Sprint(rig.Port())))
	blocked := env.Service("blocked", rig.Selects("web"), rig.Expose(fmt.Sprint(port)))
	web.WaitCondition(exposedCondition, "Serving")
	blocked.WaitCondition(exposedCondition, "BindFailed", fmt.Sprint(port, "/tcp"))
	rig.Reaches(t, first.At(port), pod)
	steady := unwritten(web, blocked)

	second.Restart()
	second.WaitReady()
	first.Kill()
	waitLeader(t, env, second)
	env.Service("later", rig.Selects("web"), rig.Expose("true")).WaitCondition(exposedCondition, "Serving")
	rig.Must(t, steady())

	// The lead is handed back, to a replica that has not heard the other's refusal.
	first.Start()
	first.WaitReady()
	second.Term()
	waitLeader(t, env, first)
	second.Wait()
	second.Start()
	rig.Consistently(t, 7*time.Second, steady)

	free()
	blocked.WaitCondition(exposedCondition, "Serving")
	rig.Hold(t, second.At(port)).Check()
}

func TestLeaderReliesOnAnotherReplicasEnvoy(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	env.Pod("a", "web")
	api := env.APIProxy()
	leader := env.Portico(rig.Options{Rights: rig.WithStatus(), API: api})
	waitLeader(t, env, leader)
	other := env.Portico(rig.Options{Rights: rig.WithStatus()})
	other.Envoy()

	web := env.Service("web", rig.Expose("true"))
	web.WaitCondition(exposedCondition, "Serving")
	held := rig.Hold(t, other.At(web.NodePort()))
	steady := unwritten(web)

	// A leader that is cut off from the API steps down, and lives on.
	api.Freeze()
	waitLeader(t, env, other)
	leader.WaitLog("no longer leads")
	leader.WaitLog("cannot reach the API server")
	leader.WaitReady()
	api.Thaw()
	leader.WaitLog("reached the API server")
	env.Service("later", rig.Selects("web"), rig.Expose("true")).WaitCondition(exposedCondition, "Serving")
	held.Check()

	// It can lead again, and with no Envoy anywhere leaves the conditions alone.
	other.Term()
	waitLeader(t, env, leader)
	env.Service("last", rig.Selects("web"), rig.Expose("true")).WaitCondition(exposedCondition, "Pending")
	rig.Must(t, steady())
}

func TestADrainingReplicaKeepsNoRefusalAlive(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	env.Pod("a", "web")
	options := rig.Options{Rights: rig.WithStatus(), Args: []string{"-drain-timeout=5m"}}
	staying := env.Portico(options)
	waitLeader(t, env, staying)
	draining := env.Portico(options)
	port := rig.Port()
	free := rig.Occupy(t, netip.AddrPortFrom(staying.Addr, port))
	staying.Envoy()
	draining.Envoy()
	web := env.Service("web", rig.Expose(fmt.Sprint(port)))
	web.WaitCondition(exposedCondition, "BindFailed")

	held := rig.Hold(t, draining.At(port))
	draining.Term()
	draining.WaitLog("draining")
	free()
	web.WaitCondition(exposedCondition, "Serving")
	if held.Check(); !draining.Running() {
		t.Error("the drain has ended")
	}
}
