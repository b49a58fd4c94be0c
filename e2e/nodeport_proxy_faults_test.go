package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

// Each test here sets off one of nodeport-proxy's faults.

func testAnnotationRemoved(t *testing.T, s seed) {
	service, pod := s.tenant("withdrawn", "NodePort,SNI,Tunneling", "withdrawn.example.com")
	s.holdEach(t, service, pod, "withdrawn.example.com")
	s.waitFront(t, service.NodePort(), true)

	service.Edit(rig.Unannotate("nodeport-proxy.k8s.io/expose"))
	rig.Closed(t, s.at(service.NodePort()))
	rig.Denied(t, s.sni("withdrawn.example.com"))
	rig.Denied(t, s.tunnel(service))
	s.waitFront(t, service.NodePort(), false)
}

func testLastPodUnready(t *testing.T, s seed) {
	const name = "blinking.example.com"
	service, pod := s.tenant("blinking", "NodePort,SNI,Tunneling", name)
	check := s.holdEach(t, service, pod, name)
	waitToBeYounger(service)
	_, rival := s.tenant("rival", "SNI", name)
	s.manager.WaitLog("rival", "held by")

	pod.SetReady(false)
	rig.Denied(t, s.at(service.NodePort()))
	s.flushSNI(t, "after-blinking")
	rig.Denied(t, s.sni(name))
	check()

	pod.SetReady(true)
	rig.Reaches(t, s.sni(name), pod)
	if n := rival.Accepted(); n != 0 {
		t.Errorf("the rival got %d connections", n)
	}
}

// waitToBeYounger returns once a new Service would be younger than this one. Age
// counts in whole seconds.
func waitToBeYounger(than *rig.Service) {
	time.Sleep(time.Until(than.CreationTimestamp.Add(time.Second)))
}

// flushSNI returns once Envoy has the earlier changes to the SNI listener.
func (s seed) flushSNI(t *testing.T, name string) {
	t.Helper()
	_, pod := s.tenant(name, "SNI", name+".example.com")
	rig.Reaches(t, s.sni(name+".example.com"), pod)
}

func testTenantsComeAndGo(t *testing.T, s seed) {
	for i := range 3 {
		name := fmt.Sprint("passing-", i)
		service, pod := s.tenant(name, "NodePort,SNI,Tunneling", name+".example.com")
		s.holdEach(t, service, pod, name+".example.com")
		service.Delete()
		rig.Denied(t, s.tunnel(service))
	}
}

func testBadHostname(t *testing.T, s seed) {
	service, pod := s.tenant("starred", "SNI,Tunneling", "a*b.example.com")
	rig.Reaches(t, s.tunnel(service), pod)
	s.manager.WaitLog("starred", "a*b.example.com", "not a hostname")
	s.flushSNI(t, "after-starred")
}

func testCollidingNames(t *testing.T, s seed) {
	one := s.Service("a", oldExpose("true"), rig.Ports(rig.TCP("b-c", 80)))
	other := s.Service("a-b", oldExpose("true"), rig.Ports(rig.TCP("c", 80)))
	onePod, otherPod := s.Pod("a", "a"), s.Pod("a-b", "a-b")
	rig.Reaches(t, s.at(one.NodePort()), onePod)
	rig.Reaches(t, s.at(other.NodePort()), otherPod)
	rig.Reaches(t, s.at(one.NodePort()), onePod)
}

func testFrontPortsOpen(t *testing.T, s seed) {
	long := s.Service(strings.Repeat("n", 62), oldExpose("true"), rig.Ports(rig.TCP("a", 80), rig.TCP("b", 81)))
	for _, port := range long.Spec.Ports {
		s.waitFront(t, uint16(port.NodePort), true)
	}
	for i, value := range []string{"NodePort,Tunneling", "True", "nodeport"} {
		service := s.Service(fmt.Sprint("spelt-", i), oldExpose(value))
		want := fmt.Sprintf("%s-%s-%d", s.Namespace, service.Name, service.NodePort())
		if got := s.waitFront(t, service.NodePort(), true); got.Name != want || got.TargetPort.IntVal != got.Port {
			t.Errorf("%s: the front Service has %v, want the name %s", value, got, want)
		}
		rig.Denied(t, s.at(service.NodePort()))
	}
}

func testManyConnections(t *testing.T, s seed) {
	good, bad := s.Pod("crowd-good", "crowd"), s.Pod("crowd-bad", "crowd")
	port := s.at(s.Service("crowd", oldExpose("true")).NodePort())
	rig.Reaches(t, port, good, bad)
	bad.Refuse()

	const clients, each = 50, 30
	rig.Must(t, inParallel(clients, func(int) error {
		for range each {
			conn, err := port.Dial()
			if err != nil {
				return err
			}
			t.Cleanup(func() { _ = conn.Close() })
		}
		return nil
	}))
	rig.Becomes(t, "the pod's connections", clients*each, good.Open)
}

func testPortHeld(t *testing.T, s seed) {
	const refusals = "listener_manager.lds.update_rejected"
	service, pod := s.tenant("blocked", "false", "")
	free := rig.Occupy(t, netip.AddrPortFrom(s.addr, service.NodePort()))
	start, before := time.Now(), s.envoy.Stat(refusals)
	service.Edit(oldExpose("true"))
	s.manager.WaitLog("blocked", "cannot bind")
	s.flushSNI(t, "after-blocked")

	// Each change of another tenant's listener brings one more refusal.
	rig.Consistently(t, 2*time.Second, func() error {
		if got := s.envoy.Stat(refusals) - before; got > 100+int(time.Since(start).Seconds()) {
			return fmt.Errorf("%d responses were refused", got)
		}
		return nil
	})
	free()
	rig.Reaches(t, s.at(service.NodePort()), pod)
}

func testAdminStaysClosed(t *testing.T, s seed) {
	for request, want := range map[string]int{
		"GET /healthz": http.StatusOK, "GET /stats?filter=live": http.StatusOK, "GET /stats/../server_info": http.StatusNotFound,
	} {
		if got := statusOf(t, s.at(seedStatsPort), request); got != want {
			t.Errorf("%s: status %d, want %d", request, got, want)
		}
	}
}
