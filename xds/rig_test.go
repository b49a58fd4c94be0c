package xds

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	clusterservice "github.com/envoyproxy/go-control-plane/envoy/service/cluster/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	endpointservice "github.com/envoyproxy/go-control-plane/envoy/service/endpoint/v3"
	listenerservice "github.com/envoyproxy/go-control-plane/envoy/service/listener/v3"
	routeservice "github.com/envoyproxy/go-control-plane/envoy/service/route/v3"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testTimeout = time.Minute

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// In these resources, a setting or a host is any text that makes them differ.

func assignment(name, host string) *endpointv3.ClusterLoadAssignment {
	return &endpointv3.ClusterLoadAssignment{ClusterName: name, Endpoints: []*endpointv3.LocalityLbEndpoints{{Locality: &corev3.Locality{Zone: host}}}}
}

func static(name, setting, host string) Resource {
	return Resource{typeURLs[clusters], name, &clusterv3.Cluster{Name: name, AltStatName: setting, LoadAssignment: assignment(name, host)}}
}

func dynamic(name, setting string) Resource {
	return Resource{typeURLs[clusters], name, &clusterv3.Cluster{
		Name: name, AltStatName: setting, ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS},
	}}
}

func hosts(name, host string) Resource {
	return Resource{typeURLs[endpoints], name, assignment(name, host)}
}

func listener(name, setting string) Resource {
	return Resource{typeURLs[listeners], name, &listenerv3.Listener{Name: name, StatPrefix: setting}}
}

func route(name, setting string) Resource {
	return Resource{typeURLs[routes], name, &routev3.RouteConfiguration{Name: name, InternalOnlyHeaders: []string{setting}}}
}

func gone(k kind, name string) Resource { return Resource{Type: typeURLs[k], Name: name} }

// rig is a Server on a loopback port.
type rig struct {
	*Server
	t           testing.TB
	address     string
	dialOptions []grpc.DialOption
	logs        *observer.ObservedLogs
	registry    *prometheus.Registry
	changed     chan struct{}
}

func serve(t testing.TB, o Options) *rig {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	return serveOn(t, l, o, nil)
}

func serveOn(t testing.TB, l net.Listener, o Options, config *tls.Config) *rig {
	core, logs := observer.New(zap.InfoLevel)
	r := &rig{t: t, address: l.Addr().String(), logs: logs, registry: prometheus.NewRegistry(), changed: make(chan struct{}, 1)}
	o.Log, o.Metrics = zap.New(core), r.registry
	r.Server = NewServer(o)
	r.OnAnswer(func() {
		select {
		case r.changed <- struct{}{}:
		default:
		}
	})
	done := make(chan error)
	go func() { done <- r.Serve(t.Context(), l, config) }()
	t.Cleanup(func() { check(t, <-done) })
	return r
}

// serveInMemory is serve for a test on synctest's clock.
func serveInMemory(t testing.TB) *rig {
	l := bufconn.Listen(1 << 16)
	r := serveOn(t, l, Options{}, nil)
	r.address = "passthrough:///in-memory"
	r.dialOptions = []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return l.DialContext(ctx) })}
	return r
}

func (r *rig) update(resources ...Resource) Diff {
	r.t.Helper()
	d, err := r.Update(slices.Values(resources), time.Now())
	check(r.t, err)
	return d
}

// await looks again only when OnAnswer says to, which therefore every test checks.
func (r *rig) await(what string, ok func([]Envoy) bool) []Envoy {
	r.t.Helper()
	deadline := time.After(testTimeout)
	for {
		envoys := r.Envoys()
		if ok(envoys) {
			return envoys
		}
		select {
		case <-r.changed:
		case <-deadline:
			r.t.Fatalf("never saw %s: %.2000s", what, fmt.Sprint(envoys))
		}
	}
}

// awaitSynced waits until there are n Envoys, and each has ACKed or NACKed every
// update.
func (r *rig) awaitSynced(n int) []Envoy {
	r.t.Helper()
	_, latest := r.Version()
	return r.await("all Envoys in sync", func(envoys []Envoy) bool {
		return len(envoys) == n && !slices.ContainsFunc(envoys, func(e Envoy) bool { return e.Sequence != latest })
	})
}

// metric sums a metric over its labels. A histogram gives its count.
func (r *rig) metric(name string) (sum float64) {
	r.t.Helper()
	families, err := r.registry.Gather()
	check(r.t, err)
	for _, family := range families {
		if family.GetName() == name {
			for _, m := range family.Metric {
				sum += m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
			}
			return sum
		}
	}
	r.t.Fatalf("there is no metric %s", name)
	return 0
}

func (r *rig) dial(options ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient(r.address, append(slices.Concat(r.dialOptions, options),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)))...)
	check(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

var (
	deltaADS = method{delta: true, ads: true}
	sotwADS  = method{ads: true}

	paths = map[method]string{
		deltaADS:                       discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResources_FullMethodName,
		sotwADS:                        discoveryv3.AggregatedDiscoveryService_StreamAggregatedResources_FullMethodName,
		{kind: clusters}:               clusterservice.ClusterDiscoveryService_StreamClusters_FullMethodName,
		{kind: endpoints}:              endpointservice.EndpointDiscoveryService_StreamEndpoints_FullMethodName,
		{kind: listeners}:              listenerservice.ListenerDiscoveryService_StreamListeners_FullMethodName,
		{kind: routes}:                 routeservice.RouteDiscoveryService_StreamRoutes_FullMethodName,
		{kind: listeners, delta: true}: listenerservice.ListenerDiscoveryService_DeltaListeners_FullMethodName,
	}
)

// bothProtocols runs a test once for each, on a server of its own.
func bothProtocols(t *testing.T, test func(*testing.T, *rig, method)) {
	t.Parallel()
	for _, m := range []method{deltaADS, sotwADS} {
		t.Run(m.protocol(), func(t *testing.T) {
			t.Parallel()
			test(t, serve(t, Options{}), m)
		})
	}
}

// testClient is the client's end of a stream, of either protocol.
type testClient struct {
	method
	t     testing.TB
	rpc   grpc.ClientStream
	close context.CancelFunc
	node  *corev3.Node
	names [kinds][]string
}

func (r *rig) connect(m method) *testClient { return r.open(r.dial(), m) }

func (r *rig) open(conn *grpc.ClientConn, m method) *testClient {
	ctx, cancel := context.WithTimeout(r.t.Context(), 10*testTimeout)
	rpc, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, paths[m])
	check(r.t, err)
	return &testClient{method: m, t: r.t, rpc: rpc, close: cancel, node: &corev3.Node{Id: "envoy"}}
}

