package envoy

import (
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"github.com/portico-proxy/portico/internal/model"
)

// fixed adds the resources that depend on the Options alone.
func (d *resourceDiff) fixed() {
	d.put(clusterType, model.StatsListener, d.adminCluster())
	d.put(listenerType, model.StatsListener, d.statsListener())
	// A static configuration leaves it out, since Envoy would exit if it could not bind it.
	if d.PlaceholderPort != 0 && !d.static {
		d.put(listenerType, model.PlaceholderListener, d.placeholderListener())
	}
	if d.Handover {
		d.put(listenerType, model.HandoverListener, d.handoverListener())
	}
	if d.TunnelPort != 0 && !d.static {
		d.put(listenerType, model.TunnelingListener, d.tunnelListener(nil))
	}
	if d.SNIPort != 0 {
		d.validate(d.sniListener())
	}
}

// placeholderListener accepts each connection and closes it. Some load balancers check
// the health of a node by connecting to the front Service's first port.
func (b *builder) placeholderListener() *listenerv3.Listener {
	l := b.listener(model.PlaceholderListener, b.BindAddresses, model.Port{Number: b.PlaceholderPort, Protocol: model.TCP})
	l.FilterChains = b.filterChains(&model.Route{}, false)
	// A failed check would take the open connections away from an Envoy that is only full.
	l.IgnoreGlobalConnLimit, l.BypassOverloadManager = true, true
	return l
}

// handoverListener accepts each connection and closes it. That tells the next pod
// that this Envoy still has the node's UDP ports.
func (b *builder) handoverListener() *listenerv3.Listener {
	return &listenerv3.Listener{
		Name: model.HandoverListener, StatPrefix: model.HandoverListener,
		Address: pipeAddress(model.HandoverSocket(b.LocalStatsAddress())), FilterChains: b.filterChains(&model.Route{}, false),
	}
}
