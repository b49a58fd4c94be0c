package e2e

import (
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

func testLeastConnections(t *testing.T, e edge) {
	a, b := e.Pod("least-a", "least"), e.Pod("least-b", "least", rig.Unready)
	w := e.everyWay("least", rig.Annotate("portico/balance", "least-connections"))
	reachesAll(t, w.all(), a)
	for range 3 {
		rig.Hold(t, w.tcp)
		rig.Hold(t, w.tunnel)
	}
	b.SetReady(true)
	rig.Reaches(t, w.tcp, b)
	e.envoy.WaitStat("cluster."+w.Resource()+".upstream_cx_active", 6)
	for i := range 6 {
		if pod := rig.Hold(t, w.tcp).Pod; !b.Has(pod.Addr()) {
			t.Errorf("connection %d went to the busier pod", i)
		}
	}

	// Envoy does not count sessions by pod, so UDP goes round.
	rig.Reaches(t, w.udp, a, b)
	var previous netip.AddrPort
	for i := range 20 {
		pod := rig.Hold(t, w.udp).Pod
		if pod == previous {
			t.Errorf("session %d went to the same pod as the one before", i)
		}
		previous = pod
	}
	w.WaitCondition("portico/Exposed", "Serving", "portico/balance has no effect on UDP")
}

func TestSourceIPPicksOnePodOnEveryPortAndReplica(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	for i := range 3 {
		env.Pod(fmt.Sprint("pod-", i), "sticky")
	}
	service := env.Service("sticky", rig.ClusterIP, rig.Ports(rig.TCP("tcp", 80), rig.UDP("udp", 80), rig.TLS("tls", 443)),
		rig.Expose("80, SNI, Tunneling"), rig.Annotate("portico/hostnames", "tls=sticky.example.com"),
		func(s *corev1.Service) { s.Spec.SessionAffinity = corev1.ServiceAffinityClientIP })
	args := []string{"-envoy-sni-port=443", "-envoy-tunneling-port=8088"}
	// The second is behind a balancer, and knows clients by their PROXY headers.
	v6 := rig.Addr6()
	direct := env.Portico(rig.Options{Args: args, Bind: []netip.Addr{rig.Addr(), v6}})
	behind := env.Portico(rig.Options{Args: append(args, "-accept-proxy-protocol")})
	for _, portico := range []*rig.Portico{direct, behind} {
		envoy := portico.Envoy()
		for _, port := range []string{"80", "80-udp", "443"} {
			envoy.WaitStat(fmt.Sprintf("cluster.%s-%s.membership_healthy", service, port), 3)
		}
	}
	streams := func(p *rig.Portico) []rig.Target {
		return []rig.Target{p.At(80), p.At(443).SNI("sticky.example.com"), p.At(8088).Tunnel(authorityOf(service))}
	}
	rig.Eventually(t, func() error { _, err := rig.At(v6, 443).SNI("sticky.example.com").Greeting(); return err })
	rig.Hold(t, rig.At(v6, 8088).Tunnel(authorityOf(service)))
	rig.Eventually(t, func() error { _, err := streams(behind)[1].Proxied(rig.Addr()).Greeting(); return err })

	used := map[netip.Addr]bool{}
	for range 16 {
		client := rig.Addr()
		want := rig.Hold(t, direct.At(80).UDP().From(client)).Pod.Addr()
		used[want] = true
		for i := range 3 {
			for _, to := range []rig.Target{streams(direct)[i].From(client), streams(behind)[i].Proxied(client)} {
				if got := rig.Hold(t, to).Pod.Addr(); got != want {
					t.Errorf("%s leads %s to %s, and UDP to %s", to, client, got, want)
				}
			}
		}
	}
	if len(used) < 2 {
		t.Errorf("all clients went to %v", used)
	}

	t.Log("ranges go by the header on the shared ports too")
	allowed := rig.Addr()
	service.Edit(rig.Annotate("portico/source-ranges", allowed.String()))
	for _, to := range streams(behind) {
		rig.Denied(t, to.From(allowed).Proxied(rig.Addr()))
		rig.Eventually(t, func() error { _, err := to.Proxied(allowed).Greeting(); return err })
	}
	rig.Denied(t, streams(behind)[1].From(allowed))
	_, err := rig.Get(behind.StatsURL("/healthz"))
	rig.Must(t, err)
}
