package xds

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"
)

// inParts returns a resource as an Assembled one.
func inParts(t testing.TB, r Resource) Resource {
	body, err := deterministic.Marshal(r.Message)
	check(t, err)
	r.Message = Assembled{r.Message.ProtoReflect().New().Interface(), slices.Collect(slices.Chunk(body, 3))}
	return r
}

func TestAnAssembledResourceArrivesWhole(t *testing.T) {
	edit := func(m proto.Message) { m.(*listenerv3.Listener).StatPrefix += " edited" }
	for m, want := range map[method]string{deltaADS: "one", sotwADS: "one", {kind: listeners}: "one edited"} {
		r := serve(t, Options{WithoutADS: edit})
		r.update(inParts(t, listener("big", "one")))
		if d := r.update(listener("big", "one")); !d.Empty() {
			t.Errorf("the same bytes in one piece changed %v", d.Changed)
		}
		c := r.connect(m)
		c.ask(listeners)
		if got := c.expect("listener big").messages["big"]; !proto.Equal(got, listener("big", want).Message) {
			t.Errorf("%s: received %v", m.protocol(), got)
		}
	}
}

// whileRewriting runs a story on a fake clock. It starts as a client has received the
// listener big with the setting "1", and has not answered.
func whileRewriting(t *testing.T, story func(t *testing.T, r *rig, c *testClient, first pushed)) {
	for _, m := range []method{deltaADS, sotwADS} {
		synctest.Test(t, func(t *testing.T) {
			r := serveInMemory(t)
			r.update(static("a", "", "h1"), static("b", "", "h1"), inParts(t, listener("big", "0")))
			c := r.connect(m)
			c.ask(clusters)
			c.expectAndACK("cluster a b")
			c.ask(listeners)
			c.expectAndACK("listener big")
			time.Sleep(maxRest)
			start := time.Now()
			r.update(inParts(t, listener("big", "1")))
			first := c.expect("listener big")
			if waited := time.Since(start); waited != 0 {
				t.Errorf("a lone change waited for %s", waited)
			}
			story(t, r, c, first)
		})
	}
}

func settingOf(p pushed) string { return p.messages["big"].(*listenerv3.Listener).StatPrefix }

func TestOnlyTheLatestVersionFollowsAnAnswer(t *testing.T) {
	for took, rest := range map[time.Duration]time.Duration{50 * time.Millisecond: restFactor * 50 * time.Millisecond, 8 * time.Second: maxRest} {
		whileRewriting(t, func(t *testing.T, r *rig, c *testClient, first pushed) {
			_, sent := r.Version()
			for _, setting := range []string{"2", "3"} {
				r.update(inParts(t, listener("big", setting)))
				time.Sleep(took / 2)
			}
			c.reply(first, "")
			answered := time.Now()
			if synctest.Wait(); r.Envoys()[0].Sequence != sent {
				t.Errorf("Envoy counts as having update %d, want %d", r.Envoys()[0].Sequence, sent)
			}
			if next := c.expectAndACK("listener big"); settingOf(next) != "3" || time.Since(answered) != rest {
				t.Errorf("received version %s after %s, want 3 after %s", settingOf(next), time.Since(answered), rest)
			}
			r.awaitSynced(1)
		})
	}
}

func TestOtherChangesOvertakeAVersionThatWaits(t *testing.T) {
	whileRewriting(t, func(t *testing.T, r *rig, c *testClient, _ pushed) {
		r.update(inParts(t, listener("big", "2")), static("a", "", "h2"), listener("small", ""))
		c.expectAndACK("cluster a", "cluster a b")
		if p := c.expect("listener small", "listener small big"); !c.delta && settingOf(p) != "1" {
			t.Errorf("another listener brought version %s along", settingOf(p))
		}
	})
}

func TestAClusterOutlastsTheVersionThatUsesIt(t *testing.T) {
	// An earlier change of the cluster waits a moment for the answer to first.
	for _, unsent := range [][]Resource{nil, {static("b", "", "h2")}} {
		whileRewriting(t, func(_ *testing.T, r *rig, c *testClient, first pushed) {
			r.update(unsent...)
			r.update(inParts(t, listener("big", "2")), gone(clusters, "b"), static("c", "", "h1"))
			c.expectAndACK("cluster c", "cluster c a b")
			c.reply(first, "")
			c.expectAndACK("listener big")
			c.expectAndACK("cluster -b", "cluster a c")
			r.awaitSynced(1)
		})
	}
}

func TestANACKEndsTheWaitToo(t *testing.T) {
	whileRewriting(t, func(t *testing.T, r *rig, c *testClient, first pushed) {
		r.update(inParts(t, listener("big", "2")))
		c.reply(first, "Error adding/updating listener(s) big: cannot bind\n")
		if next := c.expectAndACK("listener big"); settingOf(next) != "2" {
			t.Errorf("received version %s", settingOf(next))
		}
		if refused := r.awaitSynced(1)[0].Refused; refused != nil {
			t.Errorf("still refused: %v", refused)
		}
	})
}

func TestTheRemovalOfAnAssembledResourceDoesNotWait(t *testing.T) {
	whileRewriting(t, func(_ *testing.T, r *rig, c *testClient, first pushed) {
		r.update(inParts(t, listener("big", "2")))
		r.update(gone(listeners, "big"))
		removal := c.expect("listener -big", "listener")
		c.reply(first, "")
		c.reply(removal, "")
		r.awaitSynced(1)
	})
}
