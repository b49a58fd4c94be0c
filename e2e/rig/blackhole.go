package rig

import (
	"net/netip"
	"syscall"
	"testing"
)

// Blackhole plays a pod whose node is gone: a connection to MockPort of an IPv4
// address is neither accepted nor refused.
func Blackhole(t testing.TB, addr netip.Addr) {
	t.Helper()
	needIsolation(t)
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	Must(t, err)
	syscall.CloseOnExec(socket)
	t.Cleanup(func() { _ = syscall.Close(socket) })
	Must(t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: addr.As4(), Port: MockPort}))
	// One connection fills this queue, and then the kernel ignores the others.
	Must(t, syscall.Listen(socket, 0))
	Must(t, Knock(netip.AddrPortFrom(addr, MockPort)))
}
