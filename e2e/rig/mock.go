package rig

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"
)

// The ports of a Mock.
const (
	MockPort    = 8080 // TCP and UDP
	MockTLSPort = 8443
)

// whoAreYou is the datagram that a Mock answers with its greeting.
const whoAreYou = "who?\n"

// Mock plays a pod. It greets each connection with a line that holds the address
// that was dialled, which shows where Envoy went, and then echoes. So a PROXY
// header comes back to the client, after the greeting. Datagrams are echoed too.
type Mock struct {
	Addr, Addr6 netip.Addr

	t                         testing.TB
	sockets                   []io.Closer
	accepted, open, datagrams atomic.Int64
}

// NewMock starts a mock on addresses of its own, with no Pod in any cluster.
func NewMock(t testing.TB) *Mock {
	t.Helper()
	m := &Mock{Addr: Addr(), Addr6: Addr6(), t: t}
	m.Start()
	return m
}

// Start opens MockPort and MockTLSPort, as after Refuse.
func (m *Mock) Start() {
	m.t.Helper()
	m.Listen(MockPort)
	config := &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return new(mockAuthority().KeyPair(cmp.Or(hello.ServerName, "mock"))), nil
	}}
	for _, l := range m.listen(MockTLSPort) {
		go Accept(tls.NewListener(l, config), m.serve)
	}
}

// Listen serves one more port, over TCP and UDP.
func (m *Mock) Listen(port uint16) {
	m.t.Helper()
	for _, l := range m.listen(port) {
		go Accept(l, m.serve)
		socket, err := net.ListenPacket("udp", l.Addr().String())
		Must(m.t, err)
		m.t.Cleanup(func() { _ = socket.Close() })
		m.sockets = append(m.sockets, socket)
		go m.serveDatagrams(socket)
	}
}

// HTTP serves a port with a handler, as for a health check.
func (m *Mock) HTTP(port uint16, handler http.HandlerFunc) {
	m.t.Helper()
	for _, l := range m.listen(port) {
		go func() { _ = http.Serve(l, handler) }()
	}
}

// Refuse closes every port. Open connections live on.
func (m *Mock) Refuse() {
	for _, socket := range m.sockets {
		_ = socket.Close()
	}
	m.sockets = nil
}

// Accepted counts the connections so far.
func (m *Mock) Accepted() int { return int(m.accepted.Load()) }

// Open counts the connections that have not ended.
func (m *Mock) Open() int { return int(m.open.Load()) }

// Datagrams counts the datagrams so far.
func (m *Mock) Datagrams() int { return int(m.datagrams.Load()) }

// Has reports whether an address is one of the mock's.
func (m *Mock) Has(addr netip.Addr) bool { return addr == m.Addr || addr == m.Addr6 }

func (m *Mock) String() string { return m.Addr.String() }

func (m *Mock) listen(port uint16) (listeners []net.Listener) {
	m.t.Helper()
	for _, addr := range []netip.Addr{m.Addr, m.Addr6} {
		l := listen(m.t, "tcp", netip.AddrPortFrom(addr, port).String())
		listeners, m.sockets = append(listeners, l), append(m.sockets, l)
	}
	return listeners
}

func (m *Mock) serve(conn net.Conn) {
	m.accepted.Add(1)
	m.open.Add(1)
	defer m.open.Add(-1)
	defer func() { _ = conn.Close() }()
	if _, err := fmt.Fprintln(conn, conn.LocalAddr()); err == nil {
		// Between bare sockets Copy would splice, at two more descriptors each.
		_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 4096))
	}
}

func (m *Mock) serveDatagrams(socket net.PacketConn) {
	buffer := make([]byte, maxDatagram)
	for {
		n, client, err := socket.ReadFrom(buffer)
		if err != nil {
			return
		}
		m.datagrams.Add(1)
		reply := buffer[:n]
		if string(reply) == whoAreYou {
			reply = fmt.Appendln(nil, socket.LocalAddr())
		}
		_, _ = socket.WriteTo(reply, client)
	}
}
