// Package xds serves clusters, endpoints, listeners and routes to any number
// of Envoys, over delta and state-of-the-world streams, aggregated or not. It
// versions the configuration, sends refused resources again, and keeps a
// ledger of what each Envoy has answered.
//
// Names and protos go in. The package must not know what they stand for:
// nothing of Kubernetes, of Services, or of how the protos are made.
//
// A resource is encoded once, into the snapshot. An update marks the names
// that changed as dirty on each stream, and a stream sends their current bytes
// when its client is ready, so a slow client holds up nobody.
package xds

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"sync"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// Options configure a Server. The zero value works.
type Options struct {
	// NodeID, if set, is the only node id that is served.
	NodeID string
	// WithoutADS edits a copy of each resource for the streams of a single
	// type, whose Envoy has no ADS to fetch endpoints and routes from. It must
	// be deterministic, and safe to call concurrently.
	WithoutADS func(proto.Message)
	Log        *zap.Logger
	Metrics    prometheus.Registerer
}

// Server holds one configuration and serves it. It is safe for concurrent use.
type Server struct {
	options Options
	log     *zap.Logger
	metrics metrics
	gate    chan struct{} // closed by the first update
	// complaints keeps a client that is turned away in a loop from filling the log.
	complaints rate.Sometimes
	onAnswer   atomic.Pointer[[]func()]

	// mu is never held while waiting for a client. Streams share it: see stream.lock.
	mu       sync.RWMutex
	snapshot *snapshot
	ledger   ledger
	limits   limits

	// unsettled counts, by kind, the delta streams that have a response awaiting
	// its answer or a repeat, and those that ended so.
	unsettled [kinds]atomic.Int64
}

// NewServer returns a Server that serves nothing until the first Update.
func NewServer(o Options) *Server {
	s := &Server{
		options:    o,
		log:        o.Log,
		gate:       make(chan struct{}),
		complaints: rate.Sometimes{First: 5, Interval: time.Minute},
		snapshot:   newSnapshot(),
		limits:     defaultLimits,
		ledger:     ledger{refusing: map[id]int{}},
	}
	if s.log == nil {
		s.log = zap.NewNop()
	}
	s.onAnswer.Store(&[]func(){})
	s.metrics = newMetrics(o.Metrics, s)
	return s
}

// Update adds, replaces and removes resources; of two with one key, the later
// wins. It encodes each message as it comes and keeps none, and never waits
// for a client. The first call starts the serving, even with no resources.
// since is when the event behind the update happened.
//
// A resource that cannot be encoded is left as it was and named in the error.
// The others are applied all the same, and the Diff says so.
func (s *Server) Update(resources iter.Seq[Resource], since time.Time) (Diff, error) {
	var faults []error
	entries := map[id]*entry{}
	for r := range resources {
		if i, e, err := encode(r); err != nil {
			faults = append(faults, fmt.Errorf("resource %q of type %s: %w", r.Name, r.Type, err))
		} else {
			entries[i] = e
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	changes, update := s.snapshot.apply(entries, since)
	if update.sequence == 1 {
		close(s.gate)
	}
	if len(changes) > 0 {
		s.ledger.forget(changes)
		s.spread(changes, update)
	}
	return s.snapshot.diff(changes), errors.Join(faults...)
}

func (s *Server) spread(changes []change, update mark) {
	unconcerned := false
	for _, c := range s.ledger.clients {
		concerned := false
		for _, st := range c.streams {
			concerned = st.note(changes, update) || concerned
		}
		unconcerned = unconcerned || !concerned
	}
	if unconcerned {
		go s.announce() // an Envoy has moved on without a word
	}
}

// Version returns the current version and its Diff.Sequence. Both are zero
// before the first Update.
func (s *Server) Version() (version string, sequence uint64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.snapshot.version, s.snapshot.sequence
}

// OnAnswer adds a function to call whenever Envoys may have changed. It is
// called from several goroutines, never under a lock, and must not block.
func (s *Server) OnAnswer(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onAnswer.Store(new(append([]func(){f}, *s.onAnswer.Load()...)))
}

func (s *Server) announce() {
	for _, f := range *s.onAnswer.Load() {
		f()
	}
}

// Serve answers xDS on l, in plaintext if config is nil. When ctx ends it
// closes l and every stream, and returns nil; the Envoys keep what they have.
func (s *Server) Serve(ctx context.Context, l net.Listener, config *tls.Config) error {
	options := []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{}),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxHeaderListSize(64 << 10),
		// Without ADS each EDS cluster takes a stream. Past the limit, Envoy
		// opens another connection.
		grpc.MaxConcurrentStreams(1024),
		// Fixed windows bound what is buffered of a client's requests, and spare
		// the ping with which gRPC would otherwise follow each ACK.
		grpc.StaticStreamWindowSize(256 << 10),
		grpc.StaticConnWindowSize(1 << 20),
		grpc.ReadBufferSize(8 << 10),
		grpc.ConnectionTimeout(20 * time.Second),
		// A frozen Envoy leaves the ledger within half a minute.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 10 * time.Second, Timeout: 20 * time.Second}),
		// By default gRPC hangs up on a client that pings more than once in five minutes.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 100 * time.Millisecond, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
	}
	if config != nil {
		options = append(options, grpc.Creds(loudTLS{credentials.NewTLS(config), s}))
	}
	server := grpc.NewServer(options...)
	s.register(server, "discovery.v3.AggregatedDiscoveryService", "AggregatedResources", method{ads: true})
	s.register(server, "cluster.v3.ClusterDiscoveryService", "Clusters", method{kind: clusters})
	s.register(server, "endpoint.v3.EndpointDiscoveryService", "Endpoints", method{kind: endpoints})
	s.register(server, "listener.v3.ListenerDiscoveryService", "Listeners", method{kind: listeners})
	s.register(server, "route.v3.RouteDiscoveryService", "Routes", method{kind: routes})

	defer server.Stop()
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(l); err != nil && ctx.Err() == nil {
		return fmt.Errorf("serving xDS on %s: %w", l.Addr(), err)
	}
	return nil
}

