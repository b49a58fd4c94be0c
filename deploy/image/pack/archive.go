package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	_ "crypto/sha256" // for package digest
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// pack returns an OCI layout in a tar file. Like the output of `docker save`, it
// also has the manifest.json that older engines load.
func pack(name string, image oci.Image, rootfs fs.FS) ([]byte, error) {
	named, err := reference.ParseNormalizedNamed(name)
	tagged, hasTag := named.(reference.NamedTagged)
	if err != nil || !hasTag {
		return nil, errors.Join(fmt.Errorf("%q is not NAME:TAG", name), err)
	}
	files, err := layer(rootfs)
	if err != nil {
		return nil, err
	}
	image.RootFS = oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{digest.FromBytes(files)}}

	a := newArchive()
	version := specs.Versioned{SchemaVersion: 2}
	config := a.blob(oci.MediaTypeImageConfig, a.encode(image))
	packed := a.blob(oci.MediaTypeImageLayerGzip, a.compress(files))
	manifest := a.blob(oci.MediaTypeImageManifest, a.encode(oci.Manifest{
		Versioned: version, MediaType: oci.MediaTypeImageManifest, Config: config, Layers: []oci.Descriptor{packed},
	}))
	manifest.Platform = &image.Platform
	// A kubelet finds the image only under its name in full.
	manifest.Annotations = map[string]string{oci.AnnotationRefName: tagged.Tag(), "io.containerd.image.name": tagged.String()}

	a.file(oci.ImageLayoutFile, 0o644, a.encode(oci.ImageLayout{Version: oci.ImageLayoutVersion}))
	a.file(oci.ImageIndexFile, 0o644, a.encode(oci.Index{Versioned: version, MediaType: oci.MediaTypeImageIndex, Manifests: []oci.Descriptor{manifest}}))
	a.file("manifest.json", 0o644, a.encode([]dockerManifest{{blobPath(config), []string{name}, []string{blobPath(packed)}}}))
	return a.close()
}

type dockerManifest struct {
	Config           string
	RepoTags, Layers []string
}

// layer archives a folder. Its files belong to root and have no date.
func layer(rootfs fs.FS) ([]byte, error) {
	a := newArchive()
	a.fail(fs.WalkDir(rootfs, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := entry.Info()
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return a.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: int64(info.Mode().Perm())})
		case entry.Type() == fs.ModeSymlink:
			target, err := fs.ReadLink(rootfs, name)
			return errors.Join(err, a.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}))
		}
		content, err := fs.ReadFile(rootfs, name)
		a.file(name, info.Mode().Perm(), content)
		return err
	}))
	return a.close()
}

// archive is a tar file in memory. It keeps its errors until close.
type archive struct {
	bytes bytes.Buffer
	tar   *tar.Writer
	err   error
}

func newArchive() *archive {
	a := &archive{}
	a.tar = tar.NewWriter(&a.bytes)
	return a
}

func (a *archive) fail(err error) { a.err = errors.Join(a.err, err) }

func (a *archive) close() ([]byte, error) {
	a.fail(a.tar.Close())
	return a.bytes.Bytes(), a.err
}

func (a *archive) file(name string, mode fs.FileMode, content []byte) {
	a.fail(a.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: int64(mode), Size: int64(len(content))}))
	_, err := a.tar.Write(content)
	a.fail(err)
}

func (a *archive) blob(mediaType string, content []byte) oci.Descriptor {
	d := oci.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(content), Size: int64(len(content))}
	a.file(blobPath(d), 0o644, content)
	return d
}

func blobPath(d oci.Descriptor) string {
	return path.Join(oci.ImageBlobsDir, d.Digest.Algorithm().String(), d.Digest.Encoded())
}

func (a *archive) encode(document any) []byte {
	text, err := json.Marshal(document)
	a.fail(err)
	return text
}

func (a *archive) compress(content []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(content)
	a.fail(errors.Join(err, w.Close()))
	return packed.Bytes()
}
