package envoy

import (
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"github.com/portico-proxy/portico/internal/model"
)

// placeholderListener accepts each connection and closes it. Some balancers check
// the health of a node by connecting to the front Service's first port.
func (b *builder) placeholderListener() *listenerv3.Listener {
	l := b.listener(model.PlaceholderListener, b.BindAddresses, model.Port{Number: b.PlaceholderPort, Protocol: model.TCP})
	l.FilterChains = b.filterChains(&model.Route{}, false)
	// A failed check would take the open connections away from an Envoy that is only full.
	l.IgnoreGlobalConnLimit, l.BypassOverloadManager = true, true
	return l
}
