package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

func TestDemo(t *testing.T) {
	t.Parallel()
	if !rig.Alone(t) {
		return
	}
	folder := rig.Dir(t)
	rig.Must(t, os.CopyFS(folder, os.DirFS(filepath.Join(rig.Root(), "deploy/examples/demo"))))
	path := rig.Program(t, "./e2e/demo")
	demo := func(flags ...string) rig.Command {
		return rig.Command{Path: path, Args: append(flags, "-portico", rig.Binary(t), "-envoy", rig.Tool(t, "envoy"), folder)}
	}

	t.Run("once", func(t *testing.T) {
		result := rig.Run(t, demo("-once"))
		for _, want := range []string{"hello from blue", "hello from green", "/healthz'\n200 OK", "upstream_cx_total: 2", "service.yaml"} {
			if result.Code != 0 || !strings.Contains(result.Stdout, want) {
				t.Fatalf("want exit code 0 and %q, got %+v", want, result)
			}
		}
		rig.Must(t, noOtherProcess())
	})

	t.Run("a port is taken", func(t *testing.T) {
		rig.Occupy(t, netip.MustParseAddrPort("127.0.0.1:8002"))
		if result := rig.Run(t, demo("-once")); result.Code != 1 || !strings.Contains(result.Stderr, "needs 127.0.0.1:8002") {
			t.Errorf("got %+v", result)
		}
	})

	t.Run("the suggested edits and Ctrl-C", func(t *testing.T) {
		running := rig.Start(t, demo())
		running.WaitLog("Ctrl-C")

		replaceInFile(t, filepath.Join(folder, "endpoints.yaml"), "ready: true", "ready: false")
		rig.Eventually(t, func() error {
			for range 4 {
				if answer, _ := rig.Get("http://127.0.0.1:30080/"); !strings.Contains(answer, "green") {
					return fmt.Errorf("got %q, want green alone", answer)
				}
			}
			return nil
		})
		replaceInFile(t, filepath.Join(folder, "service.yaml"), `expose: "true"`, `expose: "false"`)
		rig.Becomes(t, "whether the port is closed", true, func() bool {
			_, err := rig.Get("http://127.0.0.1:30080/")
			return errors.Is(err, syscall.ECONNREFUSED)
		})

		running.Signal(syscall.SIGINT)
		if code := running.Wait(); code != 0 {
			t.Errorf("exit code %d", code)
		}
		rig.Must(t, noOtherProcess())
	})
}

func replaceInFile(t *testing.T, path, from, to string) {
	t.Helper()
	content, err := os.ReadFile(path)
	rig.Must(t, err)
	writeFile(t, path, strings.Replace(string(content), from, to, 1))
}

// noOtherProcess is for a test that runs alone, and so sees only its own.
func noOtherProcess() error {
	commands, err := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commands {
		if command, _ := os.ReadFile(path); len(command) > 0 && path != fmt.Sprintf("/proc/%d/cmdline", os.Getpid()) {
			return fmt.Errorf("a process is left: %q", command)
		}
	}
	return err
}
