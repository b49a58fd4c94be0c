package e2e

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

func testSourceRanges(t *testing.T, e edge) {
	pod := e.Pod("guarded", "guarded")
	office, home, stranger := rig.Addr(), rig.Addr(), rig.Addr()
	w := e.everyWay("guarded", rig.Annotate("portico/source-ranges", fmt.Sprintf("%s/32, %s", office, home)))
	var staying, leaving []*rig.Held
	for _, to := range w.all() {
		rig.Reaches(t, to.From(office), pod)
		staying, leaving = append(staying, rig.Hold(t, to.From(office))), append(leaving, rig.Hold(t, to.From(home)))
	}
	accepted, datagrams := pod.Accepted(), pod.Datagrams()
	for _, to := range w.all() {
		if got, err := to.From(stranger).Greeting(); err == nil {
			t.Errorf("%s leads a stranger to %s", to, got)
		}
	}
	if pod.Accepted() != accepted || pod.Datagrams() != datagrams {
		t.Error("a stranger reached the pod")
	}

	t.Log("a range is revoked")
	w.Edit(rig.Annotate("portico/source-ranges", office.String()))
	for _, to := range w.all() {
		rig.Denied(t, to.From(home))
	}
	tcp, sni, tunnel, udp := leaving[0], leaving[1], leaving[2], leaving[3]
	tcp.WaitClosed()
	sni.WaitClosed()
	if udp.Ping() == nil {
		t.Error("the session of a revoked range goes on")
	}
	e.envoy.WaitDrained()
	for _, h := range append(staying, tunnel) {
		h.Check()
	}

	t.Log("a typo in another range")
	w.Edit(rig.Annotate("portico/source-ranges", office.String()+", 10.0.0.0/33"))
	w.WaitCondition("portico/Exposed", "Serving", `"10.0.0.0/33" is not a CIDR`)
	e.envoy.WaitDrained()
	for i, to := range w.all() {
		staying[i].Check()
		rig.Denied(t, to.From(stranger))
	}

	for _, broken := range []string{"", "10.0.0.0/33"} {
		w.Edit(rig.Annotate("portico/source-ranges", broken))
		w.WaitCondition("portico/Exposed", "InvalidAnnotation", fmt.Sprintf("portico/source-ranges: %q", broken))
		rig.Closed(t, w.tcp.From(office))
		rig.Closed(t, w.udp.From(office))
		rig.Denied(t, w.sni.From(office))
		rig.Denied(t, w.tunnel.From(office))
	}
}

func testOlderRanges(t *testing.T, e edge) {
	pod := e.Pod("cloudy", "cloudy")
	byOlderKey, bySpec, byOwnKey := rig.Addr(), rig.Addr(), rig.Addr()
	w := e.everyWay("cloudy", rig.LoadBalancer("example.com/cloud"),
		rig.Annotate(corev1.AnnotationLoadBalancerSourceRangesKey, byOlderKey.String()+"/32"))
	rig.Reaches(t, w.tcp.From(byOlderKey), pod)
	rig.Denied(t, w.tcp.From(bySpec))
	w.WaitCondition("portico/Exposed", "Serving", "kube-proxy")

	w.Edit(func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = []string{bySpec.String() + "/32"} })
	rig.Reaches(t, w.tcp.From(bySpec), pod)
	rig.Denied(t, w.tcp.From(byOlderKey))

	w.Edit(rig.Annotate("portico/source-ranges", byOwnKey.String()))
	rig.Reaches(t, w.tcp.From(byOwnKey), pod)
	rig.Denied(t, w.tcp.From(bySpec))
}

// expectHeader checks what the pod got first, which a Mock sends back.
func expectHeader(t *testing.T, from *rig.Held, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	// The header may wait for the first data.
	_, err := from.Write(bytes.Repeat([]byte("."), len(want)))
	rig.Must(t, err)
	if _, err := io.ReadFull(from, got); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the pod got %q and %v, want %q", got, err, want)
	}
}

func testSendProxy(t *testing.T, e edge) {
	pod, client := e.Pod("told", "told"), rig.Addr()
	v1 := e.everyWay("told", rig.Annotate("portico/proxy-protocol", "tcp=v1"))
	v2 := e.everyWay("told-v2", rig.Selects("told"), rig.Annotate("portico/proxy-protocol", "v2"))
	reachesAll(t, append(v1.all(), v2.tcp, v2.tunnel, v2.udp), pod)

	addresses := append(client.AsSlice(), e.addr.AsSlice()...)
	for _, to := range []rig.Target{v1.tcp, v1.tunnel} {
		expectHeader(t, rig.Hold(t, to.From(client)), fmt.Appendf(nil, "PROXY TCP4 %s %s ", client, e.addr))
	}
	for _, to := range []rig.Target{v2.tcp, v2.tunnel} {
		expectHeader(t, rig.Hold(t, to.From(client)), append([]byte("\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c"), addresses...))
	}
	rig.Hold(t, v2.udp).Check()

	// This name leads to the port without TLS, where the header comes back.
	behindSNI := e.everyWay("told-sni", rig.Selects("told"), rig.Annotate("portico/proxy-protocol", "v1"),
		rig.Annotate("portico/hostnames", "tcp=told-sni.example.com"))
	rig.Eventually(t, func() error {
		conn := sendRaw(t, behindSNI.sni, clientHello("told-sni.example.com"))
		got := make([]byte, 64)
		if _, err := io.ReadFull(conn, got); err != nil || !bytes.Contains(got, []byte("\nPROXY TCP4 ")) {
			return fmt.Errorf("the pod behind SNI got %q: %w", got, err)
		}
		return nil
	})
}

func testAcceptProxy(t *testing.T, e edge) {
	pod, balancer, client := e.Pod("relayed", "relayed"), rig.Addr(), rig.Addr()
	w := e.everyWay("relayed", rig.Annotate("portico/accept-proxy-protocol", "true"),
		rig.Annotate("portico/source-ranges", client.String()), rig.Annotate("portico/proxy-protocol", "tcp=v1"))
	port := w.tcp.From(balancer)
	rig.Reaches(t, port.Proxied(client), pod)
	expectHeader(t, rig.Hold(t, port.Proxied(client)), fmt.Appendf(nil, "PROXY TCP4 %s %s 50000 ", client, e.addr))

	accepted := pod.Accepted()
	rig.Denied(t, w.tcp.From(client).Proxied(balancer))
	waitDropped(t, w.tcp, "this is no header, however long it goes on\r\n")
	if pod.Accepted() != accepted {
		t.Error("a client without the right header reached the pod")
	}
	w.WaitCondition("portico/Exposed", "Serving", "no effect on the shared")
}

// clientHello returns what a TLS client sends first.
func clientHello(name string) string {
	client, server := net.Pipe()
	defer func() { _ = server.Close() }()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: name}).Handshake() }()
	hello := make([]byte, 1<<14)
	n, _ := server.Read(hello)
	return string(hello[:n])
}
