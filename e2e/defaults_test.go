package e2e

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

// servedFromFile serves one Service with no settings.
func servedFromFile(t *testing.T, bootstrapFlags []string, mocks ...*rig.Mock) (*rig.Portico, *rig.Envoy, rig.Target) {
	t.Helper()
	portico := rig.PorticoOnFiles(t, rig.File(t, "web.yaml", nodePortManifest("web", 30080, mocks...)), rig.Options{})
	return portico, portico.Envoy(bootstrapFlags...), portico.At(30080)
}

// inParallel calls f n times at once.
func inParallel(n int, f func(i int) error) error {
	errs := make([]error, n)
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { errs[i] = f(i) })
	}
	group.Wait()
	return errors.Join(errs...)
}

func TestNoHiddenCapOnConnections(t *testing.T) {
	t.Parallel()
	const n = 1500
	pod := rig.NewMock(t)
	_, envoy, port := servedFromFile(t, nil, pod)

	conns := make([]*rig.Conn, n)
	rig.Must(t, inParallel(n, func(i int) (err error) {
		conns[i], err = port.Within(rig.Patience).Dial() // Envoy accepts them all before it serves the first.
		return err
	}))
	if got := envoy.Stat("cluster.default/web-30080.upstream_cx_active"); got != n || pod.Open() != n {
		t.Errorf("Envoy has %d connections and the pod %d, want %d", got, pod.Open(), n)
	}
	for _, conn := range conns {
		rig.Must(t, errors.Join(conn.Ping(), conn.Close()))
	}
}

func TestOneRefusingPodCostsNoClient(t *testing.T) {
	t.Parallel()
	good, bad := rig.NewMock(t), rig.NewMock(t)
	_, envoy, port := servedFromFile(t, nil, good, bad)
	rig.Reaches(t, port, good, bad)

	// In a crowd, other clients' turns fall between a client's tries.
	bad.Refuse()
	rig.Must(t, inParallel(50, func(int) (err error) {
		for i := 0; i < 10 && err == nil; i++ {
			_, err = port.Greeting()
		}
		return err
	}))
	// A pod that stayed in the rotation would be tried about once for each client.
	if tries := envoy.Stat("cluster.default/web-30080.upstream_cx_connect_fail"); tries == 0 || tries > 250 {
		t.Errorf("Envoy tried the refusing pod %d times for 500 clients, want a few", tries)
	}
}

func TestBothSidesHaveKeepalive(t *testing.T) {
	t.Parallel()
	pod := rig.NewMock(t)
	_, _, port := servedFromFile(t, nil, pod)
	rig.Hold(t, port)

	// The kernel shows one timer, so a retransmission can hide this one for a moment.
	for side, filter := range map[string][]string{"client": {"src", port.String()}, "pod": {"dst", pod.String()}} {
		rig.Becomes(t, "keepalive towards the "+side, true, func() bool {
			sockets := rig.Output(t, rig.Tool(t, "ss"), append([]string{"-tno", "state", "established"}, filter...)...)
			return strings.Contains(sockets, "keepalive")
		})
	}
}
