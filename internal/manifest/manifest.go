// Package manifest turns files into the objects that an API server would have
// stored: decoded, defaulted and checked. It follows the files as they change.
// It does not know what is made of the objects, nor what an annotation means.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/portico-proxy/portico/internal/manifest/tree"
	"github.com/portico-proxy/portico/internal/model"
)

// stdinPath stands for standard input among the paths.
const stdinPath = "-"

// Set is all that some files define.
type Set struct {
	// Objects are *Service, *EndpointSlice, *Endpoints, *Pod and *Node, each name
	// once. They are read-only: an unchanged file gives later Sets the same ones.
	// Only a Service is here in spite of a mistake, and it then has Faults.
	Objects []runtime.Object
	// Faults are the mistakes that refuse one Service, each with file and line.
	Faults map[model.Name][]string
	// Warnings refuse nothing.
	Warnings []string
}

// Load reads files and folders once; "-" is stdin. Its error names every file
// that cannot be read.
func Load(paths []string, stdin io.Reader) (Set, error) {
	found := list(paths)
	var files []*file
	var errs []error
	for _, f := range found.failures {
		errs = append(errs, f.err)
	}
	for _, e := range found.entries {
		f, err := load(e, stdin)
		files, errs = append(files, f), append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return Set{}, err
	}
	return combine(files, found.warnings), nil
}

func load(e entry, stdin io.Reader) (*file, error) {
	data, err := read(e, stdin)
	if err != nil {
		return nil, err
	}
	return decodeFile(e, data)
}

func read(e entry, stdin io.Reader) ([]byte, error) {
	if e.path == stdinPath {
		if stdin == nil {
			return nil, errors.New("standard input cannot be read here: name a file or folder")
		}
		return tree.ReadAll(e.source(), stdin)
	}
	f, err := os.Open(e.path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return tree.ReadAll(e.source(), f)
}

// combine joins the files' objects and lays each mistake at a Service's door.
func combine(files []*file, warnings []string) Set {
	set := Set{Faults: map[model.Name][]string{}, Warnings: slices.Clone(warnings)}
	first := map[identity]*object{}
	services := map[string][]*corev1.Service{} // by namespace
	var faulty []object
	for _, f := range files {
		set.Warnings = append(set.Warnings, f.warnings...)
		for i := range f.objects {
			o := &f.objects[i]
			if earlier, ok := first[o.id]; ok {
				twice := []string{fmt.Sprintf("%s: %s is defined twice, first at %s", o.place, o.id, earlier.place)}
				obscured := o.id.kind == serviceKind && !maps.Equal(o.value.GetAnnotations(), earlier.value.GetAnnotations())
				faulty = append(faulty, // the two may belong to different Services
					object{id: o.id, value: o.value, faults: twice, obscured: obscured},
					object{id: o.id, value: earlier.value, faults: twice})
				continue
			}
			first[o.id] = o
			if len(o.faults) > 0 {
				faulty = append(faulty, *o)
			}
			service, isService := o.value.(*corev1.Service)
			if isService {
				services[service.Namespace] = append(services[service.Namespace], service)
			}
			if isService || len(o.faults) == 0 {
				set.Objects = append(set.Objects, o.value)
			}
		}
	}
	for _, o := range faulty {
		owners := slices.DeleteFunc(o.owners(services[o.id.name.Namespace]), func(name model.Name) bool {
			return first[identity{serviceKind, name}] == nil
		})
		for _, name := range owners {
			set.Faults[name] = addFaults(set.Faults[name], o.faults)
		}
		if len(owners) == 0 || o.obscured {
			set.Warnings = append(set.Warnings, o.faults...)
		}
	}
	set.Warnings = slices.Compact(set.Warnings)
	return set
}

func addFaults(faults, more []string) []string {
	for _, fault := range more {
		if len(faults) < maxFaults && !slices.Contains(faults, fault) {
			faults = append(faults, fault)
		}
	}
	return faults
}
