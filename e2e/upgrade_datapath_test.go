//go:build upgrade

package e2e

import (
	"net/netip"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

// This build takes over an earlier release's Envoy, which has connections open
// in every mode. It may replace their clusters, and add filter chains beside theirs.
func TestUpgradeKeepsConnectionsInEveryMode(t *testing.T) {
	d := startDataPathWith(t, rig.Options{Binary: *previous, Args: []string{"-accept-proxy-protocol"}})
	pod, client := rig.NewMock(t), netip.MustParseAddr("192.0.2.101")
	var held []*rig.Held
	for name, annotations := range map[string]string{
		"plain":   "",
		"hashed":  "portico/balance: source-ip",
		"counted": "portico/balance: least-connections",
		"checked": "portico/health-check: tcp",
		"ranged":  "portico/source-ranges: 192.0.2.96/28",
	} {
		for _, to := range d.serve(t, name, annotations, pod.Addr).streams() {
			held = append(held, rig.Hold(t, to.Proxied(client)))
		}
	}
	udp := d.serve(t, "udp", "", pod.Addr).own().UDP()
	rig.Hold(t, udp).Check()

	version := d.envoy.Version()
	d.portico.Term()
	d.portico.Wait()
	d.portico.Command.Path = rig.Binary(t)
	d.portico.Start()
	rig.Becomes(t, "whether Envoy has this build's configuration", true, func() bool { return d.envoy.Version() != version })
	d.serve(t, "later", "", pod.Addr)
	d.envoy.WaitDrained()

	stayOpen(t, held)
	for range 10 {
		rig.Hold(t, udp).Check()
	}
	if rejected := d.envoy.Stat("listener_manager.lds.update_rejected"); rejected != 0 {
		t.Errorf("Envoy rejected %d updates of its listeners", rejected)
	}
}
