package xds

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var loopback = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}

// small limits are quick to reach.
var small = limits{backlog: 1000, subscribed: 100_000}

func (r *rig) shrinkLimits() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.limits = small
}

// expectEnd reads to the end of the stream, and checks why it ended.
func (c *testClient) expectEnd(code codes.Code, reason string) {
	c.t.Helper()
	defer time.AfterFunc(testTimeout, c.close).Stop()
	var err error
	for err == nil {
		_, err = c.receive()
	}
	if status.Code(err) != code || !strings.Contains(err.Error(), reason) {
		c.t.Errorf("the stream ended with %v, want %s and %q", err, code, reason)
	}
}

func TestOnlyOneNodeIsServed(t *testing.T) {
	t.Parallel()
	r := serve(t, Options{NodeID: "envoy"})
	r.update(listener("a", ""))
	conn := r.dial()
	for range 50 {
		c := r.open(conn, deltaADS)
		c.node.Id = "stranger"
		c.ask(listeners)
		if p, err := c.receive(); status.Code(err) != codes.PermissionDenied {
			t.Fatalf("a stranger received %v, %v", p, err)
		}
	}
	if n := r.logs.Len(); n == 0 || n > 10 {
		t.Errorf("%d log lines for 50 attempts", n)
	}

	c := r.connect(deltaADS)
	c.node.UserAgentVersionType = &corev3.Node_UserAgentBuildVersion{UserAgentBuildVersion: &corev3.BuildVersion{
		Version: &typev3.SemanticVersion{MajorNumber: 1, MinorNumber: 39, Patch: 3},
	}}
	c.follow(acceptAll)
	if e := r.awaitSynced(1)[0]; e.Node != "envoy" || e.Build != "1.39.3" || e.Protocol != "delta" || !strings.HasPrefix(e.Address, "127.0.0.1:") {
		t.Errorf("Envoys returned %+v", e)
	}
	if n, size := r.metric("portico_envoys_connected"), r.metric("portico_xds_push_bytes_total"); n != 1 || size < 200 {
		t.Errorf("%v Envoys and %v bytes", n, size)
	}
}

func TestAFailedHandshakeIsLogged(t *testing.T) {
	t.Parallel()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	r := serveOn(t, l, Options{}, &tls.Config{})
	conn, err := net.Dial("tcp", r.address)
	check(t, err)
	defer func() { _ = conn.Close() }()
	_, err = io.WriteString(conn, "PRI * HTTP/2.0\r\n")
	check(t, err)
	reply, _ := io.ReadAll(conn) // ends with a close or a reset
	for deadline := time.Now().Add(testTimeout); r.logs.Len() == 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	if logged := fmt.Sprint(r.logs.All()); len(reply) > 0 || !strings.Contains(logged, "does not look like a TLS handshake") {
		t.Errorf("a plaintext client received %q, and the log has %s", reply, logged)
	}
}

func TestUnknownTypesAreIgnored(t *testing.T) {
	t.Parallel()
	r := serve(t, Options{})
	r.update(listener("a", ""))
	c := r.connect(deltaADS)
	for i := range 1000 {
		c.send(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: fmt.Sprint("unknown", i), ResourceNamesSubscribe: []string{"a"}})
	}
	c.ask(listeners)
	c.expectAndACK("listener a")
}

func TestAStalledClientDelaysNoOtherAndIsDropped(t *testing.T) {
	bothProtocols(t, func(t *testing.T, r *rig, m method) {
		r.shrinkLimits()
		r.update(listener("big", strings.Repeat("x", 256<<10))) // more than the client's window
		stalled := r.open(r.dial(grpc.WithStaticStreamWindowSize(64<<10)), m)
		stalled.ask(listeners)
		stalled.ask(routes, wildcard)
		r.await("the stalled client", func(e []Envoy) bool { return len(e) == 1 })
		r.connect(m).follow(acceptAll)

		const batch = 20
		for round := 0; len(r.Envoys()) != 1 || round == 0; round++ {
			if round*batch > 100*small.backlog {
				t.Fatalf("still connected after %d changes", round*batch)
			}
			var resources []Resource
			for i := range batch {
				resources = append(resources, route(fmt.Sprint(round, "/", i), ""), gone(routes, fmt.Sprint(round-1, "/", i)))
			}
			d := r.update(append(resources, static("a", "", fmt.Sprint(round)))...)
			r.await("the other client in sync", func(e []Envoy) bool {
				return slices.ContainsFunc(e, func(e Envoy) bool { return e.Sequence == d.Sequence })
			})
		}
		stalled.expectEnd(codes.ResourceExhausted, "unread")
	})
}

func TestAClientThatNeverACKsIsDropped(t *testing.T) {
	t.Parallel()
	r := serve(t, Options{})
	r.update()
	r.shrinkLimits()
	names := make([]string, 100)
	for i := range names {
		names[i] = fmt.Sprint(i)
	}
	c := r.connect(deltaADS)
	for range 2 * small.backlog / len(names) {
		c.resume(endpoints, nil, names...)
		if _, err := c.receive(); err != nil {
			break
		}
	}
	c.expectEnd(codes.ResourceExhausted, "unacknowledged")
}

func TestOversizedRequests(t *testing.T) {
	t.Parallel()
	r := serve(t, Options{})
	r.update()
	r.shrinkLimits()

	c := r.connect(deltaADS)
	c.resume(endpoints, nil, make([]string, maxRequestFields)...)
	c.expectEnd(codes.Internal, "lists more than")

	c = r.connect(deltaADS)
	c.node.Id = strings.Repeat("n", maxFieldBytes)
	c.ask(listeners)
	c.expectEnd(codes.Internal, "larger than")

	c = r.connect(deltaADS)
	long := strings.Repeat("n", 10_000)
	for i := range small.subscribed / len(long) {
		c.resume(endpoints, nil, fmt.Sprint(long, i))
		if p, err := c.receive(); err == nil {
			c.reply(p, "")
		}
	}
	c.expectEnd(codes.ResourceExhausted, "too many resource names")
	r.awaitSynced(0)
}

func TestManyClientsReconnectDuringUpdates(t *testing.T) {
	t.Parallel()
	const clients = 200
	r := serve(t, Options{})
	r.update(listener("a", ""))
	var testClients []*testClient
	for round := range 2 {
		for _, c := range testClients {
			c.close()
		}
		testClients = nil
		for i := range clients {
			c := r.connect([]method{deltaADS, sotwADS}[i%2])
			c.follow(acceptAll)
			testClients = append(testClients, c)
			if i%20 == 0 {
				r.update(static("a", "", fmt.Sprint(round, i)))
			}
		}
		r.awaitSynced(clients)
	}
	for _, c := range testClients {
		c.close()
	}
	r.awaitSynced(0)
}

func TestServeReportsABrokenListener(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	check(t, l.Close())
	if err := NewServer(Options{}).Serve(t.Context(), l, nil); err == nil || !strings.Contains(err.Error(), l.Addr().String()) {
		t.Errorf("got %v", err)
	}
}
