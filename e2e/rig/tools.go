package rig

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/Masterminds/semver/v3"
)

const binaryVariable = "PORTICO_BIN"

// Root returns the top folder of the repository.
func Root() string { return root() }

var root = sync.OnceValue(func() string {
	start, _ := os.Getwd()
	for dir := start; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	return start
})

// Tool returns the path of a program, such as "helm" or "initdb". Without
// it the test is skipped.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := findTool(name)
	if err != nil {
		Skip(t, "%v", err)
	}
	return path
}

// Release returns the version that a tool tells, such as "1.39.3".
func Release(t testing.TB, tool string) string {
	t.Helper()
	return regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(Output(t, Tool(t, tool), "--version"))
}

// EnvoyBefore reports whether the Envoy under test is older than a release, such as "1.40".
func EnvoyBefore(t testing.TB, release string) bool {
	t.Helper()
	return semver.MustParse(Release(t, "envoy")).LessThan(semver.MustParse(release))
}

func findTool(name string) (string, error) {
	if path := os.Getenv("PORTICO_ENVOY"); name == "envoy" && path != "" {
		return exec.LookPath(path)
	}
	tools := cmp.Or(os.Getenv("PORTICO_TOOLS"), filepath.Join(Root(), ".tools"))
	// Debian keeps these two folders off a user's PATH.
	postgres, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name)
	for _, candidate := range append([]string{filepath.Join(tools, "bin", name), name, "/usr/sbin/" + name}, postgres...) {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed: see what `make tools` prints", name)
}

// Build builds the portico binary, unless PORTICO_BIN names one. Call it before
// Main, while Go can still download modules.
func Build() error {
	if os.Getenv(binaryVariable) != "" {
		return nil
	}
	path, err := build("./cmd/portico")
	if err != nil {
		return err
	}
	return os.Setenv(binaryVariable, path)
}

// Program builds another main package of the repository, such as "./e2e/demo".
func Program(t testing.TB, pkg string) string {
	t.Helper()
	path, err := build(pkg)
	Must(t, err)
	return path
}

// build uses the race detector if the test does, so that both share compiled
// packages. The output stays in bin/, which spares the next run the link.
func build(pkg string) (string, error) {
	info, ok := debug.ReadBuildInfo()
	race := ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	path := filepath.Join(Root(), "bin", map[bool]string{false: "e2e", true: "e2e-race"}[race], filepath.Base(pkg))
	// The benchmark runs without the detector, and must measure what hack/build.sh makes.
	mode := map[bool]string{false: "-tags=grpcnotrace", true: "-race"}[race]
	cmd := exec.Command("go", "build", mode, "-ldflags=-s -w", "-o", path, pkg)
	cmd.Dir = Root()
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", pkg, err, output)
	}
	return path, nil
}

// Binary returns the path of the portico binary.
func Binary(t testing.TB) string {
	t.Helper()
	path := os.Getenv(binaryVariable)
	if path == "" {
		t.Fatal("TestMain does not call rig.Build")
	}
	return path
}

// Dir returns a new folder. Unlike that of t.TempDir, its path is short enough
// for a Unix socket.
func Dir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// File writes a file into a new folder, and returns its path.
func File(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(Dir(t), name)
	Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
