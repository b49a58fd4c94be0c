package manifest

import (
	"errors"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/manifest/tree"
)

// Definition is a Service or a Namespace as a file has it.
type Definition struct {
	Object apiObject
	Tree   *tree.Node
	// Mistakes are what a cluster would refuse. Their messages name the object.
	Mistakes []tree.Error
	// Invalid is set if a mistake has cost the Object one of its values.
	Invalid bool
}

// Skipped is a document that may be meant as one of our kinds, and is not.
type Skipped struct {
	Tree *tree.Node
	Why  string
}

// Inspection is what Inspect finds, in the order of the files.
type Inspection struct {
	Definitions []Definition
	Skipped     []Skipped
	// Malformed has the first syntax error of each file, after which nothing of it is read.
	Malformed []tree.Error
	// Unreadable has an error for each path that gave no text.
	Unreadable []error
}

// Inspect reads the Services and Namespaces in some files, with the line of each
// field. Unlike Load, it goes on after a file that cannot be read. A Service that names
// no namespace is put into the given one.
func Inspect(paths []string, stdin io.Reader, namespace string) Inspection {
	var in Inspection
	found := list(paths)
	for _, withoutManifests := range found.warnings {
		in.Unreadable = append(in.Unreadable, errors.New(withoutManifests))
	}
	for _, e := range found.entries {
		text, err := e.read(stdin)
		if err != nil {
			in.Unreadable = append(in.Unreadable, err)
			continue
		}
		f := finder{
			onSkip:   func(n *tree.Node, why string) { in.Skipped = append(in.Skipped, Skipped{n, why}) },
			onObject: func(t metav1.TypeMeta, n *tree.Node) { in.define(t, n, namespace) },
		}
		switch err := f.find(e.source(), text); {
		case errors.Is(err, errEmpty) && !e.named:
		case errors.Is(err, errEmpty):
			in.Unreadable = append(in.Unreadable, err)
		case err != nil:
			malformed := tree.Error{Position: tree.Position{Source: e.source(), Line: 1}, Message: err.Error()}
			errors.As(err, &malformed)
			in.Malformed = append(in.Malformed, malformed)
		}
	}
	return in
}

func (in *Inspection) define(t metav1.TypeMeta, n *tree.Node, namespace string) {
	if t.Kind != "Service" && t.Kind != "Namespace" {
		return
	}
	d := Definition{Tree: n}
	o := decodeObject(t, n, namespace, func(warning tree.Error) { d.Mistakes = append(d.Mistakes, warning) })
	d.Object, d.Invalid, d.Mistakes = o.value, len(o.faults) > 0, append(d.Mistakes, o.faults...)
	in.Definitions = append(in.Definitions, d)
}
