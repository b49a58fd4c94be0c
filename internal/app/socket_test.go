package app

import (
	"net"
	"os"
	"strings"
	"testing"
)

func TestListenReplacesOnlyAStaleSocket(t *testing.T) {
	t.Chdir(t.TempDir())
	s := Socket{Network: "unix", Address: "xds"}
	first, err := s.listen()
	if err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(s.Address); err != nil || info.Mode().Perm() != 0o666 {
		t.Errorf("another user's Envoy cannot connect: %v, %v", info, err)
	}
	if _, err := s.listen(); err == nil || !strings.Contains(err.Error(), "another process listens") {
		t.Errorf("on a live socket: %v", err)
	}

	first.(*net.UnixListener).SetUnlinkOnClose(false) // as if it were killed
	_ = first.Close()
	second, err := s.listen()
	if err != nil {
		t.Fatalf("on a stale socket: %v", err)
	}
	_ = second.Close()

	if err := os.WriteFile(s.Address, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := s.listen(); err == nil || !strings.Contains(err.Error(), "is not a socket") {
		t.Errorf("on a file: %v", err)
	}
}
