package xds

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// Serve serves xDS on l, in plaintext if config is nil. When ctx ends it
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
		// A frozen Envoy is disconnected within half a minute.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 10 * time.Second, Timeout: 20 * time.Second}),
		// By default gRPC hangs up on a client that pings more than once in five minutes.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 100 * time.Millisecond, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
	}
	if config != nil {
		options = append(options, grpc.Creds(loggingTLS{credentials.NewTLS(config), s}))
	}
	server := grpc.NewServer(options...)
	s.register(server, "discovery.v3.AggregatedDiscoveryService", "AggregatedResources", method{ads: true})
	s.register(server, "cluster.v3.ClusterDiscoveryService", "Clusters", method{kind: clusters})
	s.register(server, "endpoint.v3.EndpointDiscoveryService", "Endpoints", method{kind: endpoints})
	s.register(server, "secret.v3.SecretDiscoveryService", "Secrets", method{kind: secrets})
	s.register(server, "listener.v3.ListenerDiscoveryService", "Listeners", method{kind: listeners})
	s.register(server, "route.v3.RouteDiscoveryService", "Routes", method{kind: routes})

	defer server.Stop()
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(l); err != nil && ctx.Err() == nil {
		return fmt.Errorf("serving xDS on %s: %w", l.Addr(), err)
	}
	return nil
}

// loggingTLS logs a failed handshake, which Envoy reports only as a reset.
type loggingTLS struct {
	credentials.TransportCredentials
	server *Server
}

func (l loggingTLS) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := l.TransportCredentials.ServerHandshake(raw)
	if err != nil && !errors.Is(err, io.EOF) { // a TCP probe connects and sends nothing
		l.server.logDisconnect(raw.RemoteAddr(), "TLS handshake: "+err.Error())
	}
	return conn, info, err
}

// register adds a discovery service with its two streaming methods.
func (s *Server) register(server *grpc.Server, service, noun string, m method) {
	describe := func(verb string, delta bool) grpc.StreamDesc {
		m := method{delta: delta, ads: m.ads, kind: m.kind}
		return grpc.StreamDesc{
			StreamName: verb + noun, ServerStreams: true, ClientStreams: true,
			Handler: func(_ any, rpc grpc.ServerStream) error { return s.handleStream(rpc, m) },
		}
	}
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: "envoy.service." + service,
		Streams:     []grpc.StreamDesc{describe("Stream", false), describe("Delta", true)},
	}, nil)
}

// handleStream serves a stream, and logs the reason if it is the server that ends it.
func (s *Server) handleStream(rpc grpc.ServerStream, m method) error {
	from, _ := peer.FromContext(rpc.Context()) // gRPC always sets it
	err := s.serveStream(rpc, m, from)
	if errors.Is(err, io.EOF) {
		return nil
	}
	if code := status.Code(err); code == codes.PermissionDenied || code == codes.ResourceExhausted || code == codes.Internal {
		s.logDisconnect(from.Addr, status.Convert(err).Message())
	}
	return err
}

func (s *Server) serveStream(rpc grpc.ServerStream, m method, from *peer.Peer) error {
	ctx, fail := context.WithCancelCause(rpc.Context())
	defer fail(nil)
	select {
	case <-s.ready:
	case <-ctx.Done():
		return ctx.Err()
	}
	first, err := m.read(rpc)
	if err != nil {
		return err
	}
	if want, got := s.options.NodeID, first.GetNode().GetId(); want != "" && got != want {
		return status.Errorf(codes.PermissionDenied, "node id %q is not served here, only %q", truncateLabel(got), want)
	}

	st := s.newStream(m, from.Addr, fail)
	st.private = mayReadSecrets(from)
	s.addStream(st, first.GetNode())
	defer s.notifyObservers()
	defer s.removeStream(st)
	if err := st.handle(first); err != nil {
		return err
	}

	// Only returning from here interrupts a send to a client that does not read.
	go func() { fail(st.receive(rpc)) }()
	go func() { fail(st.send(ctx, rpc)) }()
	<-ctx.Done()
	return context.Cause(ctx)
}

var errNotPrivate = status.Error(codes.PermissionDenied, "secrets are served only over a Unix socket, loopback or mutual TLS")

// mayReadSecrets reports whether a client is on this host, or has a verified certificate.
func mayReadSecrets(client *peer.Peer) bool {
	if info, ok := client.AuthInfo.(credentials.TLSInfo); ok && len(info.State.VerifiedChains) > 0 {
		return true
	}
	switch address := client.Addr.(type) {
	case *net.UnixAddr:
		return true
	case *net.TCPAddr:
		return address.IP.IsLoopback()
	}
	return false
}

func (s *Server) logDisconnect(from net.Addr, reason string) {
	s.disconnectLog.Do(func() {
		s.log.Warn("disconnected an xDS client", zap.Stringer("address", from), zap.String("reason", reason))
	})
}
