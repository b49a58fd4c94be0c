package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/distribution/reference"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// buildImage returns an OCI image whose only layer is the folder rootfs.
func buildImage(config *v1.ConfigFile, rootfs string) (v1.Image, error) {
	files, err := tarFolder(rootfs)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer),
		tarball.WithCompressionLevel(gzip.DefaultCompression), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, config)
	if err != nil {
		return nil, err
	}
	base = mutate.ConfigMediaType(mutate.MediaType(base, types.OCIManifestSchema1), types.OCIConfigJSON)
	return mutate.AppendLayers(base, layer)
}

// writeLayout writes an OCI layout into dir. Like the output of `docker save`,
// it also has the manifest.json that older engines load.
func writeLayout(dir, name string, image v1.Image, platform v1.Platform) error {
	named, err := reference.ParseNormalizedNamed(name)
	tagged, hasTag := named.(reference.NamedTagged)
	if err != nil || !hasTag {
		return errors.Join(fmt.Errorf("%q is not NAME:TAG", name), err)
	}
	manifest, err := image.Manifest()
	if err != nil {
		return err
	}
	blob := func(d v1.Descriptor) string { return path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex) }
	dockerManifest, err := json.Marshal(tarball.Manifest{{
		Config: blob(manifest.Config), RepoTags: []string{name}, Layers: []string{blob(manifest.Layers[0])},
	}})
	if err != nil {
		return err
	}
	folder, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	if err := folder.WriteFile("manifest.json", dockerManifest, 0o644); err != nil {
		return err
	}
	return folder.AppendImage(image, layout.WithPlatform(platform), layout.WithAnnotations(map[string]string{
		"org.opencontainers.image.ref.name": tagged.Tag(),
		"io.containerd.image.name":          tagged.String(), // a kubelet finds the image only under its full name
	}))
}

// tarFolder archives a folder so that the bytes do not depend on the date, the
// user or the umask. As in Git, a file's mode says only whether it is executable.
func tarFolder(dir string) ([]byte, error) {
	var archive bytes.Buffer
	w, folder := tar.NewWriter(&archive), os.DirFS(dir)
	err := fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		header := &tar.Header{Name: name, Mode: 0o644}
		if info.Mode()&0o100 != 0 {
			header.Mode = 0o755
		}
		var content []byte
		switch entry.Type() {
		case fs.ModeDir:
			header.Name += "/"
		case fs.ModeSymlink:
			header.Typeflag, header.Mode = tar.TypeSymlink, 0o777
			header.Linkname, err = fs.ReadLink(folder, name)
		default:
			content, err = fs.ReadFile(folder, name)
			header.Size = int64(len(content))
		}
		if err := errors.Join(err, w.WriteHeader(header)); err != nil {
			return err
		}
		_, err = w.Write(content)
		return err
	})
	err = errors.Join(err, w.Close())
	return archive.Bytes(), err
}
