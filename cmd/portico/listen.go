package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"time"
)

// listen opens the socket. A Unix socket is open to every user, because Envoy
// may run as another: the folder that holds it decides who gets in.
func (s socket) listen() (net.Listener, error) {
	if s.network != "unix" || strings.HasPrefix(s.address, "@") {
		return net.Listen(s.network, s.address)
	}
	if err := removeStaleSocket(s.address); err != nil {
		return nil, err
	}
	l, err := net.Listen(s.network, s.address)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(s.address, 0o666); err != nil {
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

// beyondHost reports whether other hosts may be able to reach l.
func beyondHost(l net.Listener) bool {
	address, ok := l.Addr().(*net.TCPAddr)
	return ok && !address.IP.IsLoopback()
}
