// Pack makes an OCI image archive of a folder, with the settings of the
// Dockerfile's last stage. It needs no engine and no network, and the same
// files give the same bytes.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func main() {
	name := flag.String("name", "", "the image's name and tag")
	arch := flag.String("arch", "", "the architecture of its programs")
	rootfs := flag.String("rootfs", "", "the folder that hack/rootfs.sh filled")
	dockerfile := flag.String("dockerfile", "Dockerfile", "where the settings come from")
	output := flag.String("o", "", "the archive to write")
	flag.Parse()
	if err := run(*name, *arch, *rootfs, *dockerfile, *output); err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

func run(name, arch, rootfs, dockerfile, output string) error {
	if name == "" || arch == "" || rootfs == "" || output == "" {
		return errors.New("want -name, -arch, -rootfs and -o")
	}
	text, err := os.ReadFile(dockerfile)
	if err != nil {
		return err
	}
	config, err := lastStage(string(text))
	if err != nil {
		return fmt.Errorf("%s: %w", dockerfile, err)
	}
	file := &v1.ConfigFile{OS: "linux", Architecture: arch, Config: config, RootFS: v1.RootFS{Type: "layers"}}
	image, err := buildImage(file, rootfs)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "portico-image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := writeLayout(dir, name, image, *file.Platform()); err != nil {
		return err
	}
	archive, err := tarFolder(dir)
	if err != nil {
		return err
	}
	return os.WriteFile(output, archive, 0o644)
}

// lastStage reads the settings of the Dockerfile's last stage. It fails on any
// other instruction, so that the two ways to build the image cannot drift apart.
func lastStage(dockerfile string) (config v1.Config, err error) {
	_, stage, found := strings.Cut(dockerfile, "FROM scratch\nCOPY --from=build /rootfs/ /\n")
	if !found {
		return config, errors.New("no stage starts from scratch with a copy of /rootfs")
	}
	for line := range strings.Lines(stage) {
		instruction, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		oneWord := !strings.ContainsAny(value, " $\"'\\")
		switch {
		case instruction == "" || instruction[0] == '#':
		case instruction == "ENV" && oneWord:
			config.Env = append(config.Env, value)
		case instruction == "USER" && oneWord:
			config.User = value
		case instruction == "ENTRYPOINT" && json.Unmarshal([]byte(value), &config.Entrypoint) == nil:
		default:
			return config, fmt.Errorf("cannot reproduce %q", strings.TrimSpace(line))
		}
	}
	return config, nil
}
