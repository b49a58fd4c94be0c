package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/term"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/report"
)

// Format is the form in which a report is printed.
type Format string

// Declare adds the flag -o.
func (o *Format) Declare(f *Flags) {
	Value(f, o, "o", "text", OneOf[Format]("text", "json"), "FORMAT: text or json.")
}

// IsData reports whether the form is for programs.
func (o Format) IsData() bool { return o == "json" || o == "yaml" }

// Print writes a report in that form.
func (o Format) Print(w io.Writer, r interface{ Text(report.Style) string }) error {
	switch o {
	case "yaml":
		text, err := yaml.Marshal(r)
		if err == nil {
			_, err = w.Write(text)
		}
		return err
	case "json":
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(r)
	}
	_, err := io.WriteString(w, r.Text(StyleOf(w)))
	return err
}

// StyleOf gives colour only to a terminal that wants it.
func StyleOf(w io.Writer) report.Style {
	file, ok := w.(*os.File)
	if ok && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" {
		return report.Coloured
	}
	return report.Plain
}

// writeFile replaces a file in one step, so that no reader sees half of it. It
// follows a symlink, and writes straight to a device or a pipe.
func writeFile(path string, data []byte) error {
	mode := fs.FileMode(0o644) // Envoy may run as another user.
	if info, err := os.Stat(path); err == nil {
		if mode = info.Mode(); !mode.IsRegular() {
			return os.WriteFile(path, data, mode)
		}
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, errors.Unwrap(err)) // It names a file that the user did not.
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Chmod(mode), file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, errors.Join(err, os.Remove(file.Name())))
	}
	return nil
}

// WriteYAML writes to a file or, without a path, to stdout.
func WriteYAML(c Call, path string, m proto.Message) error {
	text, err := envoy.YAML(m)
	if err != nil {
		return err
	}
	if path != "" {
		return writeFile(path, text)
	}
	_, err = c.Stdout.Write(text)
	return err
}
