package e2e

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

// completeConfiguration tells a file that Envoy can run from one of single resources.
var completeConfiguration = regexp.MustCompile(`(?m)^(static|dynamic)_resources:`)

func TestEnvoyAcceptsEveryGolden(t *testing.T) {
	t.Parallel()
	found := 0
	repository := os.DirFS(rig.Root())
	rig.Must(t, fs.WalkDir(repository, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "." && path[0] == '.' {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".golden.yaml") {
			return err
		}
		config, err := fs.ReadFile(repository, path)
		if completeConfiguration.Match(config) {
			found++
			t.Run(path, func(t *testing.T) { rig.Must(t, rig.Validate(t, string(config))) })
		}
		return err
	}))
	if found == 0 {
		t.Error("found no golden configuration")
	}
}

func TestEnvoyAcceptsEveryBootstrap(t *testing.T) {
	t.Parallel()
	authority := rig.NewAuthority()
	certificate, key := authority.Files(t, "envoy")
	ca := rig.File(t, "ca.crt", authority.PEM)
	for name, flags := range map[string][]string{
		"default":    nil,
		"sotw":       {"-ads=sotw"},
		"full stats": {"-stats=full"},
		"old stats":  {"-stats=nodeport-proxy"},
		"max heap":   {"-max-heap=256Mi"},
		"sockets":    {"-xds-address=unix:" + rig.Dir(t) + "/xds", "-envoy-admin-socket=" + rig.Dir(t) + "/admin"},
		"host name":  {"-xds-address=localhost:8001"},
		"IPv6":       {"-xds-address=[::1]:8001"},
		"mutual TLS": {"-tls-ca=" + ca, "-tls-cert=" + certificate, "-tls-key=" + key, "-tls-sds-dir=" + rig.Dir(t)},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Must(t, rig.Validate(t, rig.Output(t, rig.Binary(t), append([]string{"bootstrap"}, flags...)...)))
		})
	}
}
