package e2e

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

func TestActivePassiveWithAReplicaDownOrBehind(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	a, b, c := env.Pod("a", "db"), env.Pod("b", "db"), env.Pod("c", "db")
	old, next := env.Pod("old", "role", primary), env.Pod("next", "role")
	first, firstLeads := patroni(env, "first", "probed")
	second, secondLeads := patroni(env, "second", "probed")
	firstLeads.Store(true)
	db, role := activeService(env, "db", "elect"), activeService(env, "role", "exclusive", selectsPrimary)
	probed := activeService(env, "probed", "probe", probesPrimary)
	api := env.APIProxy()
	both := startReplicas(t, env, rig.Options{Rights: rig.WithStatus()}, rig.Options{Rights: rig.WithStatus(), API: api})
	well, ill := both[:1], both[1:]

	// While one replica is down, the other switches twice, and Envoy follows a probe.
	held, heldByProbe, untouched := ill.hold(t, db, a), ill.hold(t, probed, first), ill.hold(t, role, old)
	ill[0].Kill()
	a.SetReady(false)
	well.hold(t, db, b)
	b.SetReady(false)
	well.hold(t, db, c)
	a.SetReady(true)
	db.WaitCondition(activeCondition, "Elected", "c is active, with 1 standby")
	firstLeads.Store(false)
	secondLeads.Store(true)
	waitAllClosed(heldByProbe)
	heldByProbe = ill.hold(t, probed, second)
	ill.hold(t, db, a) // Routing is no fence.

	ill[0].Start()
	waitAllClosed(held)
	ill.hold(t, db, c)
	stayOpen(t, append(untouched, heldByProbe...))

	// With its slices behind, it takes the next election for a mistake, and must not
	// undo it. However slow the test is, the lag ends before that would be its right.
	catchUp := api.Lag("/endpointslices")
	defer time.AfterFunc(7*time.Second, catchUp).Stop()
	old.SetLabel("role", "replica")
	next.SetLabel("role", "primary")
	waitAllClosed(untouched)
	revision := electionOf(env, role).ResourceVersion
	stayOpen(t, well.hold(t, role, next))
	catchUp()
	both.hold(t, role, next)
	if now := electionOf(env, role).ResourceVersion; now != revision {
		t.Errorf("the Lease was written again: from revision %s to %s", revision, now)
	}

	// A pod fails while no replica runs.
	held = both.hold(t, db, c)
	well[0].Kill()
	ill[0].Kill()
	c.SetReady(false)
	well[0].Start()
	ill[0].Start()
	waitAllClosed(held)
	both.hold(t, db, a)
}

func TestNoElectionWithoutLeases(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	pod := env.Pod("a", "db")
	db, plain := activeService(env, "db", "elect"), env.Service("plain", rig.Expose("true"), rig.Selects("db"))
	portico := env.Portico(rig.Options{})
	portico.Envoy()
	portico.WaitLog("cannot write elections", "leases")
	rig.Reaches(t, portico.At(plain.NodePort()), pod)
	rig.Denied(t, portico.At(db.NodePort()))
}

func TestElectionOnFiles(t *testing.T) {
	t.Parallel()
	a, b, port := rig.NewMock(t), rig.NewMock(t), rig.Port()
	manifest := func(mocks ...*rig.Mock) string {
		return strings.Replace(nodePortManifest("db", port, mocks...), "portico/expose:", "portico/active: elect, portico/expose:", 1)
	}
	path := rig.File(t, "db.yaml", manifest(a, b))
	portico := rig.PorticoOnFiles(t, path, rig.Options{})
	portico.Envoy()
	rig.Reaches(t, portico.At(port), a)
	held := rig.Hold(t, portico.At(port))

	writeFile(t, path, manifest(b))
	held.WaitClosed()
	writeFile(t, path, manifest(a, b))
	waitReport(t, portico, "explain default/db", ".*%s is active, with 1 standby.*", b)
	rig.Reaches(t, portico.At(port), b)
}

func TestAnElectedServiceIsToldOfAHeldStatsPort(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	env.Pod("a", "db")
	db, plain := activeService(env, "db", "elect"), env.Service("plain", rig.Expose("true"), rig.Selects("db"))
	portico := env.Portico(rig.Options{Rights: rig.WithStatus()})
	free := rig.Occupy(t, netip.AddrPortFrom(portico.Addr, portico.StatsPort))
	portico.Envoy()
	db.WaitCondition(exposedCondition, "BindFailed", "stats port", "-envoy-stats-port")
	plain.WaitCondition(exposedCondition, "Serving")
	free()
	db.WaitCondition(exposedCondition, "Serving")
}
