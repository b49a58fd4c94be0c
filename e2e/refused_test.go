package e2e

import (
	"fmt"
	"net/netip"
	"regexp"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

func TestRefusedListenersBindWhenTheirPortsAreFree(t *testing.T) {
	t.Parallel()
	for _, kind := range streamKinds {
		// A hundred are more than Envoy names in one refusal.
		for _, n := range []uint16{1, 100} {
			t.Run(fmt.Sprint(kind, "-", n), func(t *testing.T) {
				t.Parallel()
				testRefusedListeners(t, kind, n)
			})
		}
	}
}

func testRefusedListeners(t *testing.T, kind string, n uint16) {
	const (
		firstPort = 31000
		refusals  = "listener_manager.lds.update_rejected"
	)
	a, b, addr := rig.NewMock(t), rig.NewMock(t), rig.Addr()
	var blocked string
	var frees []func()
	for i := range n {
		blocked += nodePortManifest(fmt.Sprint("blocked-", i), firstPort+i, a)
		frees = append(frees, rig.Occupy(t, netip.AddrPortFrom(addr, firstPort+i)))
	}
	path := rig.File(t, "all.yaml", blocked+nodePortManifest("web", 30080, a))
	portico := rig.PorticoOnFiles(t, path, rig.Options{Bind: []netip.Addr{addr}})
	start := time.Now()
	envoy := handWrittenEnvoy(t, kind, portico, portico.EnvoyAdminPort)
	rig.Reaches(t, portico.At(30080), a)
	held := rig.Hold(t, portico.At(30080))

	// Meanwhile other Services change, and come.
	writeFile(t, path, blocked+nodePortManifest("web", 30080, b)+nodePortManifest("new", 30081, b))
	rig.Reaches(t, portico.At(30080), b)
	rig.Reaches(t, portico.At(30081), b)

	seen := envoy.Stat(refusals)
	rig.Becomes(t, "whether a retry came unprompted", true, func() bool { return envoy.Stat(refusals) > seen })
	// Under delta each listener is refused by itself. Without backoff, one alone
	// would be refused about seventy times a second.
	if got, most := envoy.Stat(refusals), int(n)*(10+int(time.Since(start).Seconds())); got > most {
		t.Errorf("Envoy refused %d responses, want at most %d", got, most)
	}

	for _, free := range frees {
		free()
	}
	envoy.WaitStat("listener_manager.total_listeners_active", int(n)+3)
	for i := range n {
		rig.Hold(t, portico.At(firstPort+i))
	}
	envoy.WaitDrained()
	held.Check()

	logged := map[string]int{}
	for _, line := range portico.Lines("cannot bind") {
		name := regexp.MustCompile(`default/blocked-\d+-\d+`).FindString(line)
		if logged[name]++; logged[name] > 1 {
			t.Errorf("logged again: %s", line)
		}
	}
	if len(logged) == 0 {
		t.Error("no refusal was logged")
	}
}
