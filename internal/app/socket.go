package app

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"time"
)

// Socket is a TCP address or the path of a Unix socket. The zero value is none.
type Socket struct {
	Network, Address string
	// Host and Port are the parts of a TCP address.
	Host string
	Port uint16
}

func (s Socket) String() string {
	if s.Network == "unix" {
		return "unix:" + s.Address
	}
	return s.Address
}

// IsLocal reports whether only clients on this host, or in this pod, can reach the socket.
func (s Socket) IsLocal() bool {
	host, _ := netip.ParseAddr(s.Host)
	return s.Network == "unix" || host.IsLoopback() || s.Host == "localhost"
}

// listen opens the socket. A Unix socket is open to every user, because Envoy
// may run as another: the folder that holds it decides who gets in.
func (s Socket) listen() (net.Listener, error) {
	if s.Network != "unix" || strings.HasPrefix(s.Address, "@") {
		return net.Listen(s.Network, s.Address)
	}
	if err := removeStaleSocket(s.Address); err != nil {
		return nil, err
	}
	l, err := net.Listen(s.Network, s.Address)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(s.Address, 0o666); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// removeStaleSocket removes what a killed process left behind, and nothing else.
func removeStaleSocket(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists and is not a socket", path)
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	if err == nil {
		return errors.Join(fmt.Errorf("another process listens on %s", path), conn.Close())
	}
	if !errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("cannot tell whether %s is in use: %w", path, err)
	}
	return os.Remove(path)
}
