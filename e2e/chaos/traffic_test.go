package chaos

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

const (
	clock = "15:04:05.000"
	// The churn tries to take these away.
	untouchedPort = 5432
	untouchedHost = "untouched.example.com"
)

// untouched is a Service that nobody edits, with three clients: one that keeps
// connecting, one that keeps talking, and one that stays silent.
type untouched struct {
	service *rig.Service
	silent  *rig.Held // nil for UDP, where silence ends a session

	stop    context.CancelFunc
	stopped chan struct{}
	// These may be read once stopped is closed.
	tries    int
	failures []error
}

func (w *world) startUntouched() {
	pod, at := w.Pod("pod", "app"), w.portico.At
	service := func(name, expose string, options ...rig.ServiceOption) *rig.Service {
		return w.Service(name, append(options, rig.Selects("app"), rig.Expose(expose))...)
	}
	nodePort := service("node-port", "true")
	udp := service("udp", "53/udp", rig.Ports(rig.UDP("", 53)))
	w.Service("member", rig.Selects("app"), rig.Annotate("portico/join", "pool"))
	modes := map[*rig.Service]rig.Target{
		nodePort: at(nodePort.NodePort()),
		udp:      at(53).UDP(),

		service("chosen", fmt.Sprint(untouchedPort)): at(untouchedPort),
		service("tunnel", "Tunneling"):               at(tunnelPort).Tunnel(w.authority("tunnel")),

		service("sni", "SNI", rig.Ports(rig.TLS("", 443)), rig.Annotate("portico/hostnames", untouchedHost)): at(sniPort).SNI(untouchedHost),

		service("checked", "81", rig.Annotate("portico/health-check", "tcp;timeout=3s")): at(81),
		service("elected", "82", rig.Annotate("portico/active", "elect")):                at(82),

		w.Service("pool", rig.Selectorless, rig.Expose("83"), rig.Annotate("portico/pool-allow", "*")): at(83),
		w.Service("balancer", rig.Selects("app"), rig.LoadBalancer(class), rig.Ports(rig.TCP("", 84))): at(84),
	}
	for s, to := range modes {
		s.WaitCondition(exposed, "Serving")
		rig.Reaches(w.t, to, pod)
	}
	for s, to := range modes {
		u := &untouched{service: s, stopped: make(chan struct{})}
		if s != udp {
			u.silent = rig.Hold(w.t, to)
		}
		var ctx context.Context
		ctx, u.stop = context.WithCancel(w.t.Context())
		go u.run(ctx, to, rig.Hold(w.t, to).Conn, pod)
		w.untouched = append(w.untouched, u)
	}
}

func (w *world) authority(service string) string {
	return fmt.Sprintf("%s.%s.svc.cluster.local:80", service, w.Namespace)
}

func (u *untouched) run(ctx context.Context, to rig.Target, talking *rig.Conn, pod *rig.Pod) {
	defer close(u.stopped)
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		greeted, err := to.Greeting()
		if err == nil && !pod.Has(greeted.Addr()) {
			err = fmt.Errorf("reached %s, which is another Service's", greeted)
		}
		u.tries++
		if err := errors.Join(err, talking.Ping()); err != nil {
			u.failures = append(u.failures, fmt.Errorf("%s: %w", time.Now().Format(clock), err))
		}
	}
}

func (u *untouched) check(t *testing.T) {
	t.Helper()
	u.stop()
	<-u.stopped
	if u.tries == 0 || len(u.failures) > 0 {
		t.Errorf("%s: %d of %d tries failed: %v", u.service, len(u.failures), u.tries, u.failures[:min(3, len(u.failures))])
	}
	if u.silent != nil {
		u.silent.Check()
	}
	t.Logf("%s took %d connections", u.service, u.tries)
}
