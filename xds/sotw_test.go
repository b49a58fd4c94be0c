package xds

import (
	"net"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/proto"
)

func TestEachTypeHasItsVersion(t *testing.T) {
	t.Parallel()
	r := serve(t, Options{})
	first := r.update(static("a", "", "h1"), listener("a", ""))
	second := r.update(static("a", "", "h2"))
	c := r.connect(sotwADS)
	c.ask(clusters)
	ofClusters := c.expectAndACK("cluster a").version
	c.ask(listeners)
	if ofListeners := c.expectAndACK("listener a").version; ofClusters != second.Version || ofListeners != first.Version {
		t.Errorf("versions %s and %s, want %s and %s", ofClusters, ofListeners, second.Version, first.Version)
	}
}

// Envoy ACKs only the last of the responses that came while a cluster warmed.
func TestOneACKCoversEarlierResponses(t *testing.T) {
	t.Parallel()
	r := serve(t, Options{})
	c := start(r, sotwADS, "cluster", "listener")
	r.update(dynamic("a", ""))
	c.expect("cluster a")
	r.update(dynamic("b", ""))
	c.expectAndACK("cluster b a")
	r.awaitSynced(1)
}

func TestSeparateStreams(t *testing.T) {
	t.Parallel()
	var edits atomic.Int32
	r := serve(t, Options{WithoutADS: func(m proto.Message) {
		if c, ok := m.(*clusterv3.Cluster); ok {
			edits.Add(1)
			c.AltStatName = "edited"
		}
	}})
	r.update(dynamic("a", "original"), hosts("a", ""), listener("a", ""), route("r", ""))
	setting := func(c *testClient) string {
		c.ask(clusters)
		return c.expectAndACK("cluster a").messages["a"].(*clusterv3.Cluster).AltStatName
	}

	conn := r.dial()
	if got := setting(r.open(conn, method{kind: clusters})); got != "edited" {
		t.Errorf("a separate stream got the %s cluster", got)
	}
	eds, rds := r.open(conn, method{kind: endpoints}), r.open(conn, method{kind: routes})
	eds.ask(endpoints, "a")
	eds.expectAndACK("endpoint a")
	rds.ask(routes, "r")
	rds.expectAndACK("route r")
	if e := r.Envoys(); len(e) != 1 || e[0].Sequence != 0 || e[0].Protocol != "sotw-separate" {
		t.Errorf("before it asked for listeners: %+v", e)
	}
	lds := r.connect(method{kind: listeners, delta: true}) // even on another connection
	lds.ask(listeners)
	lds.expectAndACK("listener a")
	r.awaitSynced(1)

	if a, b := setting(r.connect(sotwADS)), setting(r.connect(method{kind: clusters})); a != "original" || b != "edited" || edits.Load() != 1 {
		t.Errorf("ADS got the %s cluster and a second separate stream the %s one, after %d edits", a, b, edits.Load())
	}
}

func TestEnvoysThatLookAlikeAreToldApart(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the path of a temporary directory may be too long for a socket")
	}
	t.Parallel()
	l, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	check(t, err)
	r := serveOn(t, l, Options{}, nil)
	r.address = "unix:" + r.address
	r.update(listener("a", ""))

	slow, quick := r.dial(), r.dial()
	slowCDS, quickCDS := r.open(slow, method{kind: clusters}), r.open(quick, method{kind: clusters})
	slowCDS.ask(clusters)
	slowCDS.expect("cluster")
	quickCDS.ask(clusters)
	quickCDS.expectAndACK("cluster")
	slowLDS, quickLDS := r.open(slow, method{kind: listeners}), r.open(quick, method{kind: listeners})
	slowLDS.ask(listeners)
	slowLDS.expect("listener a")
	quickLDS.ask(listeners)
	quickLDS.expectAndACK("listener a")
	r.await("one of two in sync", func(e []Envoy) bool { return len(e) == 2 && e[0].Sequence+e[1].Sequence == 1 })
}
