// Cp is the image's /bin/cp, with which nodeport-proxy's init container hands
// /envoy.yaml to Envoy. It copies one small file, to a file or into a folder.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "cp:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 2 {
		return errors.New("want SOURCE DESTINATION, and no option")
	}
	from, to := args[0], args[1]
	if info, err := os.Stat(to); err == nil && info.IsDir() {
		to = filepath.Join(to, filepath.Base(from))
	}
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, content, 0o644) // Envoy may run as another user.
}
