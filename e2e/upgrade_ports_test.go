//go:build upgrade

package e2e

import (
	"maps"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

// An earlier release leads, and may know nothing of assigned ports.
func TestUpgradeKeepsAssignedPorts(t *testing.T) {
	if *previous == "" {
		t.Fatal("run make test-upgrade PREVIOUS=path/to/portico")
	}
	env := rig.New(t)
	pod := env.Pod("a", "db")
	old := env.Portico(rig.Options{Binary: *previous, Rights: rig.WithStatus()})
	old.Envoy()
	waitLeader(t, env, old)
	current := startReplicas(t, env, assigning("5000-5000"))[0]
	db := env.Service("db", rig.ClusterIP, rig.Expose("auto"))
	rig.Reaches(t, current.At(5000), pod)
	held, records := rig.Hold(t, current.At(5000)), portRecords(t, env)

	// With no replica left to write it again, and for longer than an unused Lease is kept.
	current.Kill()
	rig.Consistently(t, 15*time.Second, func() error {
		if now := portRecords(t, env); len(now) != 1 || !maps.Equal(now, records) {
			t.Fatalf("the records went from %v to %v", records, now)
		}
		return nil
	})
	current.Start()
	old.Term()
	db.WaitCondition(exposedCondition, "Serving", "5000/tcp")
	held.Check()
}
