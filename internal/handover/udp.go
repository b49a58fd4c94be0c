package handover

import (
	"context"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/poll"
)

// staysUntilExit reports whether the old Envoy goes on serving a listener. From 1.40,
// Envoy keeps the socket of a UDP listener that it stops, so nobody could serve that port.
func staysUntilExit(listener string) bool {
	return model.IsUDP(listener) || listener == model.HandoverListener
}

// releaseListeners gives Envoy its listeners, but the UDP ones only once no other Envoy
// has the UDP ports. It waits for that in the background, until serving ends.
// It reports false if ctx ended first.
func (p *Pod) releaseListeners(ctx, serving context.Context) bool {
	var own map[string]bool
	answered := poll.Until(ctx, pollInterval, func() bool {
		var err error
		own, err = p.Envoy.Listeners(ctx)
		return err == nil
	})
	if !answered {
		return false
	}
	if own[model.HandoverListener] || p.udpIsFree(ctx) {
		p.XDS.ReleaseListeners(nil)
		return true
	}
	p.Log.Info("the old Envoy serves this node's UDP ports until it exits")
	p.XDS.ReleaseListeners(staysUntilExit)
	go func() {
		if poll.Until(serving, pollInterval, func() bool { return p.udpIsFree(serving) }) {
			p.Log.Info("taking over this node's UDP ports")
			p.XDS.ReleaseListeners(nil)
		}
	}()
	return true
}

func (p *Pod) udpIsFree(ctx context.Context) bool {
	return !isHeld(ctx, "unix", model.HandoverSocket(p.Stats))
}
