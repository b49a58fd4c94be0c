package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// untar returns each entry's content by name, and a line that describes each.
func untar(t *testing.T, archive []byte) (contents map[string][]byte, listing []string) {
	t.Helper()
	contents = map[string][]byte{}
	for r := tar.NewReader(bytes.NewReader(archive)); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return contents, listing
		}
		must(t, err)
		contents[h.Name], err = io.ReadAll(r)
		must(t, err)
		listing = append(listing, fmt.Sprintf("%v %d:%d %s %s%.20s", h.FileInfo().Mode(), h.Uid, h.Gid, h.Name, h.Linkname, contents[h.Name]))
	}
}

func TestImageHasTheFolderAndTheDockerfilesSettings(t *testing.T) {
	rootfs, output := t.TempDir(), filepath.Join(t.TempDir(), "image.tar")
	bin, program := filepath.Join(rootfs, "bin"), filepath.Join(rootfs, "bin/portico")
	must(t, errors.Join(os.Mkdir(bin, 0o700), os.Chmod(bin, 0o755),
		os.WriteFile(program, []byte("program"), 0o700), os.Chmod(program, 0o755),
		os.Symlink("bin/portico", filepath.Join(rootfs, "lb-updater"))))
	build := func() []byte {
		must(t, run("portico:v1.2.3", "arm64", rootfs, "../../../Dockerfile", output))
		archive, err := os.ReadFile(output)
		must(t, err)
		return archive
	}
	archive := build()
	must(t, os.Chtimes(program, time.Time{}, time.Now().Add(time.Hour)))
	defer syscall.Umask(syscall.Umask(0o077))
	if !bytes.Equal(archive, build()) {
		t.Error("the same files gave another image")
	}

	layout, _ := untar(t, archive)
	blob := func(d oci.Descriptor) []byte {
		content := layout["blobs/sha256/"+d.Digest.Encoded()]
		if digest.FromBytes(content) != d.Digest || int64(len(content)) != d.Size {
			t.Fatalf("no blob fits %v", d)
		}
		return content
	}
	var index oci.Index
	var manifest oci.Manifest
	var image oci.Image
	must(t, json.Unmarshal(layout["index.json"], &index))
	must(t, json.Unmarshal(blob(index.Manifests[0]), &manifest))
	must(t, json.Unmarshal(blob(manifest.Config), &image))
	unpacking, err := gzip.NewReader(bytes.NewReader(blob(manifest.Layers[0])))
	must(t, err)
	files, err := io.ReadAll(unpacking)
	must(t, err)

	if diff := cmp.Diff(oci.Image{
		Platform: oci.Platform{OS: "linux", Architecture: "arm64"},
		Config:   oci.ImageConfig{User: "65532:65532", Env: []string{"PATH=/usr/local/bin:/bin"}, Entrypoint: []string{"portico"}},
		RootFS:   oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{digest.FromBytes(files)}},
	}, image, cmpopts.IgnoreFields(oci.Image{}, "Created", "History")); diff != "" {
		t.Error(diff)
	}
	_, listing := untar(t, files)
	if diff := cmp.Diff([]string{
		"drwxr-xr-x 0:0 bin/ ", "-rwxr-xr-x 0:0 bin/portico program", "Lrwxrwxrwx 0:0 lb-updater bin/portico",
	}, listing); diff != "" {
		t.Error(diff)
	}
	if name := index.Manifests[0].Annotations["io.containerd.image.name"]; !strings.HasSuffix(name, "/library/portico:v1.2.3") {
		t.Errorf("containerd would call it %q", name)
	}
	tag, err := name.NewTag("portico:v1.2.3")
	must(t, err)
	asDockerArchive, err := tarball.ImageFromPath(output, &tag)
	must(t, err)
	must(t, validate.Image(asDockerArchive))
}

func TestRefusesWhatItCannotReproduce(t *testing.T) {
	const start = "FROM scratch\nCOPY --from=build /rootfs/ /\n"
	for _, dockerfile := range []string{
		"FROM debian\nCOPY --from=build /rootfs/ /\n", start + "COPY x /x", start + "ENTRYPOINT portico", start + "ENV A=1 B=2", start + "USER $ID",
	} {
		if _, err := lastStage(dockerfile); err == nil {
			t.Errorf("took %q", dockerfile)
		}
	}
	for _, name := range []string{"portico", "Portico:v1", "portico:v1+dirty"} {
		err := run(name, "amd64", t.TempDir(), "../../../Dockerfile", filepath.Join(t.TempDir(), "image.tar"))
		if err == nil || !strings.Contains(err.Error(), "is not NAME:TAG") {
			t.Errorf("the name %q gave %v", name, err)
		}
	}
}
