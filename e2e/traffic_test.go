package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// edge is `portico serve` on the default addresses, with both shared ports and
// the access log.
type edge struct {
	*rig.Env
	envoy *rig.Envoy
	addr  netip.Addr
}

const (
	edgeSNIPort    = 443
	edgeTunnelPort = 8088
)

func TestTrafficSettings(t *testing.T) {
	t.Parallel()
	if !rig.Alone(t) {
		return
	}
	env := rig.New(t)
	portico := rig.Start(t, rig.Command{Path: rig.Binary(t), Args: []string{
		"serve", "-kubeconfig", env.Account(rig.WithStatus()...).Kubeconfig(t), "-namespace", env.Namespace, "-access-log",
		fmt.Sprint("-envoy-sni-port=", edgeSNIPort), fmt.Sprint("-envoy-tunneling-port=", edgeTunnelPort),
	}})
	portico.WaitLog("started")
	envoy := rig.StartEnvoy(t, rig.Output(t, rig.Binary(t), "bootstrap"))
	envoy.WaitLive()
	on := func(test func(*testing.T, edge)) func(*testing.T) {
		return func(t *testing.T) { test(t, edge{env.For(t), envoy.For(t), rig.Addr()}) }
	}
	together(t, map[string]func(*testing.T){
		"DNS":               on(testDNS),
		"datagrams":         on(testDatagrams),
		"sessions":          on(testSessions),
		"families":          on(testFamilies),
		"chosen ports":      on(testChosenPorts),
		"contested port":    on(testContestedPort),
		"source ranges":     on(testSourceRanges),
		"older ranges":      on(testOlderRanges),
		"PROXY to pods":     on(testSendProxy),
		"PROXY from client": on(testAcceptProxy),
		"least connections": on(testLeastConnections),
		"health checks":     on(testHealthChecks),
		"timeouts":          on(testTimeouts),
		"cap":               on(testCap),
		"access log":        on(testAccessLog),
		"edits":             on(testEdits),
		"import":            on(testImport),
	})
	// A flood could make the kernel drop the others' datagrams.
	t.Run("flood", on(testFlood))
}

func (e edge) at(port uint16) rig.Target { return rig.At(e.addr, port) }

// ways are the four ways to one Service.
type ways struct {
	*rig.Service
	tcp, udp, sni, tunnel rig.Target
}

func (w ways) streams() []rig.Target { return []rig.Target{w.tcp, w.sni, w.tunnel} }
func (w ways) all() []rig.Target     { return append(w.streams(), w.udp) }

// sessions names a stat of the UDP port.
func (w ways) sessions(stat string) string {
	return fmt.Sprintf("udp.%s-udp.downstream_sess_%s", w.Resource(), stat)
}

// everyWay creates a Service that is exposed in every way, on a port of its own.
func (e edge) everyWay(name string, options ...rig.ServiceOption) ways {
	port, host := rig.Port(), name+".example.com"
	s := e.Service(name, append([]rig.ServiceOption{
		rig.ClusterIP, rig.Ports(rig.TCP("tcp", port), rig.UDP("udp", port), rig.TLS("tls", 443)),
		rig.Expose(fmt.Sprint(port, ", SNI, Tunneling")), rig.Annotate("portico/hostnames", "tls="+host),
	}, options...)...)
	return ways{s, e.at(port), e.at(port).UDP(), e.at(edgeSNIPort).SNI(host), e.at(edgeTunnelPort).Tunnel(authorityOf(s))}
}

func reachesAll(t *testing.T, targets []rig.Target, backends ...rig.Backend) {
	t.Helper()
	for _, to := range targets {
		rig.Reaches(t, to, backends...)
	}
}

