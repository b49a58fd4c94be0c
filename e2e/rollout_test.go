package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

// HAProxy neither retries nor picks again, so that a client sees every failure.
const rolloutBalancer = `
defaults
  mode tcp
  retries 0
  timeout connect 1m
  timeout check 1m
  timeout client 10m
  timeout server 10m
listen web
  bind %[1]s:30080,%[1]s:8088
  option httpchk GET /healthz
  default-server inter 200ms fall 1 rise 1
  server a %[2]s check port %[3]d
  server b %[4]s check port %[5]d
`

func TestRollingStopFailsNoConnection(t *testing.T) {
	t.Parallel()
	pod := rig.NewMock(t)
	manifest := rig.File(t, "web.yaml", nodePortManifest("web", 30080, pod))
	replaceInFile(t, manifest, `"true"`, `"true,Tunneling"`)
	options := rig.Options{Args: []string{"-drain-timeout=1h", "-envoy-tunneling-port=8088"}}
	a, b := rig.PorticoOnFiles(t, manifest, options), rig.PorticoOnFiles(t, manifest, options)
	envoys := map[*rig.Portico]*rig.Envoy{a: a.Envoy(), b: b.Envoy()}

	front := rig.Addr()
	config := fmt.Sprintf(rolloutBalancer, front, a.Addr, a.StatsPort, b.Addr, b.StatsPort)
	rig.Start(t, rig.Command{Path: rig.Tool(t, "haproxy"), Args: []string{"-db", "-n", "100", "-f", rig.File(t, "haproxy.cfg", config)}})
	rig.Reaches(t, rig.At(front, 30080), pod)
	traffic := rig.Steady(t, rig.At(front, 30080))
	takesTraffic := func(envoy *rig.Envoy) {
		t.Helper()
		const total = "cluster.default/web-30080.upstream_cx_total"
		rig.Becomes(t, "whether the balancer uses the replica", true, func() bool { return envoy.Stats(total)[total] > 5 })
	}

	for _, turn := range []struct {
		portico *rig.Portico
		long    rig.Target
	}{{a, a.At(30080)}, {b, b.At(8088).Tunnel("web.default.svc.cluster.local:80")}} {
		portico, envoy := turn.portico, envoys[turn.portico]
		takesTraffic(envoy)
		held := rig.Hold(t, turn.long)

		// The connection holds the replica beyond the time that balancers are given.
		portico.Term()
		portico.WaitLog("draining")
		rig.Consistently(t, 6*time.Second, func() error {
			if !portico.Running() {
				return errors.New("the drain ended with a connection open")
			}
			return held.Ping()
		})
		rig.Must(t, held.Close())
		if code := portico.Wait(); code != 0 {
			t.Errorf("exit code %d", code)
		}

		// As in a pod, Envoy stops last and starts first.
		envoy.Term()
		envoy.Wait()
		traffic.Await(10)
		envoy.Start()
		portico.Start()
		envoy.WaitLive()
		takesTraffic(envoy)
	}
	traffic.Check()
}

func TestDrainEndsAtItsTimeout(t *testing.T) {
	t.Parallel()
	manifest := rig.File(t, "web.yaml", nodePortManifest("web", 30080, rig.NewMock(t)))
	portico := rig.PorticoOnFiles(t, manifest, rig.Options{Args: []string{"-drain-timeout=1s"}})
	portico.Envoy()
	held := rig.Hold(t, portico.At(30080))
	portico.Term()
	if code := portico.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	held.Check()
}
