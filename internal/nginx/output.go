package nginx

import (
	"bufio"
	"fmt"
	"io"
)

// WriteKubectl prints one kubectl command for each Service. None has --overwrite,
// so kubectl stops short of closing ports that a Service already exposes.
func (r Result) WriteKubectl(w io.Writer) error {
	b := bufio.NewWriter(w)
	for _, s := range r.services {
		fmt.Fprintf(b, "kubectl annotate service %s --namespace %s", s.name.Name, s.name.Namespace)
		for _, a := range s.annotations {
			fmt.Fprintf(b, " %s='%s'", a.key, a.value)
		}
		fmt.Fprintln(b)
	}
	return b.Flush()
}

// WriteYAML prints one strategic merge patch for each Service.
func (r Result) WriteYAML(w io.Writer) error {
	b := bufio.NewWriter(w)
	for i, s := range r.services {
		if i > 0 {
			fmt.Fprintln(b, "---")
		}
		// Names too are quoted: "no" and "123" are valid ones.
		fmt.Fprintf(b, "apiVersion: v1\nkind: Service\nmetadata:\n  name: %q\n  namespace: %q\n  annotations:\n", s.name.Name, s.name.Namespace)
		for _, a := range s.annotations {
			fmt.Fprintf(b, "    %s: %q\n", a.key, a.value)
		}
	}
	return b.Flush()
}
