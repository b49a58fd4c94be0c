package chaos

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

const clock = "15:04:05.000"

// repeated is something that a client does again and again, and that must never fail.
type repeated struct {
	name    string
	stop    context.CancelFunc
	stopped chan struct{}
	// These may be read once stopped is closed.
	tries    int
	failures []error
}

func repeat(t *testing.T, name string, interval time.Duration, try func() error) *repeated {
	ctx, stop := context.WithCancel(t.Context())
	r := &repeated{name: name, stop: stop, stopped: make(chan struct{})}
	go func() {
		defer close(r.stopped)
		for ; ctx.Err() == nil; time.Sleep(interval) {
			r.tries++
			if err := try(); err != nil {
				r.failures = append(r.failures, fmt.Errorf("%s: %w", time.Now().Format(clock), err))
			}
		}
	}()
	return r
}

func (r *repeated) check(t *testing.T) {
	t.Helper()
	<-r.stopped
	if r.tries == 0 || len(r.failures) > 0 {
		t.Errorf("%s: %d of %d tries failed: %v", r.name, len(r.failures), r.tries, r.failures[:min(3, len(r.failures))])
	}
}

// keepUsing opens one connection after another, and talks on one that stays open.
func keepUsing(t *testing.T, name string, to rig.Target, pod *rig.Pod) *repeated {
	t.Helper()
	to = to.Within(20 * time.Second)
	talking := rig.Hold(t, to)
	return repeat(t, name, *pause, func() error {
		greeted, err := to.Greeting()
		if err == nil && !pod.Has(greeted.Addr()) {
			err = fmt.Errorf("reached %s, and not %s", greeted, pod)
		}
		return errors.Join(err, talking.Ping())
	})
}

// keepOut starts a client that must never reach a pod.
func (w *world) keepOut(name string, to rig.Target) {
	w.outsiders = append(w.outsiders, repeat(w.t, name, 3**pause, func() error {
		if pod, err := to.Greeting(); err == nil {
			return fmt.Errorf("reached %s through %s", pod, to)
		}
		return nil
	}))
}

// checkClients stops them all first, since each may be waiting for an answer.
func (w *world) checkClients() {
	for _, u := range w.untouched {
		u.clients.stop()
	}
	for _, outsider := range w.outsiders {
		outsider.stop()
	}
	for _, u := range w.untouched {
		u.check(w.t)
	}
	for _, outsider := range w.outsiders {
		outsider.check(w.t)
	}
}
