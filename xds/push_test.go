package xds

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
)

// start serves the resources to a client that takes all clusters and listeners.
func start(r *rig, m method, wantClusters, wantListeners string, resources ...Resource) *caller {
	r.t.Helper()
	r.update(resources...)
	c := r.connect(m)
	c.ask(clusters)
	c.take(wantClusters)
	c.ask(listeners)
	c.take(wantListeners)
	r.inStep(1)
	return c
}

func TestNothingIsServedBeforeTheFirstUpdate(t *testing.T) {
	bothProtocols(t, func(_ *testing.T, r *rig, m method) {
		c := r.connect(m)
		c.ask(listeners)
		time.Sleep(2 * maxHold) // a chance for an empty response, which must not come
		r.update(listener("a", ""))
		c.take("listener a")
	})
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
		p := c.take("cluster b", "cluster b a")
		if !proto.Equal(p.messages["b"], changed.Message) || p.version != d.Version {
			t.Errorf("received %v at %s, want %v at %s", p.messages["b"], p.version, changed.Message, d.Version)
		}
		r.inStep(1)
		if pushes := r.metric("portico_xds_pushes_total"); pushes != 3 {
			t.Errorf("%v pushes, want the first two and one more", pushes)
		}
	})
}

func TestOrder(t *testing.T) {
	bothProtocols(t, func(_ *testing.T, r *rig, m method) {
		c := start(r, m, "cluster e old", "listener old", dynamic("e", ""), hosts("e", "h1"), static("old", "", ""), listener("old", ""), route("r", ""))
		c.ask(endpoints, "e")
		c.take("endpoint e")
		c.ask(routes, "r")
		c.take("route r")

		r.update(gone(clusters, "old"), gone(listeners, "old"), route("r", "x"), listener("new", ""), hosts("e", "h2"), static("new", "", ""))
		c.take("cluster new", "cluster new e old")
		c.take("endpoint e")
		c.take("listener new -old", "listener new")
		c.take("route r")
		c.take("cluster -old", "cluster e new")
		r.inStep(1)
	})
}

func TestAChangedClusterGetsItsEndpointsAgain(t *testing.T) {
	bothProtocols(t, func(_ *testing.T, r *rig, m method) {
		c := start(r, m, "cluster a b", "listener", dynamic("a", ""), hosts("a", ""), dynamic("b", ""), hosts("b", ""))
		c.ask(endpoints, "a", "b")
		c.take("endpoint a b")
		r.update(dynamic("a", "x"))
		c.take("cluster a", "cluster a b")
		c.take("endpoint a")
	})
}

func TestNamedSubscriptions(t *testing.T) {
	bothProtocols(t, func(t *testing.T, r *rig, m method) {
		c := start(r, m, "cluster", "listener", hosts("a", ""), hosts("b", ""))
		c.ask(endpoints, "a", "later")
		c.take("endpoint a -later", "endpoint a")
		r.inStep(1)
		r.update(hosts("b", "not asked for"))
		r.inStep(1)
		r.update(hosts("later", ""))
		c.take("endpoint later")

		c.ask(endpoints, "b")
		c.take("endpoint b")
		r.update(hosts("a", "no longer asked for"), hosts("b", "h2"))
		c.take("endpoint b")
		r.update(gone(endpoints, "b"))
		if m.delta {
			c.take("endpoint -b")
		}
		if e := r.inStep(1)[0]; e.Refused != nil {
			t.Errorf("refused: %v", e.Refused)
		}
	})
}

func TestAnUnansweredPushHoldsNothingUpForLong(t *testing.T) {
	bothProtocols(t, func(t *testing.T, r *rig, m method) {
		c := start(r, m, "cluster", "listener")
		settled, _ := r.Version()
		r.update(dynamic("warming", ""))
		withheld := c.expect("cluster warming")
		r.update(listener("a", ""))
		c.take("listener a")
		c.ask(routes, "none") // its response shows that the ACK before it was read
		c.take("route -none", "route")
		if e := r.Envoys()[0]; e.Sequence != 1 || e.Version != settled || r.metric("portico_envoys_lagging") != 1 {
			t.Errorf("with update 2 unanswered: %+v", e)
		}
		c.answer(withheld, "")
		if version, _ := r.Version(); r.inStep(1)[0].Version != version || r.metric("portico_envoys_lagging") != 0 {
			t.Errorf("after the answer: %+v", r.Envoys())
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
	s.join(st, nil)
	w := &st.watches[routes]
	w.active, w.all, w.greeted = true, true, true
	t0 := time.Now()
	due := func(after time.Duration, want string) []response {
		t.Helper()
		responses, next := st.due(t0.Add(after))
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
	st.answer(w, first[0].nonce, nil)
	due(101*time.Millisecond, "wait until 200ms")
	st.answer(w, second[0].nonce, nil)
	due(102*time.Millisecond, "push 1")
	due(103*time.Millisecond, "")
}
