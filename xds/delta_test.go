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
	held := c.expectAndACK("endpoint a").versions

	r := serve(t, Options{})
	r.update(resources...)
	c = r.connect(deltaADS)
	c.resume(clusters, versionsOf(t, resources[0]))
	c.expect("cluster")
	c.resume(endpoints, held, "a")
	c.expect("endpoint")
	c.resume(listeners, versionsOf(t, resources[2]))
	c.expect("listener")
	r.awaitSynced(1) // without an ACK
}

func TestAReconnectSendsTheDifference(t *testing.T) {
	t.Parallel()
	r := serve(t, Options{})
	r.update(listener("same", ""), listener("changed", "new"), listener("new", ""))
	c := r.connect(deltaADS)
	c.resume(clusters, nil)
	c.expectAndACK("cluster")
	c.resume(listeners, versionsOf(t, listener("same", ""), listener("changed", "old"), listener("stale", "")))
	p := c.expect("listener changed new -stale")
	if e := r.Envoys()[0]; e.Sequence != 0 {
		t.Errorf("before its ACK: %+v", e)
	}
	c.reply(p, "")
	r.awaitSynced(1)
}

func TestANewEnvoyHasNotACKedEarlierVersionsEither(t *testing.T) {
	bothProtocols(t, func(t *testing.T, r *rig, m method) {
		r.update(listener("shared", "one name"))
		r.update(listener("shared", "two names"))
		c := r.connect(m)
		c.ask(clusters)
		c.expectAndACK("cluster")
		c.ask(listeners)
		c.expect("listener shared")
		if e := r.Envoys()[0]; e.Sequence != 0 {
			t.Errorf("before its ACK: %+v", e)
		}
	})
}

func TestAReconnectRemovesListenersBeforeClusters(t *testing.T) {
	s := NewServer(Options{})
	apply(t, s)
	st := s.newStream(deltaADS, loopback, func(error) {})
	s.addStream(st, nil)
	var order []kind
	for _, k := range []kind{clusters, listeners} {
		w := st.watches[k]
		st.resume(w, map[string]string{"stale": "1"})
		w.active, w.all, st.urgent = true, true, true
		responses, _ := st.dueResponses(st.pushedAt)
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
		c.expectAndACK("listener a b")
		c.ask(listeners, "a")
		c.expectAndACK("listener a")
		r.update(listener("a", "x"), listener("b", "x"))
		c.expectAndACK("listener a")
	})
}

// Envoy runs the valid listeners of a response that it NACKs, but does not list them
// when it reconnects.
func TestAListenerFromANACKedResponseIsStillRemoved(t *testing.T) {
	t.Parallel()
	for _, noticed := range []bool{true, false} {
		r := serve(t, Options{})
		r.update(listener("unrecorded", ""), listener("held", ""))
		c := r.connect(deltaADS)
		c.ask(listeners)
		c.expect("listener held unrecorded") // and the NACK is lost
		if noticed {
			c.close()
			r.awaitSynced(0)
		}
		r.update(gone(listeners, "unrecorded"))
		c = r.connect(deltaADS)
		c.resume(listeners, nil)
		c.expect("listener held -unrecorded")
	}
}

func TestListenersAreSentSinglyUnlessAPortIsReused(t *testing.T) {
	t.Parallel()
	on := func(name string, port uint32) Resource {
		return Resource{typeURLs[listeners], name, &listenerv3.Listener{Name: name, Address: &corev3.Address{
			Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: port}}},
		}}}
	}
	r := serve(t, Options{})
	c := start(r, deltaADS, "cluster", "listener closed old", on("old", 1), on("closed", 2))
	r.update(on("a", 3), on("b", 4), on("reuser", 1), gone(listeners, "old"), gone(listeners, "closed"))
	c.expectAndACK("listener reuser -closed -old")
	a, b := c.expect("listener a"), c.expect("listener b")
	c.reply(a, listenerNACK("a"))
	c.reply(b, listenerNACK("b"))
	r.awaitSynced(1)
	c.replyToAll(func(p pushed) string { // and so do their retries
		if len(p.names) != 1 {
			t.Errorf("retried together: %s", p)
		}
		return ""
	})
	r.awaitRejected(0)
}

func TestACleanReconnectGetsNoTombstones(t *testing.T) {
	t.Parallel()
	r := serve(t, Options{})
	c := start(r, deltaADS, "cluster", "listener a", listener("a", ""))
	r.update(gone(listeners, "a"))
	c.expectAndACK("listener -a")
	r.awaitSynced(1)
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
	c.expectAndACK("cluster")
	c.resume(endpoints, held, slices.Collect(maps.Keys(held))...)
	c.expectAndACK("endpoint " + resources[7].Name)
}
