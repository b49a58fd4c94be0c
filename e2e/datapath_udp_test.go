package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

// udpPeer is a client, or a pod, that the test plays by hand.
type udpPeer struct {
	*net.UDPConn
	t  *testing.T
	to netip.AddrPort
}

func listenUDP(t *testing.T, at netip.AddrPort) *udpPeer {
	t.Helper()
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
	rig.Must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	rig.Must(t, errors.Join(socket.SetReadBuffer(4<<20), socket.SetDeadline(time.Now().Add(rig.Patience))))
	return &udpPeer{UDPConn: socket, t: t}
}

func (p *udpPeer) send(datagram []byte) {
	p.t.Helper()
	_, err := p.WriteToUDPAddrPort(datagram, p.to)
	rig.Must(p.t, err)
}

// receive returns the next datagram, and makes its sender the one to send to.
func (p *udpPeer) receive() []byte {
	p.t.Helper()
	buffer := make([]byte, 4096)
	n, from, err := p.ReadFromUDPAddrPort(buffer)
	rig.Must(p.t, err)
	p.to = from
	return buffer[:n]
}

// udpSession adds a Service, and returns the two ends of a session through it.
func (d dataPath) udpSession(t *testing.T, name string) (s fileService, client, pod *udpPeer) {
	t.Helper()
	addr := rig.Addr()
	client, pod = listenUDP(t, netip.AddrPortFrom(rig.Addr(), 0)), listenUDP(t, netip.AddrPortFrom(addr, rig.MockPort))
	s = d.serve(t, name, "portico/idle-timeout: 10m", addr)
	client.to = s.own().AddrPort
	client.send([]byte("hello"))
	pod.receive()
	return s, client, pod
}

func bothDirections(client, pod *udpPeer, test func(direction string, from, to *udpPeer)) {
	test("to the pod", client, pod)
	test("to the client", pod, client)
}

func testCoalescedDatagrams(t *testing.T, d dataPath) {
	const udpSegment = 103 // the socket option UDP_SEGMENT
	_, client, pod := d.udpSession(t, "coalesced")
	var datagrams [][]byte
	for i := range byte(10) {
		datagrams = append(datagrams, bytes.Repeat([]byte{'a' + i}, 200))
	}
	datagrams = append(datagrams, []byte("the last may be shorter"))
	bothDirections(client, pod, func(direction string, from, to *udpPeer) {
		raw, err := from.SyscallConn()
		rig.Must(t, err)
		rig.Must(t, raw.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_UDP, udpSegment, 200) }))
		rig.Must(t, err)
		from.send(bytes.Join(datagrams, nil))
		for i, want := range datagrams {
			if got := to.receive(); !bytes.Equal(got, want) {
				t.Fatalf("datagram %d %s has %d bytes, %.10q; want %d, %.10q", i, direction, len(got), got, len(want), want)
			}
		}
	})
}

func testEmptyDatagrams(t *testing.T, d dataPath) {
	_, client, pod := d.udpSession(t, "empty")
	bothDirections(client, pod, func(direction string, from, to *udpPeer) {
		from.send(nil)
		from.send([]byte("next"))
		arrived := len(to.receive()) == 0
		if want := !rig.EnvoyBefore(t, "1.40"); arrived != want {
			t.Errorf("whether an empty datagram arrives %s is %v, want %v", direction, arrived, want)
		}
		if arrived {
			to.receive()
		}
	})
}

// This holds a limit that docs/reference/traffic.md states.
func testAnswerFromAnotherPort(t *testing.T, d dataPath) {
	_, client, pod := d.udpSession(t, "tftp")
	other := listenUDP(t, netip.AddrPortFrom(pod.LocalAddr().(*net.UDPAddr).AddrPort().Addr(), 0))
	other.to = pod.to
	other.send([]byte("from another port"))
	pod.send([]byte("from the same port"))
	if got := string(client.receive()); got != "from the same port" {
		t.Errorf("the client got %q", got)
	}
}

// countDatagrams counts what p receives from now on.
func (p *udpPeer) countDatagrams() func() int {
	var count atomic.Int64
	go func() {
		buffer := make([]byte, 4096)
		for _, err := p.Read(buffer); err == nil; _, err = p.Read(buffer) {
			count.Add(1)
		}
	}()
	return func() int { return int(count.Load()) }
}

func testDatagramsDuringAPause(t *testing.T, d dataPath) {
	const burst = 1000
	s, client, pod := d.udpSession(t, "paused")
	atPod, atClient := pod.countDatagrams(), client.countDatagrams()
	sendInAPause := func(from *udpPeer, size int) {
		d.envoy.Freeze()
		defer d.envoy.Thaw()
		for range burst {
			from.send(make([]byte, size))
		}
	}

	sendInAPause(client, 200)
	sent := burst
	rig.Eventually(t, func() error {
		dropped := d.envoy.Stat("listener." + s.resource() + "-udp.udp.downstream_rx_datagram_dropped")
		arrived := atPod()
		if arrived+dropped == sent {
			return nil
		}
		client.send([]byte("the kernel reports drops with the next datagram"))
		sent++
		return fmt.Errorf("of %d datagrams, %d arrived and %d are counted as dropped", sent-1, arrived, dropped)
	})

	if rig.EnvoyBefore(t, "1.40") {
		return // it neither makes room for a pod's burst nor counts what is lost of it
	}
	podsDrops := func() int { return d.envoy.Stat("cluster." + s.resource() + "-udp.udp.sess_rx_datagrams_dropped") }
	if maxReceiveBuffer(t) >= 1<<20 {
		sendInAPause(pod, 200)
		rig.Becomes(t, "the number of the pod's datagrams that arrived", burst, atClient)
		if dropped := podsDrops(); dropped != 0 {
			t.Errorf("all of the pod's datagrams arrived, and %d are counted as dropped", dropped)
		}
	}
	sendInAPause(pod, 8<<10) // twice the most that a session has room for
	rig.Eventually(t, func() error {
		if podsDrops() > 0 {
			return nil
		}
		pod.send([]byte("the kernel reports drops with the next datagram"))
		return errors.New("none of the pod's datagrams is counted as dropped")
	})
}

func maxReceiveBuffer(t *testing.T) int {
	t.Helper()
	text, err := os.ReadFile("/proc/sys/net/core/rmem_max")
	rig.Must(t, err)
	limit, err := strconv.Atoi(strings.TrimSpace(string(text)))
	rig.Must(t, err)
	return limit
}
