package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

// The files are laid out around the binary that the tests have. How they are
// packed is tested in deploy/image/pack.
func TestImageFiles(t *testing.T) {
	t.Parallel()
	root, volume := filepath.Join(rig.Dir(t), "rootfs"), rig.Dir(t)
	rig.Output(t, filepath.Join(rig.Root(), "hack/rootfs.sh"), root, rig.Binary(t), rig.Program(t, "./deploy/image/cp"))

	for program, flag := range map[string]string{"envoy-manager": "-listen-address", "lb-updater": "-lb-name", "usr/local/bin/portico": "bootstrap"} {
		if help := rig.Output(t, filepath.Join(root, program), "-help"); !strings.Contains(help, flag) {
			t.Errorf("/%s does not know %s:\n%s", program, flag, help)
		}
	}

	cp := filepath.Join(root, "bin/cp")
	rig.Output(t, cp, filepath.Join(root, "envoy.yaml"), filepath.Join(volume, "copy.yaml"))
	second := rig.Dir(t)
	rig.Output(t, cp, filepath.Join(volume, "copy.yaml"), second)
	if result := rig.Run(t, rig.Command{Path: cp, Args: []string{"missing", volume}}); result.Code != 1 {
		t.Errorf("copying a missing file: %+v", result)
	}
	bootstrap, err := os.ReadFile(filepath.Join(second, "copy.yaml"))
	rig.Must(t, err)
	rig.Must(t, rig.Validate(t, string(bootstrap)))
	for _, want := range []string{"id: kube", "upstream_rq"} {
		if !strings.Contains(string(bootstrap), want) {
			t.Errorf("/envoy.yaml lacks %q", want)
		}
	}
}

// Portico is shown a cgroup made of plain files, since a test may not make a real one.
func TestMemoryLimitFollowsTheCgroup(t *testing.T) {
	t.Parallel()
	const limit = 1 << 30
	cgroup := filepath.Dir(rig.File(t, "memory.max", fmt.Sprintln(limit)))
	portico := rig.PorticoOnFiles(t, rig.File(t, "web.yaml", nodePortManifest("web", 30080)), rig.Options{})
	portico.Kill()
	portico.Command.Path, portico.Command.Args = rig.Tool(t, "unshare"), append([]string{
		"--mount", "sh", "-ec", `mount --bind "$1" /proc/$$/cgroup; mount --bind "$2" /proc/$$/mountinfo; shift 2; exec "$@"`, "sh",
		rig.File(t, "cgroup", "0::/\n"), rig.File(t, "mountinfo", "2 1 0:2 / "+cgroup+" rw - cgroup2 cgroup2 rw\n"), rig.Binary(t),
	}, portico.Command.Args...)
	portico.Start()
	portico.WaitReady()
	if got := portico.Metrics()["go_gc_gomemlimit_bytes"]; got != limit*3/4 {
		t.Errorf("Go's limit is %v in a cgroup of %d", got, limit)
	}
}
