package e2e

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/portico-proxy/portico/e2e/rig"
)

// serveDNS answers each question, over UDP and TCP, with its own address.
func serveDNS(t *testing.T, at netip.AddrPort) {
	t.Helper()
	answer := func(query []byte) []byte {
		var m dnsmessage.Message
		if m.Unpack(query) != nil || len(m.Questions) != 1 {
			return nil
		}
		m.Response, m.Additionals = true, nil
		m.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET},
			Body:   &dnsmessage.AResource{A: at.Addr().As4()},
		}}
		reply, _ := m.Pack()
		return reply
	}
	socket, err := net.ListenPacket("udp", at.String())
	rig.Must(t, err)
	listener, err := net.Listen("tcp", at.String())
	rig.Must(t, err)
	t.Cleanup(func() { _, _ = socket.Close(), listener.Close() })
	go func() {
		query := make([]byte, 1500)
		for n, client, err := socket.ReadFrom(query); err == nil; n, client, err = socket.ReadFrom(query) {
			_, _ = socket.WriteTo(answer(query[:n]), client)
		}
	}()
	go rig.Accept(listener, func(conn net.Conn) {
		var size uint16
		if binary.Read(conn, binary.BigEndian, &size) == nil {
			query, _ := io.ReadAll(io.LimitReader(conn, int64(size)))
			reply := answer(query)
			_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
		}
		_ = conn.Close()
	})
}

// resolve asks this server alone, with Go's own DNS client.
func resolve(t *testing.T, network string, from netip.Addr, server netip.AddrPort) ([]netip.Addr, error) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: from.AsSlice()}}
	if network == "udp" {
		dialer.LocalAddr = &net.UDPAddr{IP: from.AsSlice()}
	}
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return dialer.DialContext(ctx, network, server.String())
	}}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	return resolver.LookupNetIP(ctx, "ip4", "pod.example.com.")
}

func testDNS(t *testing.T, e edge) {
	const target = 5353
	pod := e.Pod("dns", "dns")
	serveDNS(t, netip.AddrPortFrom(pod.Addr, target))
	tcp, udp := rig.TCP("tcp", 53), rig.UDP("udp", 53)
	tcp.TargetPort.IntVal, udp.TargetPort.IntVal = target, target
	allowed, stranger := rig.Addr(), rig.Addr()
	service := e.Service("dns", rig.ClusterIP, rig.Ports(tcp, udp), rig.Expose("53"), rig.Annotate("portico/source-ranges", allowed.String()))

	service.WaitCondition("portico/Exposed", "Serving")
	for _, network := range []string{"tcp", "udp"} {
		rig.Becomes(t, "the answer over "+network, pod.String(), func() string {
			answer, err := resolve(t, network, allowed, e.at(53).AddrPort)
			if err != nil {
				return err.Error()
			}
			return answer[0].String()
		})
		if answer, err := resolve(t, network, stranger, e.at(53).AddrPort); err == nil {
			t.Errorf("a stranger got an answer over %s: %v", network, answer)
		}
	}
	if listener := string(e.envoy.Listeners()[service.String()+"-53-udp"]); !strings.Contains(listener, `"idle_timeout": "5s"`) {
		t.Errorf("sessions on port 53 do not end after 5 s: %s", listener)
	}
	e.envoy.WaitStat("udp."+service.String()+"-53-udp.downstream_sess_active", 0)
}

func testDatagrams(t *testing.T, e edge) {
	pod := e.Pod("large", "large")
	service := e.Service("large", rig.Expose("true"), rig.Ports(rig.UDP("", 80)))
	port := e.at(service.NodePort()).UDP()
	rig.Reaches(t, port, pod)
	session := rig.Hold(t, port)
	for _, size := range []int{1, 1501, 65507} {
		rig.Eventually(t, func() error { return session.Echo(bytes.Repeat([]byte("x"), size)) })
	}
	name := fmt.Sprintf("%s-%d-udp", service, service.NodePort())
	if listener := string(e.envoy.Listeners()[name]); !strings.Contains(listener, `"idle_timeout": "60s"`) {
		t.Errorf("sessions do not end after 60 s: %s", listener)
	}
}

func testSessions(t *testing.T, e edge) {
	a := e.Pod("game-a", "game")
	w := e.everyWay("game")
	rig.Reaches(t, w.udp, a)
	session := rig.Hold(t, w.udp)
	kept := func(after string) {
		t.Helper()
		if !e.hasSession(t, w, session) {
			t.Errorf("the session ended when %s", after)
		}
	}
	b, c := e.Pod("game-b", "game"), e.Pod("game-c", "game")
	rig.Reaches(t, w.udp, a, b, c)
	kept("other pods came")
	c.Delete()
	rig.Reaches(t, w.udp, a, b)
	kept("another pod left")

	a.Delete()
	rig.Reaches(t, w.udp, b)
	if pod, err := session.Ask(); err != nil || !b.Has(pod.Addr()) {
		t.Errorf("the session of a removed pod leads to %v: %v", pod, err)
	}
}

// hasSession reports whether Envoy still has a client's session, or makes a new one.
func (e edge) hasSession(t *testing.T, w ways, client *rig.Held) bool {
	t.Helper()
	before := e.envoy.Stat(w.sessions("total"))
	rig.Eventually(t, client.Ping)
	return e.envoy.Stat(w.sessions("total")) == before
}

func testFlood(t *testing.T, e edge) {
	const defaultCap = 4096
	pod := e.Pod("flooded", "flooded")
	// The flood must not time out on a slow machine.
	w := e.everyWay("flooded", rig.Annotate("portico/idle-timeout", "10m"))
	neighbour := e.everyWay("neighbour", rig.Selects("flooded"))
	reachesAll(t, []rig.Target{w.udp, neighbour.udp}, pod)
	early := rig.Hold(t, w.udp)

	overflow := "cluster." + w.Resource() + "-udp.upstream_cx_overflow"
	for round := 0; e.envoy.Stat(overflow) == 0; round++ {
		if round > defaultCap/10 {
			t.Fatalf("no cap at %d sessions", e.envoy.Stat(w.sessions("active")))
		}
		for range 100 {
			conn, err := net.Dial("udp", w.udp.String())
			rig.Must(t, err)
			_, _ = conn.Write([]byte("x"))
			rig.Must(t, conn.Close())
		}
	}
	e.envoy.WaitStat(w.sessions("active"), defaultCap)
	rig.Eventually(t, early.Ping)
	reachesAll(t, append(neighbour.all(), w.tcp), pod)
}
