package xds

import (
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// limits bound the memory that one stream can tie up. A stream that passes one
// is closed, which loses nothing: its client catches up when it connects again.
type limits struct {
	backlog    int // in names, on top of backlogSnapshots whole snapshots
	subscribed int // in bytes of the names of one kind, each with nameOverhead
}

var defaultLimits = limits{backlog: 1 << 16, subscribed: 16 << 20}

const (
	backlogSnapshots = 4
	nameOverhead     = 64
)

var (
	errBacklogFull  = status.Error(codes.ResourceExhausted, "too many updates are unread, unacknowledged or rejected")
	errTooManyNames = status.Error(codes.ResourceExhausted, "too many resource names are subscribed to")
)

// method is one of the gRPC methods that carry xDS.
type method struct {
	delta bool
	ads   bool
	kind  kind // unless ads
}

func (m method) protocol() string {
	protocol := "sotw"
	if m.delta {
		protocol = "delta"
	}
	if !m.ads {
		protocol += "-separate"
	}
	return protocol
}

// request is what the two protocols' requests have in common.
type request interface {
	GetNode() *corev3.Node
	GetTypeUrl() string
	GetResponseNonce() string
	GetErrorDetail() *statuspb.Status // nil unless the request is a NACK
}

// stream is one gRPC stream of either protocol. One goroutine receives and
// another sends, and neither holds the lock while it waits for the client.
type stream struct {
	method
	server *Server
	peer   net.Addr
	wake   chan struct{}
	fail   context.CancelCauseFunc
	// private is set if the stream may carry secrets.
	private bool

	// The rest is guarded by the server's lock.
	client       *client // nil once the stream has ended
	watches      [kinds]*watch
	nonce        uint64
	pushedAt     time.Time
	urgent       bool          // the client is waiting for what is unsent
	resuming     bool          // see resume
	heldRemovals []heldRemoval // oldest first
}

func (s *Server) newStream(m method, peer net.Addr, fail context.CancelCauseFunc) *stream {
	// Nonces start at random: Envoy may ACK an old stream's nonce on a new one.
	st := &stream{method: m, server: s, peer: peer, wake: make(chan struct{}, 1), fail: fail, nonce: rand.Uint64()}
	for k := range kinds {
		st.watches[k] = &watch{kind: k, hold: &s.hold, fullState: !m.delta && k.wildcardByDefault()}
	}
	return st
}

func (st *stream) wakeSender() {
	select {
	case st.wake <- struct{}{}:
	default:
	}
}

// queueChanges marks the changed names that the client wants as dirty, and reports
// whether there are any.
func (st *stream) queueChanges(changes []change, update updateRef) (affected bool) {
	for _, c := range slices.Backward(changes) { // listeners and routes first: see holdBack
		if w := st.watches[c.kind]; w.wants(c.name) {
			if !st.holdBack(c, update) {
				w.markDirty(c.name, c.before, update)
			}
			affected = true
		}
	}
	if affected {
		st.checkBacklog()
		st.wakeSender()
	}
	return affected
}

func (st *stream) checkBacklog() {
	backlog := len(st.heldRemovals)
	for _, w := range st.watches {
		backlog += w.backlog()
	}
	if backlog > st.server.limits.backlog+backlogSnapshots*st.server.snapshot.peak {
		st.fail(errBacklogFull)
	}
}

func (m method) read(rpc grpc.ServerStream) (r request, err error) {
	if m.delta {
		r = new(discoveryv3.DeltaDiscoveryRequest)
	} else {
		r = new(discoveryv3.DiscoveryRequest)
	}
	return r, rpc.RecvMsg(r)
}

func (st *stream) receive(rpc grpc.ServerStream) error {
	for {
		r, err := st.read(rpc)
		if err != nil {
			return err
		}
		if err := st.handle(r); err != nil {
			return err
		}
	}
}

func (st *stream) handle(r request) error {
	k, ok := kindOf(r.GetTypeUrl())
	if !st.ads {
		k, ok = st.kind, r.GetTypeUrl() == "" || (ok && k == st.kind)
	}
	if !ok {
		return nil // as for a resource that does not exist, there is no response
	}
	if k == secrets && !st.private {
		return errNotPrivate
	}

	defer st.server.notifyObservers()
	st.server.mu.Lock()
	defer st.server.mu.Unlock()
	if st.client == nil {
		return nil
	}
	w := st.watches[k]
	if nonce := r.GetResponseNonce(); nonce != "" {
		st.handleACKOrNACK(w, nonce, r.GetErrorDetail())
	}
	if len(w.inFlight) > 0 {
		st.checkBacklog() // asking again and again piles up responses too
	}
	if err := st.subscribe(w, r); err != nil {
		return err
	}
	if !w.active {
		w.active, st.urgent = true, true
	}
	if st.hasUnsent() || !w.retryAt.IsZero() || len(w.settling) > 0 || st.oldestHeldBack().sequence != 0 || st.watches[listeners].deferred.names != nil {
		st.wakeSender()
	}
	return nil
}

// send pushes responses as they become due, until ctx ends.
func (st *stream) send(ctx context.Context, rpc grpc.ServerStream) error {
	edit := st.server.options.WithoutADS
	if st.ads {
		edit = nil
	}
	for {
		responses, next := st.dueResponses(time.Now())
		for _, r := range responses {
			parts, err := r.encode(st.delta, edit)
			if err != nil {
				return status.Error(codes.Internal, err.Error())
			}
			st.server.metrics.pushes[r.kind].Inc()
			st.server.metrics.bytes[r.kind].Add(float64(parts.Len()))
			if err := rpc.SendMsg(parts); err != nil {
				return err
			}
		}
		var due <-chan time.Time
		if !next.IsZero() {
			due = time.After(time.Until(next))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-st.wake:
		case <-due:
		}
	}
}
