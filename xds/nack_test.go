package xds

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
)

func cannotBind(name string) string {
	return fmt.Sprintf("cannot bind the port of '%s': Address already in use", name)
}

// listenerNACK returns the message with which Envoy rejects these listeners.
func listenerNACK(names ...string) string {
	if len(names) == 0 {
		return ""
	}
	message := "Error adding/updating listener(s) "
	for _, name := range names {
		message += name + ": " + cannotBind(name) + "\n"
	}
	if len(message) > 4096 {
		message = message[:4096] + "...(truncated)"
	}
	return message
}

func (r *rig) awaitRejected(n int) {
	r.t.Helper()
	r.await(fmt.Sprint(n, " rejections"), func(e []Envoy) bool { return len(e) == 1 && len(e[0].Refused) == n })
}

func TestParseNACK(t *testing.T) {
	const ofListeners, ofClusters = "Error adding/updating listener(s) ", "Error adding/updating cluster(s) "
	known := func(name string) bool { return slices.Contains([]string{"ns/a-1", "ns/a-1:2", "b"}, name) }
	for _, c := range []struct {
		kind     kind
		message  string
		reasons  map[string]string
		complete bool
	}{
		{listeners, ofListeners + "ns/a-1:2: cannot bind '0.0.0.0:2': in use\n", map[string]string{"ns/a-1:2": "cannot bind '0.0.0.0:2': in use"}, true},
		{listeners, ofListeners + "ns/a-1: bad\nfield: x\nb: clashes with ns/a-1:2\n", map[string]string{"ns/a-1": "bad\nfield: x", "b": "clashes with ns/a-1:2"}, true},
		{listeners, ofListeners + "ns/a-1: bad\nb: cann...(truncated)", map[string]string{"ns/a-1": "bad"}, false},
		{listeners, ofListeners + "ns/a-1: bad\nns/a-...(truncated)", map[string]string{"ns/a-1": "bad\nns/a-"}, false},
		{listeners, ofListeners + "unknown: bad\n", map[string]string{}, false},
		{listeners, "Proto constraint validation failed: b: bad", nil, false},
		{clusters, ofClusters + "ns/a-1: bad, very: bad, b: worse", map[string]string{"ns/a-1": "bad, very: bad", "b": "worse"}, true},
	} {
		if v := parseNACK(c.kind, c.message, known); !cmp.Equal(v.reasons, c.reasons) || v.complete != c.complete {
			t.Errorf("%q: got %#v, want %q and %v", c.message, v, c.reasons, c.complete)
		}
	}
}

func TestARejectedListenerIsRetriedAndLoggedOnce(t *testing.T) {
	bothProtocols(t, func(t *testing.T, r *rig, m method) {
		r.update(listener("free", ""), listener("held", "old"))
		r.update(listener("held", ""))
		c := r.connect(m)
		c.ask(clusters)
		c.expectAndACK("cluster")
		c.ask(listeners)
		c.reply(c.expect("listener free held"), listenerNACK("held"))
		if m.delta {
			c.expectAndACK("listener free") // so that Envoy records it
		}
		want := map[Key]string{{typeURLs[listeners], "held"}: cannotBind("held")}
		retry := c.expect("listener held", "listener held free")
		if e := r.awaitSynced(1)[0]; !cmp.Equal(e.Refused, want) {
			t.Errorf("during a retry: %+v", e)
		}
		c.reply(retry, listenerNACK("held"))
		c.expect("listener held", "listener held free")

		c.close()
		r.awaitSynced(0)
		c = r.connect(m)
		c.ask(clusters)
		c.expectAndACK("cluster")
		if m.delta {
			c.resume(listeners, versionsOf(t, listener("free", "")))
		} else {
			c.ask(listeners)
		}
		again := c.expect("listener held", "listener free held")
		if e := r.Envoys()[0]; e.Sequence != 0 {
			t.Errorf("after a reconnect the listener looks accepted: %+v", e)
		}
		c.reply(again, listenerNACK("held"))
		c.expectAndACK("listener held", "listener held free")
		r.awaitRejected(0)

		var levels []string
		for _, line := range r.logs.FilterField(zap.String("listener", "held")).All() {
			levels = append(levels, line.Level.String())
		}
		if nacks := r.metric("portico_xds_nacks_total"); !slices.Equal(levels, []string{"warn", "info"}) || r.logs.Len() != 2 || nacks != 3 {
			t.Errorf("after %v NACKs, logged %v", nacks, r.logs.All())
		}
	})
}

func TestRemovingARejectedListenerClearsTheRejection(t *testing.T) {
	bothProtocols(t, func(t *testing.T, r *rig, m method) {
		r.update(listener("held", ""))
		r.connect(m).follow(func(p pushed) string {
			if p.kind != listeners {
				return ""
			}
			return listenerNACK(p.names...)
		})
		r.awaitRejected(1)
		r.update(gone(listeners, "held"))
		r.awaitRejected(0)
		if r.logs.Len() != 1 || len(r.logged) != 0 {
			t.Errorf("logged %v, and remembers %v", r.logs.All(), r.logged)
		}
	})
}