func testFamilies(t *testing.T, e edge) {
	a, b := e.Pod("families-a", "families"), e.Pod("families-b", "families")
	over6 := func(to rig.Target) rig.Target {
		to.AddrPort = netip.AddrPortFrom(rig.Addr6(), to.Port())
		return to.From(rig.Addr6())
	}
	four := e.everyWay("four", rig.Selects("families"))
	six := e.everyWay("six", rig.Selects("families"), rig.Families(corev1.IPv6Protocol))
	dual := e.everyWay("dual", rig.Selects("families"), rig.Families(corev1.IPv4Protocol, corev1.IPv6Protocol))

	reachesAll(t, []rig.Target{four.tcp, over6(six.tcp), over6(six.udp), six.sni, dual.tcp, dual.udp, over6(dual.tcp), over6(dual.udp)}, a, b)
	rig.Closed(t, over6(four.tcp))
	if pod := rig.Hold(t, over6(six.tcp)).Pod; !pod.Addr().Is6() {
		t.Errorf("an IPv6 Service leads to %s", pod)
	}
	if n := e.envoy.Stat("cluster." + dual.Resource() + ".membership_total"); n != 2 {
		t.Errorf("two dual-stack pods count as %d", n)
	}

	// Ranges tell the families apart on one listener.
	dual.Edit(rig.Annotate("portico/source-ranges", "0.0.0.0/0"))
	rig.Denied(t, over6(dual.tcp))
	rig.Denied(t, over6(dual.udp))
	reachesAll(t, []rig.Target{dual.tcp, dual.udp}, a, b)
	dual.Edit(rig.Annotate("portico/source-ranges", rig.Network6.String()))
	reachesAll(t, []rig.Target{over6(dual.tcp), over6(dual.udp)}, a, b)
	rig.Denied(t, dual.tcp)

	four.Edit(rig.Families(corev1.IPv4Protocol, corev1.IPv6Protocol))
	reachesAll(t, []rig.Target{over6(four.tcp), over6(four.udp), four.tcp, four.udp}, a, b)
}

func testChosenPorts(t *testing.T, e edge) {
	pod := e.Pod("chosen", "chosen")
	pod.Listen(9090)
	other := rig.TCP("other", 7001)
	other.TargetPort.IntVal = 9090
	sctp := corev1.ServicePort{Name: "sctp", Port: 7002, Protocol: corev1.ProtocolSCTP}
	service := e.Service("chosen", rig.ClusterIP, rig.Ports(rig.TCP("ssh", 22), rig.TCP("tcp", 7000), rig.UDP("udp", 7000), other, sctp),
		rig.Expose("2222:ssh, 7000-7001, 7100:7000/udp"))
	for to, want := range map[rig.Target]uint16{
		e.at(2222): rig.MockPort, e.at(7000): rig.MockPort, e.at(7000).UDP(): rig.MockPort, e.at(7001): 9090, e.at(7100).UDP(): rig.MockPort,
	} {
		rig.Reaches(t, to, pod)
		if got := rig.Hold(t, to).Pod.Port(); got != want {
			t.Errorf("%s leads to port %d, want %d", to, got, want)
		}
	}
	rig.Closed(t, e.at(7100))
	rig.Closed(t, e.at(22))

	held := rig.Hold(t, e.at(2222))
	for _, refused := range []struct{ value, reason, text string }{
		{"7200", "InvalidAnnotation", "ssh"},
		{"31000:ssh", "PortReserved", "30000-32767"},
		{"8002:ssh", "PortReserved", "Envoy"},
		{"7002", "UnsupportedProtocol", "7002"},
		{"true", "NotNodePort", `"22,7000,7001"`},
	} {
		service.Edit(rig.Expose("2222:ssh, " + refused.value))
		service.WaitCondition("portico/Exposed", refused.reason, refused.text)
	}
	rig.Closed(t, e.at(7000))
	e.envoy.WaitDrained()
	held.Check()
}

func testContestedPort(t *testing.T, e edge) {
	oldPod, newPod := e.Pod("elder", "elder"), e.Pod("holder", "holder")
	elder := e.Service("elder", rig.ClusterIP)
	waitToBeYounger(elder)
	holder := e.Service("holder", rig.ClusterIP, rig.Expose("5432"))
	holder.WaitCondition("portico/Claims", "Held", "5432")
	rig.Reaches(t, e.at(5432), newPod)

	elder.Edit(rig.Expose("5432"))
	elder.WaitCondition("portico/Exposed", "PortInUse", holder.String())
	rig.Reaches(t, e.at(5432), newPod)
	holder.Delete()
	rig.Reaches(t, e.at(5432), oldPod)
}

