package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

// A Service names a remote cluster in both cases, so the Secrets are watched.
func TestFailingSecretsDelayNeitherStartNorFailover(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct {
		rights []rig.Right
		path   string
	}{
		"granted, and the list fails":              {withRemotes(), "/secrets"},
		"forbidden, and the API server is unready": {rig.WithStatus(), "/readyz"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := rig.New(t)
			a, b, local := env.Pod("a", "db"), env.Pod("b", "db"), env.Pod("web", "web")
			db, web := activeService(env, "db", "elect"), spanning(env, "web", "local > east")
			api := env.APIProxy()
			api.Fail(fault.path)
			portico := env.Portico(rig.Options{Rights: fault.rights, API: api})
			portico.Envoy()
			rig.Reaches(t, portico.At(web.NodePort()), local)
			rig.Reaches(t, portico.At(db.NodePort()), a)

			portico.WaitLog("an optional watch fails", "SecretList")
			if stale := portico.Metrics()["portico_api_staleness_seconds"]; stale != 0 {
				t.Errorf("the API counts as out of reach for %v s", stale)
			}
			a.SetReady(false)
			rig.Reaches(t, portico.At(db.NodePort()), b)
			// After a minute, the 403 of an unready server is believed, and the watch no longer fails.
			if lines := portico.Lines("may not read Secrets"); len(lines) > 0 {
				t.Errorf("Portico waited for the fault to end: %s", lines)
			}
		})
	}
}

// The remote cluster is this one under another name. Since the Service leaves out
// "local", it has endpoints only by way of the Secret.
func TestSecretsAreReadWhileAServiceNamesARemoteCluster(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	pod := env.Pod("web", "web")
	web := env.Service("web", rig.Expose("true"), exported)
	api, east := env.APIProxy(), env.APIProxy()
	clusterSecret(env, "east", "pod", east.Through(env.Account(rig.ReadOnly()...)).YAML())
	portico := env.Portico(rig.Options{Rights: withRemotes(), API: api})
	portico.Envoy()
	port := portico.At(web.NodePort())
	rig.Reaches(t, port, pod)
	web.WaitCondition("portico/Exposed", "Serving")
	if requests := api.Requests("/secrets"); len(requests) > 0 {
		t.Errorf("no Service names a remote cluster, and Portico asked: %v", requests)
	}
	traffic := rig.Steady(t, port)

	// failOnce fails the first list of Secrets that follows the action.
	failOnce := func(action func()) {
		asked, undo := len(api.Requests("/secrets")), api.Fail("/secrets")
		action()
		rig.Becomes(t, "whether Portico has asked for Secrets", true, func() bool { return len(api.Requests("/secrets")) > asked })
		traffic.Await(5)
		undo()
	}
	failOnce(func() { web.Edit(rig.Annotate("portico/clusters", "east")) })
	web.WaitCondition("portico/Remotes", "Synced")

	portico.Kill()
	failOnce(portico.Start)
	waitInStep(t, portico, 1)
	traffic.Await(20)

	// Portico would probe a cluster that it still follows every 3 s.
	web.Edit(rig.Unannotate("portico/clusters"))
	rig.Eventually(t, func() error {
		before := len(east.Requests(""))
		time.Sleep(4 * time.Second)
		if more := east.Requests("")[before:]; len(more) > 0 {
			return fmt.Errorf("the remote cluster is still asked: %v", more)
		}
		return nil
	})
	failOnce(func() { web.Edit(rig.Annotate("portico/clusters", "east")) })
	web.WaitCondition("portico/Remotes", "Synced")
	traffic.Await(20)
	traffic.Check()
}

func TestFailingLeasesDelayTheStartOnlyIfAServiceElects(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	pod := env.Pod("db", "db")
	db := env.Service("db", rig.Expose("true"))
	api := env.APIProxy()
	undo := api.Fail("/leases")
	portico := env.Portico(rig.Options{Rights: rig.WithStatus(), API: api})
	portico.Envoy()
	port := portico.At(db.NodePort())
	rig.Reaches(t, port, pod)

	undo()
	db.Edit(rig.Annotate("portico/active", "elect"))
	db.WaitCondition(activeCondition, "Elected")
	waitInStep(t, portico, 1)
	rig.Reaches(t, port, pod)
	held := rig.Hold(t, port)
	portico.Kill()
	undo = api.Fail("/leases")
	portico.Start()
	portico.WaitLog("cannot reach the API server")
	rig.Consistently(t, 5*time.Second, func() error {
		if _, err := portico.Get("/readyz"); err == nil {
			return fmt.Errorf("ready without the active pod of %s", db)
		}
		return held.Ping()
	})
	undo()
	waitInStep(t, portico, 1)
	held.Check()
}
