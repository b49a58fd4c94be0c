package envoy

import (
	"fmt"
	"strings"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"github.com/portico-proxy/portico/internal/model"
)

// sniListener routes TLS by server name, and still lacks the names' chains. Envoy picks
// the most specific name first and never goes back, so neither a closed name nor a client
// outside a name's ranges falls to a wildcard.
func (b *builder) sniListener() *listenerv3.Listener {
	l := b.tcpListener(model.SNIListener, b.BindAddresses, b.SNIPort, b.AcceptProxy)
	l.ListenerFilters = append(l.ListenerFilters, b.tlsInspector())
	if b.logsShared() {
		l.AccessLog = b.accessLog("sni", serviceOfCluster, map[string]string{"host": "%REQUESTED_SERVER_NAME%"})
	}
	// A chain without filters closes the connection. This one keeps the listener
	// valid with no names, and leaves no_filter_chain_match to count denied clients.
	l.FilterChains = []*listenerv3.FilterChain{{Name: "unknown name"}}
	return l
}

func (b *builder) sniFilterChains(r *model.Route) []*listenerv3.FilterChain {
	// The protos' rules let these through, and Envoy then rejects the listener.
	if name := strings.TrimPrefix(r.Host, "*."); name == "" || strings.Contains(name, "*") || name != strings.ToLower(name) {
		b.fail(fmt.Errorf("%s is not a server name in lower case", model.Quote(r.Host)))
	}
	return b.filterChains(r, b.AcceptProxy)
}
