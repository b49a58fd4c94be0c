package rig

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

// These variables tell a copy of the test binary where it is.
const (
	insideVariable = "PORTICO_RIG_INSIDE"
	aloneVariable  = "PORTICO_RIG_ALONE"
)

// parallel is the default of -parallel. These tests mostly wait.
const parallel = "8"

// errNotIsolated is nil once the process has its own network.
var errNotIsolated = errors.New("TestMain does not call rig.Main")

// Main runs the tests in namespaces of their own, and exits. Where the system
// allows none, the tests that need them are skipped.
func Main(m *testing.M) {
	if os.Getenv(insideVariable) != "" {
		errNotIsolated = furnish()
	} else if code, err := runInside(); err != nil {
		errNotIsolated = fmt.Errorf("cannot make a network namespace: %w", err)
	} else {
		os.Exit(code)
	}
	// The command line is parsed later, and so overrides this.
	if err := flag.Set("test.parallel", parallel); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// runInside runs this program again, as the first process of new namespaces.
// When that one ends, however it ends, the kernel kills all that it started.
func runInside() (code int, err error) {
	scratch, err := os.MkdirTemp("", "rig")
	if err != nil {
		return 0, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()

	// The child is killed when the thread that started it ends.
	runtime.LockOSThread()
	cmd := exec.Command(os.Args[0], os.Args[1:]...)
	cmd.Env = append(os.Environ(), insideVariable+"=1", "TMPDIR="+scratch)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if cmd.SysProcAttr, err = isolated(); err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s)
		}
	}()
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode(), nil
}

// Alone runs the test again, in a network of its own where every port is free
// and no rule affects another test. It reports whether this is that run:
//
//	if !rig.Alone(t) {
//		return
//	}
//
// The shared cluster is the same there.
func Alone(t *testing.T) bool {
	t.Helper()
	needIsolation(t)
	if os.Getenv(aloneVariable) == t.Name() {
		return true
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.Command(os.Args[0], "-test.v", "-test.timeout=10m", "-test.run="+pattern)
	cmd.Env = append(os.Environ(), aloneVariable+"="+t.Name(), lendShared(t))
	var err error
	cmd.SysProcAttr, err = isolated()
	Must(t, err)

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	raw, err := cmd.CombinedOutput()
	// The bar keeps tools from reading the inner results as this run's.
	output := "| " + strings.ReplaceAll(string(raw), "\n", "\n| ")
	switch {
	case err != nil:
		t.Fatalf("alone: %v\n%s", err, output)
	case strings.Contains(output, "--- SKIP"):
		Skip(t, "alone:\n%s", output)
	case !strings.Contains(output, "--- PASS: "+t.Name()+" "):
		t.Fatalf("alone: the test did not run\n%s", output)
	}
	t.Log("alone:\n" + output)
	return false
}

// Skip skips a test that this machine cannot run. In CI it fails the test.
func Skip(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("CI must run this test: "+format, args...)
	}
	fmt.Fprintf(os.Stderr, "SKIPPED %s: %s\n", t.Name(), fmt.Sprintf(format, args...))
	t.SkipNow()
}

func needIsolation(t testing.TB) {
	t.Helper()
	if errNotIsolated != nil {
		Skip(t, "%v", errNotIsolated)
	}
}
