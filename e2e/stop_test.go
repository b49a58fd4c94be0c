package e2e

import (
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

func TestStopWaitsForConnections(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	a := env.Pod("a", "web")
	web := env.Service("web", rig.Expose("true"))
	portico := env.Portico(rig.Options{Args: []string{"-drain-timeout=1h"}})
	portico.Envoy()
	port := portico.At(web.NodePort())
	healthy := func() bool { _, err := rig.Get(portico.StatsURL("/healthz")); return err == nil }
	rig.Reaches(t, port, a)
	held := rig.Hold(t, port)

	// While it drains, Envoy takes connections and Portico goes on serving it.
	portico.Term()
	rig.Becomes(t, "Envoy's health", false, healthy)
	rig.Reaches(t, port, a, env.Pod("b", "web"))
	waitReport(t, portico, "status", "This replica is draining.*")

	// A second signal ends the wait, and the next process undoes the drain.
	portico.Term()
	if code := portico.Wait(); code != 0 {
		t.Errorf("exit code %d after a second signal", code)
	}
	portico.WaitLog("connections still open")
	portico.Start()
	rig.Becomes(t, "Envoy's health", true, healthy)

	portico.Term()
	rig.Becomes(t, "Envoy's health", false, healthy)
	held.Check()
	rig.Must(t, held.Close())
	if code := portico.Wait(); code != 0 || len(portico.Lines(`"drained"`)) != 1 {
		t.Errorf("exit code %d after the last connection", code)
	}
}

func TestStopWithoutDrainLeavesEnvoyAlone(t *testing.T) {
	t.Parallel()
	portico := rig.PorticoOnFiles(t, rig.File(t, "none.yaml", "{apiVersion: v1, kind: List, items: []}"), rig.Options{})
	portico.Envoy()
	portico.Term()
	if code := portico.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	_, err := rig.Get(portico.StatsURL("/healthz"))
	rig.Must(t, err)
}
