package envoy

import (
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"github.com/portico-proxy/portico/internal/model"
)

// HandoverAddress is an abstract Unix socket, which every pod on the host network can
// dial. With Handover, the Envoy that has the node's UDP ports listens on it.
func (o Options) HandoverAddress() string {
	b := builder{Options: o.withDefaults()}
	return "@portico-udp-" + b.ownStatsAddress().String()
}

// handoverListener accepts each connection and closes it.
func (b *builder) handoverListener() *listenerv3.Listener {
	return &listenerv3.Listener{
		Name: model.HandoverListener, StatPrefix: model.HandoverListener,
		Address: pipeAddress(b.HandoverAddress()), FilterChains: b.filterChains(&model.Route{}, false),
	}
}
