package e2e

import (
	"os"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/portico-proxy/portico/e2e/rig"
)

// Real builds would take minutes, so a stand-in for go writes a script that tells its platform.
func TestDistHasThePluginAndItsKrewManifest(t *testing.T) {
	t.Parallel()
	compiler := rig.File(t, "go", "#!/bin/sh\nwhile [ \"$1\" != -o ]; do shift; done\nprintf '#!/bin/sh\\necho %s' \"$GOOS/$GOARCH\" >\"$2\"; chmod +x \"$2\"\n")
	rig.Must(t, os.Chmod(compiler, 0o755))
	out := rig.Dir(t)
	if result := rig.Run(t, rig.Command{
		Path: rig.Root() + "/hack/dist.sh", Args: []string{out, "linux/amd64", "darwin/arm64"},
		Env: []string{"PATH=" + strings.TrimSuffix(compiler, "/go") + ":" + os.Getenv("PATH"), "VERSION=1.2.3", "RELEASE_URL=https://example.com/v1/"},
	}); result.Code != 0 {
		t.Fatal(result.Stderr)
	}
	var manifest struct {
		Spec struct {
			Version   string
			Platforms []struct {
				URI, Sha256, Bin string
				Selector         struct{ MatchLabels struct{ OS, Arch string } }
			}
		}
	}
	text, err := os.ReadFile(out + "/portico.yaml")
	rig.Must(t, err)
	if rig.Must(t, yaml.Unmarshal(text, &manifest)); manifest.Spec.Version != "v1.2.3" || len(manifest.Spec.Platforms) != 2 {
		t.Fatalf("the manifest:\n%s", text)
	}
	for _, p := range manifest.Spec.Platforms {
		archive, unpacked := strings.Replace(p.URI, "https://example.com/v1", out, 1), rig.Dir(t)
		if sum := rig.Output(t, "sha256sum", archive); sum != p.Sha256+"  "+archive+"\n" {
			t.Errorf("the manifest has %s, and the archive %s", p.Sha256, sum)
		}
		rig.Output(t, "tar", "-xzf", archive, "-C", unpacked)
		if got, want := rig.Output(t, unpacked+"/"+p.Bin), p.Selector.MatchLabels; got != want.OS+"/"+want.Arch+"\n" {
			t.Errorf("the archive for %v has the binary for %s", want, got)
		}
	}
	if result := rig.Run(t, rig.Command{Path: "sha256sum", Args: []string{"--check", "SHA256SUMS"}, Dir: out}); printed(result, 0, "portico.yaml: OK") != nil {
		t.Errorf("SHA256SUMS: %+v", result)
	}
}
