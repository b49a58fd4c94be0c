package rig

import (
	"net/netip"
	"syscall"
	"testing"
)

// Blackhole plays a pod whose node is gone: a connection to MockPort or MockTLSPort
// of an IPv4 address is neither accepted nor refused.
func Blackhole(t testing.TB, addr netip.Addr) {
	t.Helper()
	needIsolation(t)
	ignoreConnections(t, netip.AddrPortFrom(addr, MockPort))
	ignoreConnections(t, netip.AddrPortFrom(addr, MockTLSPort))
}

func ignoreConnections(t testing.TB, at netip.AddrPort) {
	t.Helper()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	Must(t, err)
	syscall.CloseOnExec(socket)
	t.Cleanup(func() { _ = syscall.Close(socket) })
	Must(t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}))
	// One connection fills this queue, and then the kernel ignores the others.
	Must(t, syscall.Listen(socket, 0))
	Must(t, Knock(at))
}
