// Package manifest turns files into the objects that an API server would have
// stored: decoded, defaulted and checked. It follows the files as they change.
// It does not know what is made of the objects, nor what an annotation means.
package manifest

import (
	"errors"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/portico-proxy/portico/internal/manifest/tree"
	"github.com/portico-proxy/portico/internal/model"
)

// Set is what some files define. Of the objects, each Set that Follow gives after
// its first has only those that may have changed. Every Set has all mistakes.
type Set struct {
	// Objects are *Service, *EndpointSlice, *Endpoints, *Pod, *Node and *Namespace,
	// each name once. They are read-only.
	// Only a Service is here in spite of a mistake, and it then has Faults.
	Objects []runtime.Object
	// Removed were among the Objects of an earlier Set, and have no successor.
	Removed []runtime.Object
	// Secrets are the names for which Secret may have a new result.
	Secrets []model.Name
	// Faults are the mistakes that make one Service invalid, each with file and line.
	Faults map[model.Name][]string
	// NamespaceFaults are the mistakes in each Namespace. They are Warnings as well.
	NamespaceFaults map[string][]string
	// Warnings are the mistakes that leave every Service valid.
	Warnings []string

	catalog *catalog
}

// Load reads files and folders once; "-" is stdin. Its error names every file
// that cannot be read.
func Load(paths []string, stdin io.Reader) (Set, error) {
	found, all := list(paths), newCatalog()
	var errs []error
	for _, e := range found.entries {
		var f *file
		text, err := e.read(stdin)
		if err == nil {
			f, err = decodeFile(e.source(), text, !e.named)
		}
		all.put(e.path, f)
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return Set{}, err
	}
	return all.set(found.warnings), nil
}

// maxWarnings is the most messages about one file.
const maxWarnings = 100

// file is what one file defines.
type file struct {
	objects  []object
	warnings []string
}

func decodeFile(source, text string, mayBeEmpty bool) (*file, error) {
	f := &file{}
	finder := finder{onObject: f.add, onSkip: func(n *tree.Node, why string) { f.warn(n.Errorf("%s", why)) }}
	err := finder.find(source, text)
	if mayBeEmpty && errors.Is(err, errEmpty) {
		return &file{warnings: []string{source + ": is empty"}}, nil
	}
	return f, err
}

func (f *file) add(t metav1.TypeMeta, n *tree.Node) {
	if t == secretType {
		f.objects = append(f.objects, decodeSecret(n))
	} else {
		f.objects = append(f.objects, decodeObject(t, n, "", f.warn))
	}
}

func (f *file) warn(warning tree.Error) {
	if len(f.warnings) < maxWarnings {
		f.warnings = append(f.warnings, warning.Error())
	} else if len(f.warnings) == maxWarnings {
		f.warnings = append(f.warnings, warning.Position.Source+": further warnings are left out")
	}
}