// send leaves it to the next receive to report a stream that has ended.
func (c *testClient) send(m proto.Message) { _ = c.rpc.SendMsg(m) }

// ask subscribes to exactly these names; at first, none mean all.
func (c *testClient) ask(k kind, names ...string) {
	without := func(a, b []string) []string {
		return slices.DeleteFunc(slices.Clone(a), func(name string) bool { return slices.Contains(b, name) })
	}
	if c.delta {
		c.send(&discoveryv3.DeltaDiscoveryRequest{
			Node: c.node, TypeUrl: typeURLs[k],
			ResourceNamesSubscribe: without(names, c.names[k]), ResourceNamesUnsubscribe: without(c.names[k], names),
		})
	} else {
		c.send(&discoveryv3.DiscoveryRequest{Node: c.node, TypeUrl: typeURLs[k], ResourceNames: names})
	}
	c.names[k] = names
}

// resume is the first delta request of a client that holds these versions.
func (c *testClient) resume(k kind, held map[string]string, names ...string) {
	c.send(&discoveryv3.DeltaDiscoveryRequest{Node: c.node, TypeUrl: typeURLs[k], InitialResourceVersions: held, ResourceNamesSubscribe: names})
}

// pushed is a response of either protocol.
type pushed struct {
	kind           kind
	version, nonce string
	names, removed []string
	versions       map[string]string
	messages       map[string]proto.Message
}

// String is like "listener a b -c".
func (p pushed) String() string {
	reason := append([]string{p.kind.String()}, p.names...)
	for _, name := range p.removed {
		reason = append(reason, "-"+name)
	}
	return strings.Join(reason, " ")
}

func (c *testClient) receive() (pushed, error) {
	p := pushed{versions: map[string]string{}, messages: map[string]proto.Message{}}
	var (
		typeURL string
		packed  []*anypb.Any
	)
	if c.delta {
		r := &discoveryv3.DeltaDiscoveryResponse{}
		if err := c.rpc.RecvMsg(r); err != nil {
			return p, err
		}
		typeURL, p.version, p.nonce, p.removed = r.TypeUrl, r.SystemVersionInfo, r.Nonce, r.RemovedResources
		for _, resource := range r.Resources {
			packed, p.versions[resource.Name] = append(packed, resource.Resource), resource.Version
		}
	} else {
		r := &discoveryv3.DiscoveryResponse{}
		if err := c.rpc.RecvMsg(r); err != nil {
			return p, err
		}
		typeURL, p.version, p.nonce, packed = r.TypeUrl, r.VersionInfo, r.Nonce, r.Resources
	}
	p.kind, _ = kindOf(typeURL)
	for _, a := range packed {
		m, err := a.UnmarshalNew()
		if err != nil {
			return p, err
		}
		name := m.ProtoReflect().Get(m.ProtoReflect().Descriptor().Fields().ByNumber(1)).String() // in all four types
		p.names, p.messages[name] = append(p.names, name), m
	}
	return p, nil
}

// expect receives one response. A second form is for state of the world.
func (c *testClient) expect(want ...string) pushed {
	c.t.Helper()
	defer time.AfterFunc(testTimeout, c.close).Stop()
	if !c.delta {
		want = want[len(want)-1:]
	}
	p, err := c.receive()
	if err != nil || p.String() != want[0] {
		c.t.Fatalf("received %.500q, %v; want %.500q", p, err, want[0])
	}
	return p
}

// reply sends a NACK with this message, or an ACK if the message is empty.
func (c *testClient) reply(p pushed, nack string) {
	var detail *statuspb.Status
	if nack != "" {
		detail = &statuspb.Status{Code: 13, Message: nack}
	}
	if c.delta {
		c.send(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: typeURLs[p.kind], ResponseNonce: p.nonce, ErrorDetail: detail})
	} else {
		c.send(&discoveryv3.DiscoveryRequest{TypeUrl: typeURLs[p.kind], ResponseNonce: p.nonce, ErrorDetail: detail, ResourceNames: c.names[p.kind]})
	}
}

// expectAndACK receives one response and ACKs it.
func (c *testClient) expectAndACK(want ...string) pushed {
	c.t.Helper()
	p := c.expect(want...)
	c.reply(p, "")
	return p
}

// follow subscribes to clusters and listeners, and replies to each response with the
// result of nackFor until the test ends.
func (c *testClient) follow(nackFor func(pushed) string) {
	c.ask(clusters)
	c.ask(listeners)
	c.replyToAll(nackFor)
}

func (c *testClient) replyToAll(nackFor func(pushed) string) {
	done := make(chan struct{})
	c.t.Cleanup(func() { c.close(); <-done })
	go func() {
		defer close(done)
		for p, err := c.receive(); err == nil; p, err = c.receive() {
			c.reply(p, nackFor(p))
		}
	}()
}

func acceptAll(pushed) string { return "" }
