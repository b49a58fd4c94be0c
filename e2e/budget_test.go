package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

func TestANewcomerOverBudgetDisplacesNobody(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	var ports []corev1.ServicePort
	for n := range uint16(12) {
		ports = append(ports, rig.UDP(fmt.Sprint("p", n), 2000+n))
	}
	pod := env.Pod("a", "app")
	older := env.Service("a-older", rig.ClusterIP, rig.Selects("app"), rig.Ports(ports...))
	web := env.Service("web", rig.Selects("app"), rig.Expose("true"))
	games := env.Service("games", rig.Selects("app"), rig.Ports(ports...), rig.Expose("true"))
	// This leaves room for eleven UDP ports.
	portico := env.Portico(rig.Options{Rights: rig.WithStatus(), Args: []string{"-envoy-memory=16Mi", "-envoy-workers=1"}})
	envoy := portico.Envoy()
	games.WaitCondition("portico/Exposed", "OverBudget", fmt.Sprint(games.Spec.Ports[11].NodePort, "/udp is not served"), "-envoy-memory")
	games.WaitCondition("portico/Claims", "Held", fmt.Sprint(games.Spec.Ports[10].NodePort, "/udp"))
	rig.Reaches(t, portico.At(games.NodePort()).UDP(), pod)
	rig.Reaches(t, portico.At(web.NodePort()), pod)
	held, changes := rig.Hold(t, portico.At(web.NodePort())), envoy.Changes()

	older.Edit(rig.Expose("2000-2011"))
	older.WaitCondition("portico/Exposed", "OverBudget", "2000/udp")

	// Neither a restart nor another size changes what Envoy has.
	portico.Command.Args = append(portico.Command.Args, "-envoy-memory=15Mi")
	portico.Restart()
	portico.WaitReady()
	rig.Becomes(t, "whether Envoy is in step", true, func() bool {
		metrics := portico.Metrics()
		return metrics["portico_envoys_connected"] == 1 && metrics["portico_envoys_lagging"] == 0
	})
	if now := envoy.Changes(); !maps.Equal(changes, now) {
		t.Errorf("Envoy's changes went from %v to %v", changes, now)
	}
	held.Check()

	games.Delete()
	rig.Reaches(t, portico.At(2000).UDP(), pod)
}

func TestAStalledReaderIsClosed(t *testing.T) {
	t.Parallel()
	if rig.EnvoyBefore(t, "1.37") {
		t.Log("this Envoy has no timeout for a full buffer")
		return
	}
	pod, to := rig.NewMock(t), rig.At(rig.Addr(), 2000)
	manifest := rig.File(t, "app.yaml", fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: app, annotations: {portico/expose: "2000"}}
spec: {ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: app, labels: {kubernetes.io/service-name: app}}
addressType: IPv4
ports: [{port: %d}]
endpoints: [{addresses: [%s]}]
`, rig.MockPort, pod.Addr))
	config := rig.Output(t, rig.Binary(t), "render", "-f", manifest, "-envoy-memory=1Gi", "-bind-address="+to.Addr().String(),
		fmt.Sprint("-envoy-admin-port=", rig.Port()))
	const timeout = "per_connection_buffer_high_watermark_timeout: "
	rig.StartEnvoy(t, strings.ReplaceAll(config, timeout+"300s", timeout+"1s")).WaitLive()

	quiet, stalled := rig.Hold(t, to), rig.Hold(t, to)
	go func() { // The pod echoes this, and nobody reads it.
		for err, data := error(nil), make([]byte, 64<<10); err == nil; {
			_, err = stalled.Write(data)
		}
	}()
	rig.Becomes(t, "the number of the pod's connections", 1, pod.Open)
	quiet.Check()
}
