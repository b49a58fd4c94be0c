package xds

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
)

// versionsOf returns what a client holds after another process served it these.
func versionsOf(t testing.TB, resources ...Resource) map[string]string {
	held := map[string]string{}
	for _, r := range resources {
		_, e, err := encode(r)
		check(t, err)
		held[r.Name] = e.version()
	}
	return held
}

func TestARestartSendsNothing(t *testing.T) {
	t.Parallel()
	resources := []Resource{dynamic("a", ""), hosts("a", ""), listener("a", "")}
	c := start(serve(t, Options{}), deltaADS, "cluster a", "listener a", resources...)
	c.ask(endpoints, "a")
	held := c.take("endpoint a").versions

	r := serve(t, Options{})
	r.update(resources...)
	c = r.connect(deltaADS)
	c.resume(clusters, versionsOf(t, resources[0]))
	c.expect("cluster")
	c.resume(endpoints, held, "a")
	c.expect("endpoint")
	c.resume(listeners, versionsOf(t, resources[2]))
	c.expect("listener")
	r.inStep(1) // without an ACK
}

func TestAReconnectSendsTheDifference(t *testing.T) {
	t.Parallel()
	r := serve(t, Options{})
	r.update(listener("same", ""), listener("changed", "new"), listener("new", ""))
	c := r.connect(deltaADS)
	c.resume(clusters, nil)
	c.take("cluster")
	c.resume(listeners, versionsOf(t, listener("same", ""), listener("changed", "old"), listener("stale", "")))
	p := c.expect("listener changed new -stale")
	if e := r.Envoys()[0]; e.Sequence != 0 {
		t.Errorf("before its answer: %+v", e)
	}
	c.answer(p, "")
	r.inStep(1)
}

func TestANewEnvoyHasNotAnsweredEarlierVersionsEither(t *testing.T) {
	bothProtocols(t, func(t *testing.T, r *rig, m method) {
		r.update(listener("shared", "one name"))
		r.update(listener("shared", "two names"))
		c := r.connect(m)
		c.ask(clusters)
		c.take("cluster")
		c.ask(listeners)
		c.expect("listener shared")
		if e := r.Envoys()[0]; e.Sequence != 0 {
			t.Errorf("before its answer: %+v", e)
		}
	})
}

func TestAReconnectRemovesListenersBeforeClusters(t *testing.T) {
	s := NewServer(Options{})
	apply(t, s)
	st := s.newStream(deltaADS, loopback, func(error) {})
	s.join(st, nil)
	var order []kind
	for _, k := range []kind{clusters, listeners} {
		w := &st.watches[k]
		st.resume(w, map[string]string{"stale": "1"})
		w.active, w.all, st.urgent = true, true, true
		responses, _ := st.due(st.pushedAt)
		for _, r := range responses {
			if len(r.removed) > 0 {
				order = append(order, r.kind)
			}
		}
	}
	if !slices.Equal(order, []kind{listeners, clusters}) {
		t.Errorf("removed in the order %v", order)
	}
}

func TestAReconnectWarmsClusters(t *testing.T) {
	t.Parallel()
	r := serve(t, Options{})
	r.update(dynamic("a", "new"), hosts("a", ""))
	held := versionsOf(t, hosts("a", ""))

	changed := r.connect(deltaADS)
	changed.resume(clusters, versionsOf(t, dynamic("a", "old")))
	changed.expect("cluster a")
	changed.resume(endpoints, held, "a")
	changed.expect("endpoint a")

	warming := r.connect(deltaADS) // and therefore not asking for clusters
	warming.resume(endpoints, held, "a")
	warming.expect("endpoint a")
}

func TestExplicitWildcard(t *testing.T) {
	bothProtocols(t, func(_ *testing.T, r *rig, m method) {
		r.update(listener("a", ""), listener("b", ""))
		c := r.connect(m)
		c.ask(listeners, wildcard)
		c.take("listener a b")
		c.ask(listeners, "a")
		c.take("listener a")
		r.update(listener("a", "x"), listener("b", "x"))
		c.take("listener a")
	})
}

// Envoy runs the good listeners of a response that it refuses, but does not
// list them when it connects again.
func TestAListenerFromARefusedResponseIsStillRemoved(t *testing.T) {
	t.Parallel()
	for _, noticed := range []bool{true, false} {
		r := serve(t, Options{})
		r.update(listener("ghost", ""), listener("held", ""))
		c := r.connect(deltaADS)
		c.ask(listeners)
		c.expect("listener ghost held") // and the NACK is lost
		if noticed {
			c.close()
			r.inStep(0)
		}
		r.update(gone(listeners, "ghost"))
		c = r.connect(deltaADS)
		c.resume(listeners, nil)
		c.expect("listener held -ghost")
	}
}

func TestListenersTravelAloneUnlessAPortChangesHands(t *testing.T) {
	t.Parallel()
	on := func(name string, port uint32) Resource {
		return Resource{typeURLs[listeners], name, &listenerv3.Listener{Name: name, Address: &corev3.Address{
			Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: port}}},
		}}}
	}
	r := serve(t, Options{})
	c := start(r, deltaADS, "cluster", "listener closed old", on("old", 1), on("closed", 2))
	r.update(on("a", 3), on("b", 4), on("heir", 1), gone(listeners, "old"), gone(listeners, "closed"))
	c.take("listener heir -closed -old")
	a, b := c.expect("listener a"), c.expect("listener b")
	c.answer(a, refusalOf("a"))
	c.answer(b, refusalOf("b"))
	r.inStep(1)
	c.answerAll(func(p pushed) string { // and so do their retries
		if len(p.names) != 1 {
			t.Errorf("retried together: %s", p)
		}
		return ""
	})
	r.refusing(0)
}

func TestACleanReconnectGetsNoTombstones(t *testing.T) {
	t.Parallel()
	r := serve(t, Options{})
	c := start(r, deltaADS, "cluster", "listener a", listener("a", ""))
	r.update(gone(listeners, "a"))
	c.take("listener -a")
	r.inStep(1)
	c = r.connect(deltaADS)
	c.resume(listeners, nil)
	c.expect("listener")
}

func TestAReconnectWithManyLongNames(t *testing.T) {
	t.Parallel()
	resources := make([]Resource, 20_000)
	for i := range resources {
		resources[i] = hosts(fmt.Sprintf("%s-%d", strings.Repeat("n", 250), i), "")
	}
	r := serve(t, Options{})
	r.update(resources...)
	held := versionsOf(t, resources...)
	held[resources[7].Name] = "older"
	c := r.connect(deltaADS)
	c.resume(clusters, nil)
	c.take("cluster")
	c.resume(endpoints, held, slices.Collect(maps.Keys(held))...)
	c.take("endpoint " + resources[7].Name)
}