// loudTLS logs a failed handshake, of which Envoy reports only a reset.
type loudTLS struct {
	credentials.TransportCredentials
	server *Server
}

func (l loudTLS) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := l.TransportCredentials.ServerHandshake(raw)
	if err != nil && !errors.Is(err, io.EOF) { // a probe connects and says nothing
		l.server.turnAway(raw.RemoteAddr(), "TLS handshake: "+err.Error())
	}
	return conn, info, err
}

// register adds a discovery service with its two streaming methods.
func (s *Server) register(server *grpc.Server, service, noun string, m method) {
	describe := func(verb string, delta bool) grpc.StreamDesc {
		m := method{delta: delta, ads: m.ads, kind: m.kind}
		return grpc.StreamDesc{
			StreamName: verb + noun, ServerStreams: true, ClientStreams: true,
			Handler: func(_ any, rpc grpc.ServerStream) error {
				if err := s.serveStream(rpc, m); !errors.Is(err, io.EOF) {
					return err
				}
				return nil
			},
		}
	}
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: "envoy.service." + service,
		Streams:     []grpc.StreamDesc{describe("Stream", false), describe("Delta", true)},
	}, nil)
}

func (s *Server) serveStream(rpc grpc.ServerStream, m method) error {
	ctx, fail := context.WithCancelCause(rpc.Context())
	defer fail(nil)
	select {
	case <-s.gate:
	case <-ctx.Done():
		return ctx.Err()
	}
	from, _ := peer.FromContext(ctx) // gRPC always sets it
	first, err := m.read(rpc)
	if err != nil {
		return s.complain(from.Addr, err)
	}
	if want, got := s.options.NodeID, first.node.GetId(); want != "" && got != want {
		return s.complain(from.Addr, status.Errorf(codes.PermissionDenied, "node id %q is not served here, only %q", label(got), want))
	}

	st := s.newStream(m, from.Addr, fail)
	s.join(st, first.node)
	defer s.leave(st)
	if err := st.handle(first); err != nil {
		return s.complain(from.Addr, err)
	}

	// Only returning from here interrupts a send to a client that does not read.
	go func() { fail(st.receive(rpc)) }()
	go func() { fail(st.send(ctx, rpc)) }()
	<-ctx.Done()
	return s.complain(from.Addr, context.Cause(ctx))
}

// complain logs why a client is being turned away, unless it left by itself.
func (s *Server) complain(from net.Addr, err error) error {
	switch status.Code(err) {
	case codes.PermissionDenied, codes.ResourceExhausted, codes.Internal:
		s.turnAway(from, status.Convert(err).Message())
	default:
	}
	return err
}

func (s *Server) turnAway(from net.Addr, reason string) {
	s.complaints.Do(func() {
		s.log.Warn("turned an xDS client away", zap.Stringer("address", from), zap.String("reason", reason))
	})
}

func (s *Server) join(st *stream, node *corev3.Node) {
	s.mu.Lock()
	s.ledger.join(st, node)
	s.mu.Unlock()
	s.log.Debug("xDS stream opened", zap.String("node", label(node.GetId())), zap.Stringer("address", st.peer), zap.String("protocol", st.protocol()))
}

func (s *Server) leave(st *stream) {
	s.mu.Lock()
	s.ledger.leave(st)
	s.mu.Unlock()
	s.log.Debug("xDS stream closed", zap.Stringer("address", st.peer))
	s.announce()
}
