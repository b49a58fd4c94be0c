package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

func TestAnEnvoyThatMayNotBindThePlaceholder(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	pod := env.Pod("a", "web")
	fronts := []*rig.Service{newFront(env, "front")}
	web := chosenPort(env, "web", 5432)
	portico := env.Portico(behindFronts(fronts))
	portico.WaitReady()
	envoy := rig.StartEnvoyWithoutLowPorts(t, portico.Bootstrap())
	portico.WaitLog("may not bind the placeholder", "-envoy-placeholder-port")
	web.WaitCondition(exposedCondition, "Serving")
	held := rig.Hold(t, portico.At(5432))

	// A change that Envoy has applied comes after any NACK that was on its way.
	chosenPort(env, "later", 5433)
	rig.Reaches(t, portico.At(5433), pod)
	const nacks = "listener_manager.lds.update_rejected"
	before := envoy.Stat(nacks)
	rig.Consistently(t, 3*time.Second, func() error {
		if now := envoy.Stat(nacks); now != before {
			return fmt.Errorf("the NACKs go on: %d, then %d", before, now)
		}
		return nil
	})
	held.Check()

	t.Log("another port passes the balancer's health check, once it is free")
	portico.Term()
	portico.Wait()
	portico = env.Portico(behindFronts(fronts, "-envoy-placeholder-port=8009"))
	portico.WaitReady()
	free := rig.Occupy(t, portico.At(8009).AddrPort)
	rig.StartEnvoyWithoutLowPorts(t, portico.Bootstrap()).WaitLog("placeholder_listener", "Address already in use")
	waitFrontPorts(t, fronts[0], "placeholder to 8009 9/TCP", env.Namespace+"-web-5432 5432/TCP", env.Namespace+"-later-5433 5433/TCP")
	chosenPort(env, "last", 5434).WaitCondition(exposedCondition, "Serving")
	free()
	startCloud(t, env, portico.Addr, 50)
	reachesAll(t, published(t, web), pod)
}
