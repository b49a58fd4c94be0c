package handover

import (
	"context"

	"github.com/portico-proxy/portico/internal/model"
)

// staysUntilExit reports whether the old Envoy goes on serving a listener. From 1.40,
// Envoy keeps the socket of a UDP listener that it stops, so nobody could serve that port.
func staysUntilExit(listener string) bool {
	return model.IsUDP(listener) || listener == model.HandoverListener
}

// takeUDPOnceFree withholds the UDP listeners for as long as another Envoy has the UDP
// ports. It waits for that in the background, until serving ends.
// It reports false if ctx ended first.
func (p *Pod) takeUDPOnceFree(ctx, serving context.Context) bool {
	own, err := p.Envoy.Listeners(ctx)
	for ; err != nil; own, err = p.Envoy.Listeners(ctx) {
		if !pause(ctx) {
			return false
		}
	}
	if own[model.HandoverListener] || !p.udpHeld(ctx) {
		return true
	}
	p.Log.Info("the old Envoy serves this node's UDP ports until it exits")
	release := p.XDS.WithholdListeners(staysUntilExit)
	go func() {
		for p.udpHeld(serving) {
			if !pause(serving) {
				return
			}
		}
		p.Log.Info("taking over this node's UDP ports")
		release()
	}()
	return true
}

func (p *Pod) udpHeld(ctx context.Context) bool { return isHeld(ctx, "unix", p.UDPOwner) }
