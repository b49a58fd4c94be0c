package bench

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// measureUDP shows what Envoy pays for each pair of a UDP listener and a cluster
// that came after it.
func measureUDP(t *testing.T, out *figures) {
	s := size()
	f := newFleet(t, newCluster(t), 0)
	f.add(s.udpPorts, func(s *corev1.Service) { s.Spec.Ports[0].Protocol = corev1.ProtocolUDP })
	p := withEnvoy(t, f, startPortico(t, f, rig.Options{}))

	table := out.table("udp", "Envoy with one worker", "Its memory")
	row := func(what string, ports int) {
		p.settle()
		p.envoy.WaitStat("listener_manager.total_listeners_active", ports+1) // and the stats port
		table.row(what, mebibytes(anon(p.envoy.Process)))
	}
	row("Started with "+count(s.udpPorts)+" UDP ports", s.udpPorts)
	tcp := f.add(s.usual)
	row("After "+count(s.usual)+" TCP ports were added", s.udpPorts+s.usual)
	p.envoy.Restart()
	p.envoy.WaitLive()
	row("Restarted with the same ports", s.udpPorts+s.usual)
	inParallel(t, len(tcp), func(i int) error { return f.move(tcp[i], newPods(podsPerService)) })
	row("After each TCP port's pods changed", s.udpPorts+s.usual)
}
