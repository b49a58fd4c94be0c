package rig

import (
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
)

// Every address of these networks is local. The API refuses loopback endpoints.
var (
	Network  = netip.MustParsePrefix("10.244.0.0/16")
	Network6 = netip.MustParsePrefix("fd00:244::/64")
)

// Port hands out the ports below the nodePorts, the API server the nodePorts,
// the kernel the next ones, and sessionPort the rest. Ports under firstPort are
// for tests to name, on their own addresses.
const (
	firstPort        = 12000
	firstNodePort    = 30000
	lastNodePort     = 39999
	firstSessionPort = 60000
)

var addresses, ports, sessions atomic.Uint32

// Addr returns an IPv4 address that nothing else uses, for a pod, a listener or
// a client.
func Addr() netip.Addr { return nextAddr(Network) }

// Addr6 is Addr for IPv6.
func Addr6() netip.Addr { return nextAddr(Network6) }

// nextAddr counts up, so addresses sort in the order in which they were taken.
func nextAddr(network netip.Prefix) netip.Addr {
	const perBlock = 250
	n := addresses.Add(1)
	raw := network.Addr().AsSlice()
	raw[len(raw)-2], raw[len(raw)-1] = byte(n/perBlock), byte(n%perBlock+1)
	addr, _ := netip.AddrFromSlice(raw)
	return addr
}

// Port returns a port that is free on every address, and is no nodePort.
func Port() uint16 {
	return uint16(firstPort + ports.Add(1)%(firstNodePort-firstPort))
}

// sessionPort returns the port for a new UDP client. Envoy knows a session by
// its addresses and keeps it after the client has closed, so a client that got an
// earlier one's port would join that session. The kernel picks at random, and
// can repeat a port at once; this takes them in turn.
func sessionPort() uint16 {
	return uint16(firstSessionPort + sessions.Add(1)%(1<<16-firstSessionPort))
}

func loopback(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
}

// Occupy holds a TCP port, as another process would, until free is called or the
// test ends.
func Occupy(t testing.TB, addr netip.AddrPort) (free func()) {
	t.Helper()
	l := listen(t, "tcp", addr.String())
	return func() { _ = l.Close() }
}

func listen(t testing.TB, network, address string) net.Listener {
	t.Helper()
	needIsolation(t)
	l, err := net.Listen(network, address)
	Must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// Accept hands each connection to a goroutine of its own, until l is closed.
func Accept(l net.Listener, serve func(net.Conn)) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go serve(conn)
	}
}

// Knock returns an error unless something listens on a TCP address.
func Knock(addr netip.AddrPort) error {
	conn, err := net.Dial("tcp", addr.String())
	if err != nil {
		return err
	}
	return conn.Close()
}