func TestMoreRejectionsThanFitInOneNACK(t *testing.T) {
	bothProtocols(t, func(t *testing.T, r *rig, m method) {
		var resources []Resource
		want := map[Key]string{}
		for i := range 150 {
			held := fmt.Sprintf("namespace/service-%03d-held", i)
			resources = append(resources, listener(held, ""), listener(fmt.Sprintf("namespace/service-%03d-free", i), ""))
			want[Key{typeURLs[listeners], held}] = cannotBind(held)
		}
		r.update(resources...)
		var freed atomic.Value // the names before this one can bind
		freed.Store("")
		r.connect(m).follow(func(p pushed) string {
			return listenerNACK(slices.DeleteFunc(p.names, func(name string) bool {
				return !strings.HasSuffix(name, "held") || name < freed.Load().(string)
			})...)
		})
		if diff := cmp.Diff(want, r.awaitSynced(1)[0].Refused); diff != "" {
			t.Fatalf("when it first counted as in sync:\n%s", diff)
		}

		r.update(listener("z-free", ""), listener("z-held", ""))
		want[Key{typeURLs[listeners], "z-held"}] = cannotBind("z-held")
		if diff := cmp.Diff(want, r.awaitSynced(1)[0].Refused); diff != "" {
			t.Fatalf("after another update:\n%s", diff)
		}
		freed.Store("namespace/service-050")
		r.awaitRejected(101)
		freed.Store("zz")
		r.awaitRejected(0)
		if n := r.logs.FilterLevelExact(zap.WarnLevel).Len(); n != len(want) {
			t.Errorf("%d warnings for %d rejections", n, len(want))
		}
	})
}

func TestTheCauseOfANACKWithoutNamesIsFound(t *testing.T) {
	t.Parallel()
	r := serve(t, Options{})
	var resources []Resource
	for i := range 500 {
		resources = append(resources, static(fmt.Sprint(i), "", ""))
	}
	r.update(resources...)
	r.connect(deltaADS).follow(func(p pushed) string {
		if slices.Contains(p.names, "123") || slices.Contains(p.names, "404") {
			return "validation failed"
		}
		return ""
	})
	want := map[Key]string{{typeURLs[clusters], "123"}: "validation failed", {typeURLs[clusters], "404"}: "validation failed"}
	if got := r.awaitSynced(1)[0].Refused; !cmp.Equal(got, want) {
		t.Errorf("rejected: %v", got)
	}
}

func TestASkippedDeltaResponseIsSentAgain(t *testing.T) {
	t.Parallel()
	r := serve(t, Options{})
	c := start(r, deltaADS, "cluster", "listener")
	r.update(listener("a", ""))
	c.expect("listener a")
	r.update(listener("b", ""))
	c.expectAndACK("listener b")
	c.expectAndACK("listener a")
	r.awaitSynced(1)
}

// The stream is driven by hand, so that the test need not wait.
func TestRetriesOfListenersDoNotPileUp(t *testing.T) {
	s := NewServer(Options{})
	st := s.newStream(deltaADS, loopback, func(error) {})
	s.addStream(st, nil)
	w := st.watches[listeners]
	w.active, w.all, w.responded = true, true, true
	apply(t, s, listener("a", ""), listener("b", ""))
	responses, _ := st.dueResponses(time.Now())

	st.handleACKOrNACK(w, responses[0].nonce, &statuspb.Status{Message: listenerNACK("a")})
	if early, _ := st.dueResponses(w.retryAt); len(early) > 0 {
		t.Errorf("%d retries while Envoy has yet to answer for b", len(early))
	}
	st.handleACKOrNACK(w, responses[1].nonce, &statuspb.Status{Message: listenerNACK("b")})
	if retries, _ := st.dueResponses(w.retryAt); len(retries) != 2 {
		t.Errorf("%d retries once it has answered", len(retries))
	}
}

func TestRejectingEverythingCostsLittle(t *testing.T) {
	for _, m := range []method{deltaADS, sotwADS} {
		s := NewServer(Options{})
		st := s.newStream(m, loopback, func(error) {})
		s.addStream(st, nil)
		w := st.watches[clusters]
		w.active, w.all = true, true
		var resources []Resource
		for i := range 300 {
			resources = append(resources, dynamic(fmt.Sprint(i), ""))
		}
		apply(t, s, resources...)

		var waits []time.Duration
		for range 8 {
			pushes := 0
			for now := w.retryAt; pushes == 0 || w.hasUnsent(); now = (time.Time{}) {
				responses, _ := st.dueResponses(now)
				for _, r := range responses {
					st.handleACKOrNACK(w, r.nonce, &statuspb.Status{Message: strings.Repeat("no ", 2000)})
				}
				if pushes += len(responses); len(responses) == 0 || pushes > 2*maxSplits+1 {
					t.Fatalf("%s: %d pushes in one round", m.protocol(), pushes)
				}
			}
			waits = append(waits, w.backoff/minBackoff)
		}
		if !slices.Equal(waits, []time.Duration{1, 2, 4, 8, 16, 32, 32, 32}) || len(w.rejected) != 300 || len(w.rejected["0"]) > 4200 {
			t.Errorf("%s: backed off by factors of %d, with %d rejected in %d bytes", m.protocol(), waits, len(w.rejected), len(w.rejected["0"]))
		}
	}
}
