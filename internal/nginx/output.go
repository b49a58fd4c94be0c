package nginx

import (
	"fmt"
	"io"
	"strings"
)

// WriteKubectl prints one kubectl command for each Service. None has --overwrite,
// so kubectl stops short of closing ports that a Service already exposes.
func (r Result) WriteKubectl(w io.Writer) error {
	var b strings.Builder
	for _, s := range r.services {
		fmt.Fprintf(&b, "kubectl annotate service %s --namespace %s", s.name.Name, s.name.Namespace)
		for _, a := range s.annotations {
			fmt.Fprintf(&b, " %s='%s'", a.key, a.value)
		}
		b.WriteString("\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// WriteYAML prints one strategic merge patch for each Service.
func (r Result) WriteYAML(w io.Writer) error {
	var b strings.Builder
	for i, s := range r.services {
		if i > 0 {
			b.WriteString("---\n")
		}
		// Names too are quoted: "no" and "123" are valid ones.
		fmt.Fprintf(&b, "apiVersion: v1\nkind: Service\nmetadata:\n  name: %q\n  namespace: %q\n  annotations:\n", s.name.Name, s.name.Namespace)
		for _, a := range s.annotations {
			fmt.Fprintf(&b, "    %s: %q\n", a.key, a.value)
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}