func testHealthChecks(t *testing.T, e edge) {
	a, b := e.Pod("checked-a", "checked"), e.Pod("checked-b", "checked")
	var sick atomic.Bool
	a.HTTP(9090, func(http.ResponseWriter, *http.Request) {})
	b.HTTP(9090, func(w http.ResponseWriter, r *http.Request) {
		if sick.Load() || r.URL.Path != "/ready" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	const timing = ";interval=300ms;timeout=3s;fall=1"
	byHTTP := e.everyWay("checked", rig.Annotate("portico/health-check", "http:9090/ready"+timing))
	byTCP := e.everyWay("knocked", rig.Selects("checked"), rig.Annotate("portico/health-check", "tcp:9091"+timing))
	reachesAll(t, byHTTP.all(), a, b)
	held := []*rig.Held{rig.Hold(t, byHTTP.tcp), rig.Hold(t, byHTTP.tcp)}
	sick.Store(true)
	reachesAll(t, byHTTP.all(), a)
	for _, h := range held {
		h.Check()
	}
	sick.Store(false)
	rig.Reaches(t, byHTTP.tcp, a, b)

	rig.Denied(t, byTCP.tcp)
	b.Listen(9091)
	reachesAll(t, byTCP.all(), b)
	byHTTP.Delete()
	byTCP.Delete()
}

func testTimeouts(t *testing.T, e edge) {
	pod := e.Pod("idle", "idle")
	w := e.everyWay("idle", rig.Annotate("portico/idle-timeout", "4s"))
	patient := e.everyWay("patient", rig.Selects("idle"))
	reachesAll(t, append(w.all(), patient.all()...), pod)
	var kept, quiet []*rig.Held
	for i := range 3 {
		kept, quiet = append(kept, rig.Hold(t, patient.streams()[i])), append(quiet, rig.Hold(t, w.streams()[i]))
	}
	for _, h := range quiet {
		h.WaitClosed()
	}
	e.envoy.WaitStat(w.sessions("active"), 0)
	e.envoy.WaitLog(`"service":"`+w.String(), "StreamIdleTimeout")
	for _, h := range kept {
		h.Check()
	}

	silent := e.everyWay("silent", rig.Selectorless, rig.Annotate("portico/connect-timeout", "50ms"))
	addr := rig.Addr()
	rig.Blackhole(t, addr)
	silent.Slice(addr)
	e.envoy.WaitStat("cluster."+silent.Resource()+".membership_healthy", 1)
	rig.Eventually(t, func() error {
		if _, err := silent.tcp.Greeting(); err == nil || !strings.HasSuffix(err.Error(), io.EOF.Error()) {
			return fmt.Errorf("the client was not closed: %w", err)
		}
		return nil
	})
	e.envoy.WaitLog(`"service":"`+silent.String(), "UpstreamRetryLimitExceeded")
	if cluster := string(e.envoy.Clusters()[silent.Resource()]); !strings.Contains(cluster, `"connect_timeout": "0.050s"`) {
		t.Errorf("an attempt does not end after 50 ms: %s", cluster)
	}
}

func testCap(t *testing.T, e edge) {
	pod := e.Pod("capped", "capped")
	w := e.everyWay("capped", rig.Annotate("portico/max-connections", "2"))
	w.WaitCondition("portico/Exposed", "Serving")
	cluster := "cluster." + w.Resource()
	e.envoy.WaitStat(cluster+".membership_healthy", 1)
	rig.Reaches(t, w.tunnel, pod)
	e.envoy.WaitStat(cluster+".upstream_cx_active", 0)

	// The modes of a Service port share its cap.
	first, second := rig.Hold(t, w.tcp), rig.Hold(t, w.tunnel)
	if _, err := w.tcp.Greeting(); err == nil {
		t.Error("a connection over the cap was served")
	}
	e.envoy.WaitLog(`"service":"`+w.String(), "UpstreamOverflow")

	// As many tunnels wait as the cap allows, and the next is refused.
	results := make(chan error, 3)
	for range cap(results) {
		go func() { _, err := w.tunnel.Greeting(); results <- err }()
	}
	if err := <-results; err == nil || !strings.Contains(err.Error(), "503") {
		t.Errorf("the first answer to tunnels over the cap is %v, want 503", err)
	}
	second.Check()
	rig.Must(t, first.Close())
	rig.Must(t, <-results)
	rig.Must(t, <-results)

	rig.Hold(t, w.udp)
	session := rig.Hold(t, w.udp)
	if _, err := w.udp.Greeting(); err == nil {
		t.Error("a session over the cap was served")
	}
	session.Check()

	// A new cap counts from nothing.
	w.Edit(rig.Annotate("portico/max-connections", "1"))
	rig.Becomes(t, "whether the new cap holds", true, func() bool {
		return strings.Contains(string(e.envoy.Clusters()[w.Resource()]), `"max_connections": 1,`)
	})
	rig.Eventually(t, func() error { _, err := w.tcp.Greeting(); return err })
	second.Check()
}
