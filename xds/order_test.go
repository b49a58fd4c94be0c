package xds

import (
	"testing"
	"testing/synctest"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"
)

func udpListener(name, setting string, port uint32) Resource {
	return Resource{typeURLs[listeners], name, &listenerv3.Listener{Name: name, StatPrefix: setting, Address: &corev3.Address{
		Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
			Protocol: corev3.SocketAddress_UDP, PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: port},
		}},
	}}}
}

func TestANewUDPListenerWaitsForItsCluster(t *testing.T) {
	bothProtocols(t, func(t *testing.T, r *rig, m method) {
		c := start(r, m, "cluster", "listener old", udpListener("old", "", 1))
		added := r.update(static("new", "", ""), udpListener("new", "", 2), listener("tcp", ""))
		warming := c.expect("cluster new")
		c.expectAndACK("listener tcp", "listener tcp old")

		// Neither an edit nor a port that changes hands waits, and the new one stays out.
		r.update(udpListener("old", "x", 1), udpListener("new", "x", 2))
		c.expectAndACK("listener old", "listener old tcp")
		r.update(gone(listeners, "old"), udpListener("heir", "", 1))
		c.expectAndACK("listener heir -old", "listener heir tcp")

		c.reply(warming, "")
		opened := c.expect("listener new", "listener new heir tcp")
		if got := r.Envoys()[0].Sequence; got >= added.Sequence {
			t.Errorf("update %d counts as accepted before its listener is", got)
		}
		c.reply(opened, "")
		r.awaitSynced(1)
	})
}

func TestAUDPListenerDoesNotWaitForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := serveInMemory(t)
		c := start(r, deltaADS, "cluster", "listener")
		began := time.Now()
		r.update(static("new", "", ""), udpListener("new", "", 2))
		c.expect("cluster new")
		c.expect("listener new")
		if waited := time.Since(began); waited != udpWait {
			t.Errorf("it waited for %s", waited)
		}
	})
}

func TestHeldListenersAreReleasedInTwoSteps(t *testing.T) {
	for _, m := range []method{deltaADS, sotwADS} {
		synctest.Test(t, func(t *testing.T) {
			r := serveInMemory(t)
			r.HoldListeners()
			r.update(static("a", "", ""), listener("early", ""), listener("late", ""))
			c := r.connect(m)
			c.ask(listeners)
			time.Sleep(time.Second)
			c.ask(clusters)
			c.expectAndACK("cluster a") // listeners would have come first

			r.ReleaseListeners(func(name string) bool { return name == "late" })
			c.expectAndACK("listener early")
			r.update(listener("late", "edited"))
			r.awaitSynced(1)

			r.ReleaseListeners(nil)
			c.expectAndACK("listener late", "listener late early")
		})
	}
}

func TestEachClientSettlesAfterItsOwnACK(t *testing.T) {
	full, settled := hosts("a", "full"), assignment("a", "settled")
	for _, m := range []method{deltaADS, sotwADS} {
		r := serve(t, Options{SettleAfter: time.Millisecond, Settled: func(e *endpointv3.ClusterLoadAssignment) *endpointv3.ClusterLoadAssignment {
			if proto.Equal(e, full.Message) {
				return settled
			}
			return nil
		}})
		r.update(full, hosts("b", "1"))
		var last pushed
		for range 2 { // The second client comes after the first has settled.
			c := r.connect(m)
			c.ask(endpoints, "a", "b")
			first := c.expect("endpoint a b")
			time.Sleep(20 * time.Millisecond) // Without an ACK, the time does not count.
			r.update(hosts("b", first.nonce))
			second := c.expect("endpoint b")
			c.reply(first, "")
			c.reply(second, "")
			last = c.expectAndACK("endpoint a")
			if !proto.Equal(first.messages["a"], full.Message) || !proto.Equal(last.messages["a"], settled) {
				t.Errorf("%s: received %v, then %v", m.protocol(), first.messages["a"], last.messages["a"])
			}
		}
		if m.delta {
			c := r.connect(m)
			c.resume(clusters, nil)
			c.expectAndACK("cluster")
			c.resume(endpoints, last.versions, "a", "b")
			c.expect("endpoint b")
		}
	}
}
