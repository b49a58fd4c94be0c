package chaos

import (
	"bytes"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

// link is the way from an Envoy to Portico. It starts at a Unix socket, which
// an Envoy in another network can reach too.
type link struct {
	*rig.Proxy
	socket string
	// down turns new connections away.
	down atomic.Bool
	// tripwire takes the link down in place of passing on Envoy's next refusal.
	tripwire atomic.Bool
}

func newLink(t *testing.T, to netip.AddrPort) *link {
	t.Helper()
	l := &link{Proxy: rig.NewProxy(t, to), socket: rig.Dir(t) + "/xds"}
	listener, err := net.Listen("unix", l.socket)
	rig.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go rig.Accept(listener, l.serve)
	return l
}

func (l *link) serve(envoy net.Conn) {
	defer func() { _ = envoy.Close() }()
	if l.down.Load() {
		return
	}
	if portico, err := net.Dial("tcp", l.Address.String()); err == nil {
		go l.pass(envoy, portico)
		l.pass(portico, envoy)
	}
}

func (l *link) pass(to, from net.Conn) {
	defer func() { _ = to.Close() }()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if bytes.Contains(buffer[:n], []byte("Error adding/updating")) && l.tripwire.CompareAndSwap(true, false) {
			l.down.Store(true)
			return
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}
