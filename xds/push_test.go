package xds

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"
)

// start serves the resources to a client that ACKs all clusters and listeners.
func start(r *rig, m method, wantClusters, wantListeners string, resources ...Resource) *testClient {
	r.t.Helper()
	r.update(resources...)
	c := r.connect(m)
	c.ask(clusters)
	c.expectAndACK(wantClusters)
	c.ask(listeners)
	c.expectAndACK(wantListeners)
	r.awaitSynced(1)
	return c
}

// The clock of synctest moves only when every goroutine is blocked, so the server
// has done all that it can with the request by the time the sleep ends.
func TestNothingIsServedBeforeTheFirstUpdate(t *testing.T) {
	for _, m := range []method{deltaADS, sotwADS} {
		synctest.Test(t, func(t *testing.T) {
			r := serveInMemory(t)
			c := r.connect(m)
			c.ask(listeners)
			time.Sleep(time.Minute)
			r.update(listener("a", ""))
			c.expectAndACK("listener a") // an empty response would have come first
		})
	}
}

func TestAnEmptyConfigurationIsServed(t *testing.T) {
	bothProtocols(t, func(_ *testing.T, r *rig, m method) { start(r, m, "cluster", "listener") })
}

func TestAnEndpointChangeSendsNoListener(t *testing.T) {
	bothProtocols(t, func(t *testing.T, r *rig, m method) {
		c := start(r, m, "cluster a b", "listener a", static("a", "", "h1"), static("b", "", "h1"), listener("a", ""))
		r.update(static("a", "", "h1"), listener("a", ""))
		changed := static("b", "", "h2")
		d := r.update(changed)
		p := c.expectAndACK("cluster b", "cluster b a")
		if !proto.Equal(p.messages["b"], changed.Message) || p.version != d.Version {
			t.Errorf("received %v at %s, want %v at %s", p.messages["b"], p.version, changed.Message, d.Version)
		}
		r.awaitSynced(1)
		if pushes := r.metric("portico_xds_pushes_total"); pushes != 3 {
			t.Errorf("%v pushes, want the first two and one more", pushes)
		}
	})
}

func TestOrder(t *testing.T) {
	bothProtocols(t, func(_ *testing.T, r *rig, m method) {
		c := start(r, m, "cluster e old", "listener old", dynamic("e", ""), hosts("e", "h1"), static("old", "", ""), listener("old", ""), route("r", ""))
		c.ask(endpoints, "e")
		c.expectAndACK("endpoint e")
		c.ask(routes, "r")
		c.expectAndACK("route r")

		r.update(gone(clusters, "old"), gone(listeners, "old"), route("r", "x"), listener("new", ""), hosts("e", "h2"), static("new", "", ""))
		c.expectAndACK("cluster new", "cluster new e old")
		c.expectAndACK("endpoint e")
		c.expectAndACK("listener new -old", "listener new")
		c.expectAndACK("route r")
		c.expectAndACK("cluster -old", "cluster e new")
		r.awaitSynced(1)
	})
}

func TestAChangedClusterGetsItsEndpointsAgain(t *testing.T) {
	bothProtocols(t, func(_ *testing.T, r *rig, m method) {
		c := start(r, m, "cluster a b", "listener", dynamic("a", ""), hosts("a", ""), dynamic("b", ""), hosts("b", ""))
		c.ask(endpoints, "a", "b")
		c.expectAndACK("endpoint a b")
		r.update(dynamic("a", "x"))
		c.expectAndACK("cluster a", "cluster a b")
		c.expectAndACK("endpoint a")
	})
}

func TestNamedSubscriptions(t *testing.T) {
	bothProtocols(t, func(t *testing.T, r *rig, m method) {
		c := start(r, m, "cluster", "listener", hosts("a", ""), hosts("b", ""))
		c.ask(endpoints, "a", "later")
		c.expectAndACK("endpoint a -later", "endpoint a")
		r.awaitSynced(1)
		r.update(hosts("b", "not asked for"))
		r.awaitSynced(1)
		r.update(hosts("later", ""))
		c.expectAndACK("endpoint later")

		c.ask(endpoints, "b")
		c.expectAndACK("endpoint b")
		r.update(hosts("a", "no longer asked for"), hosts("b", "h2"))
		c.expectAndACK("endpoint b")
		r.update(gone(endpoints, "b"))
		if m.delta {
			c.expectAndACK("endpoint -b")
		}
		if e := r.awaitSynced(1)[0]; e.Refused != nil {
			t.Errorf("rejected: %v", e.Refused)
		}
	})
}

func TestAMissingACKDelaysLaterPushesOnlyBriefly(t *testing.T) {
	bothProtocols(t, func(t *testing.T, r *rig, m method) {
		c := start(r, m, "cluster", "listener")
		settled, _ := r.Version()
		r.update(dynamic("warming", ""))
		unacked := c.expect("cluster warming")
		r.update(listener("a", ""))
		c.expectAndACK("listener a")
		c.ask(routes, "none") // its response shows that the ACK before it was read
		c.expectAndACK("route -none", "route")
		if e := r.Envoys()[0]; e.Sequence != 1 || e.Version != settled || r.metric("portico_envoys_lagging") != 1 {
			t.Errorf("with no ACK for update 2: %+v", e)
		}
		c.reply(unacked, "")
		if version, _ := r.Version(); r.awaitSynced(1)[0].Version != version || r.metric("portico_envoys_lagging") != 0 {
			t.Errorf("after the ACK: %+v", r.Envoys())
		}
		if n := r.metric("portico_event_to_ack_seconds"); n != 2 {
			t.Errorf("%v times were observed, want one for each update since it connected", n)
		}
	})
}

// The stream is driven by hand, so that the test owns the clock.
func TestCoalescing(t *testing.T) {
	s := NewServer(Options{})
	apply(t, s)
	st := s.newStream(deltaADS, loopback, func(error) {})
	s.addStream(st, nil)
	w := st.watches[routes]
	w.active, w.all, w.responded = true, true, true
	t0 := time.Now()
	due := func(after time.Duration, want string) []response {
		t.Helper()
		responses, next := st.dueResponses(t0.Add(after))
		got := ""
		for _, r := range responses {
			got += fmt.Sprintf("push %d", len(r.entries))
		}
		if !next.IsZero() {
			got += fmt.Sprintf("wait until %s", next.Sub(t0))
		}
		if got != want {
			t.Fatalf("after %s: %q, want %q", after, got, want)
		}
		return responses
	}

	apply(t, s, route("a", ""))
	first := due(0, "push 1")
	apply(t, s, route("b", ""))
	apply(t, s, route("b", "x"), route("c", ""))
	due(99*time.Millisecond, "wait until 100ms")
	second := due(100*time.Millisecond, "push 2")
	apply(t, s, route("d", ""))
	st.handleACKOrNACK(w, first[0].nonce, nil)
	due(101*time.Millisecond, "wait until 200ms")
	st.handleACKOrNACK(w, second[0].nonce, nil)
	due(102*time.Millisecond, "push 1")
	due(103*time.Millisecond, "")
}
