// Package handover passes a node's ports from the pod that has them to the pod
// that replaces it. Ports stay exclusive, so the old Envoy must close them before
// the new one binds them.
//
//  1. The new Envoy gets everything but its listeners. Its pod is then ready, and
//     the DaemonSet deletes the old pod.
//  2. The new Portico listens on an abstract Unix socket, which all pods on the
//     host network can reach. The old one dials it throughout its drain.
//  3. The new Portico answers with a byte. The old one closes Envoy's TCP listeners,
//     and hangs up when they are closed.
//  4. The new Envoy gets its TCP listeners.
//  5. The old Envoy exits, and the new one gets its UDP listeners: see udp.go.
//
// Step 4 follows as soon as the stats port is free, for whatever reason. So the
// old pod may also crash, or be of a release that knows nothing of this.
//
// The package knows nothing of Kubernetes or of the plan.
package handover

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/portico-proxy/portico/internal/poll"
	"github.com/portico-proxy/portico/internal/sidecar"
	"github.com/portico-proxy/portico/internal/sockethttp"
	"github.com/portico-proxy/portico/xds"
)

const (
	pollInterval = 100 * time.Millisecond
	// exchangeTimeout bounds the wait for the other pod, which may be frozen.
	exchangeTimeout = 10 * time.Second
)

// Pod is one pod's part in handovers: it takes the ports once, and gives them up once.
type Pod struct {
	Envoy *sidecar.Admin
	// XDS must hold its listeners from the start.
	XDS *xds.Server
	// Stats is the address of the stats port, which every pod of an installation
	// has in turn. It stands for all of the ports.
	Stats netip.AddrPort
	Log   *zap.Logger

	waiting atomic.Bool // Envoy lacks only its listeners, and another has the ports
}

func (p *Pod) meetingPoint() string { return "@portico-handover-" + p.Stats.String() }

// Take gives Envoy its listeners once their ports are free, and returns when Envoy serves
// the TCP ones. It reports false if ctx ended before Envoy was given any. The UDP ports
// may come later, until serving ends.
func (p *Pod) Take(ctx, serving context.Context) bool {
	defer p.waiting.Store(false)
	state, ok := p.awaitState(ctx, sidecar.AwaitsListeners)
	if !ok {
		return false
	}
	// An Envoy that is further than that has the ports: only Portico was restarted.
	if state == sidecar.AwaitsListeners && p.heldByEnvoy(ctx) {
		p.Log.Info("another Envoy has this node's ports; waiting for it to hand them over", zap.Stringer("stats", p.Stats))
		p.waiting.Store(true)
		l, ok := p.queue(ctx)
		if !ok {
			return false
		}
		// A third pod stays queued until this Envoy has the stats port.
		defer func() { _ = l.Close() }()
		for p.held(ctx) && ctx.Err() == nil {
			meetPredecessor(l)
		}
		if ctx.Err() != nil {
			return false
		}
		p.Log.Info("taking over this node's ports")
	}
	if !p.releaseListeners(ctx, serving) {
		return false
	}
	p.awaitState(ctx, sidecar.Live)
	return true
}

// awaitState waits until Envoy has come at least so far.
func (p *Pod) awaitState(ctx context.Context, least sidecar.State) (state sidecar.State, ok bool) {
	ok = poll.Until(ctx, pollInterval, func() bool {
		var err error
		state, err = p.Envoy.State(ctx)
		return err == nil && state >= least
	})
	return state, ok
}

// heldByEnvoy tells a predecessor from a stranger on the stats port, for which no
// other port should wait.
func (p *Pod) heldByEnvoy(ctx context.Context) bool {
	response, err := sockethttp.Do(ctx, "tcp", p.Stats.String(), http.MethodGet, "http://envoy/healthz", exchangeTimeout)
	if err != nil {
		p.Log.Debug("no Envoy answers on the stats port", zap.Error(err))
		return false
	}
	_ = response.Body.Close()
	return response.Header.Get("Server") == "envoy"
}

func (p *Pod) held(ctx context.Context) bool { return isHeld(ctx, "tcp", p.Stats.String()) }

func isHeld(ctx context.Context, network, address string) bool {
	conn, err := (&net.Dialer{Timeout: exchangeTimeout}).DialContext(ctx, network, address)
	if err == nil {
		_ = conn.Close()
	}
	return !errors.Is(err, syscall.ECONNREFUSED)
}

// queue waits until this pod is the next to have the ports.
func (p *Pod) queue(ctx context.Context) (l *net.UnixListener, ok bool) {
	ok = poll.Until(ctx, pollInterval, func() bool {
		var err error
		if l, err = net.ListenUnix("unix", &net.UnixAddr{Name: p.meetingPoint(), Net: "unix"}); err != nil {
			p.Log.Debug("another pod is next to have the ports", zap.Error(err))
		}
		return err == nil
	})
	return l, ok
}

// meetPredecessor waits a moment for the old pod to dial, and then for it to hang up.
func meetPredecessor(l *net.UnixListener) {
	_ = l.SetDeadline(time.Now().Add(pollInterval))
	conn, err := l.Accept()
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(exchangeTimeout))
	if _, err := conn.Write([]byte{1}); err == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
}

// Give waits until a pod is ready to take the TCP ports, and closes them.
// Until then Envoy accepts connections. It reports false if ctx ended first.
func (p *Pod) Give(ctx context.Context) bool {
	if !poll.Until(ctx, pollInterval, func() bool { return p.meetSuccessor(ctx) }) {
		return false
	}
	p.Log.Info("handed this node's ports over; open connections and UDP ports stay until the drain ends")
	return true
}

func (p *Pod) meetSuccessor(ctx context.Context) bool {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", p.meetingPoint())
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(exchangeTimeout))
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		return false
	}
	if err := p.Envoy.CloseInboundListeners(ctx, func(name string) bool { return !staysUntilExit(name) }); err != nil {
		p.Log.Warn("cannot close Envoy's listeners", zap.Error(err))
		return false
	}
	return true
}
