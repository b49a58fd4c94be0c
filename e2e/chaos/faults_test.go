package chaos

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
	"github.com/portico-proxy/portico/internal/model"
)

type victim uint8

const (
	controlPlane victim = iota
	store               // the API server or etcd: nothing can be written meanwhile
	apiLink
	xdsLink
	spare
	port
)

type fault struct {
	name   string
	victim victim
	strike func(*world) (heal func())
}

var faults = []fault{
	{"Portico is killed", controlPlane, func(w *world) func() { return kill(w.portico.Process) }},
	{"Portico is frozen", controlPlane, func(w *world) func() { return freeze(w.portico.Process) }},
	{"the API server is killed", store, func(w *world) func() { return w.untilWritable(kill(w.API)) }},
	{"the API server is frozen", store, func(w *world) func() { return w.untilWritable(freeze(w.API)) }},
	{"etcd is killed", store, func(w *world) func() { return w.untilWritable(kill(w.Etcd)) }},
	{"etcd is frozen", store, func(w *world) func() { return w.untilWritable(freeze(w.Etcd)) }},
	{"a spare Envoy is killed", spare, func(w *world) func() { return kill(pick(w, w.spares...).Process) }},
	{"a spare Envoy is frozen", spare, func(w *world) func() { return freeze(pick(w, w.spares...).Process) }},
	{"the xDS connection is frozen", xdsLink, func(w *world) func() { w.link.Freeze(); return w.link.Thaw }},
	{"the xDS connection is cut, with a response on its way", xdsLink, func(w *world) func() {
		w.link.Freeze()
		return func() { w.link.Cut(); w.link.Thaw() }
	}},
	{"the watches break, and what they missed is compacted", apiLink, func(w *world) func() {
		w.api.Freeze()
		w.api.Cut()
		return func() { w.compact(); w.api.Thaw() }
	}},
	{"a wanted port is occupied", port, func(w *world) func() {
		number := rig.Port()
		free := rig.Occupy(w.t, netip.AddrPortFrom(w.portico.Addr, number))
		w.become(pick(w, w.churned[:changing]...), onPort(number))
		return free
	}},
}

func pick[T any](w *world, from ...T) T { return from[w.random.IntN(len(from))] }

func kill(p *rig.Process) (heal func())   { p.Kill(); return p.Start }
func freeze(p *rig.Process) (heal func()) { p.Freeze(); return p.Thaw }

func (w *world) untilWritable(heal func()) func() {
	return func() { heal(); waitWritable(w.t, w.Env) }
}

// waitWritable waits until the API is back, and returns etcd's revision.
func waitWritable(t *testing.T, env *rig.Env) (revision string) {
	t.Helper()
	env.WaitReady()
	rig.Eventually(t, func() error {
		probe := &corev1.ConfigMap{ObjectMeta: env.Meta("")}
		probe.GenerateName = "probe-"
		err := env.Client.Create(context.Background(), probe)
		revision = probe.ResourceVersion
		return err
	})
	return revision
}

func (w *world) compact() {
	request := fmt.Sprintf(`{"revision": %s, "physical": true}`, waitWritable(w.t, w.Env))
	response, err := http.Post(w.EtcdURL+"/v3/kv/compaction", "application/json", strings.NewReader(request))
	rig.Must(w.t, err)
	rig.Must(w.t, response.Body.Close())
	if response.StatusCode != http.StatusOK {
		w.t.Fatalf("compacting: %s", response.Status)
	}
}

// Portico writes them again from memory.
func (w *world) deleteTheLeasesOfAssignedPorts() {
	w.t.Log(time.Now().Format(clock), "the Leases of the assigned ports are deleted")
	rig.Must(w.t, w.Client.DeleteAllOf(w.t.Context(), &coordinationv1.Lease{}, client.InNamespace(w.Home), client.HasLabels{model.AssignmentLabel}))
	rig.Eventually(w.t, w.leasesMatchAssignedPorts)
}

// Envoy runs the good listeners of a response that it refuses, but does not list
// them when it reconnects. So nothing reminds Portico to remove one.
func (w *world) deleteAListenerThatEnvoyDidNotRecord() {
	w.t.Log(time.Now().Format(clock), "a listener from a refused response is deleted while Envoy is away")
	blocked, ghost := w.churned[0], w.churned[1]
	blockedPort, ghostPort := rig.Port(), rig.Port()
	listens := func(envoy *rig.Envoy, number uint16, want bool) {
		w.t.Helper()
		rig.Becomes(w.t, fmt.Sprint("whether an Envoy listens on ", number), want, func() bool {
			return strings.Contains(envoy.Get("/listeners"), fmt.Sprintf("%s:%d\n", w.portico.Addr, number))
		})
	}

	// What Envoy has missed comes in one response. A spare shows what has been published.
	w.link.down.Store(true)
	w.link.Cut()
	free := rig.Occupy(w.t, netip.AddrPortFrom(w.portico.Addr, blockedPort))
	w.become(blocked, onPort(blockedPort))
	w.become(ghost, onPort(ghostPort))
	listens(w.spares[0], blockedPort, true)
	listens(w.spares[0], ghostPort, true)
	w.link.tripwire.Store(true)
	w.link.down.Store(false)
	rig.Becomes(w.t, "whether Envoy has refused a response", true, w.link.down.Load)
	listens(w.envoy, ghostPort, true)

	w.remove(ghost)
	listens(w.spares[0], ghostPort, false)
	w.link.down.Store(false)
	rig.Closed(w.t, w.portico.At(ghostPort))
	rig.Becomes(w.t, "the reason of the blocked Service", "BindFailed", func() string { return reason(w.read(blocked)) })
	free()
}
