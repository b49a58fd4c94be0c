// Package manifest turns files into the objects that an API server would have
// stored: decoded, defaulted and checked. It follows the files as they change.
// It does not know what is made of the objects, nor what an annotation means.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/portico-proxy/portico/internal/model"
)

// Set is all that some files define.
type Set struct {
	// Objects are *Service, *EndpointSlice, *Endpoints, *Pod, *Node and *Namespace,
	// each name once. They are read-only: an unchanged file gives later Sets the same ones.
	// Only a Service is here in spite of a mistake, and it then has Faults.
	Objects []runtime.Object
	// Faults are the mistakes that make one Service invalid, each with file and line.
	Faults map[model.Name][]string
	// NamespaceFaults are the mistakes in each Namespace. They are Warnings as well.
	NamespaceFaults map[string][]string
	// Warnings are the mistakes that leave every Service valid.
	Warnings []string

	defined      map[identity]*object // the first definition of each object, valid or not
	secretFaults map[model.Name]string
}

// Load reads files and folders once; "-" is stdin. Its error names every file
// that cannot be read.
func Load(paths []string, stdin io.Reader) (Set, error) {
	found := list(paths)
	var files []*file
	var errs []error
	for _, e := range found.entries {
		var f *file
		text, err := e.read(stdin)
		if err == nil {
			f, err = decodeFile(e.source(), text, !e.named)
		}
		files, errs = append(files, f), append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return Set{}, err
	}
	return combine(files, found.warnings), nil
}

// combine joins the files' objects and assigns each mistake to the Services that it affects.
func combine(files []*file, warnings []string) Set {
	set := Set{Faults: map[model.Name][]string{}, NamespaceFaults: map[string][]string{}, Warnings: slices.Clone(warnings), defined: map[identity]*object{}}
	set.secretFaults = map[model.Name]string{}
	services := map[string][]*corev1.Service{} // by namespace
	var faulty []object
	for _, f := range files {
		set.Warnings = append(set.Warnings, f.warnings...)
		for i := range f.objects {
			o := &f.objects[i]
			if earlier, ok := set.defined[o.id]; ok {
				if o.repeatsNamespace(earlier) {
					continue
				}
				twice := []string{fmt.Sprintf("%s: %s is defined twice, first at %s", o.position, o.id, earlier.position)}
				lost := o.id.kind == "Service" && !maps.Equal(o.value.GetAnnotations(), earlier.value.GetAnnotations())
				faulty = append(faulty, // the two may belong to different Services
					object{id: o.id, value: o.value, faults: twice, annotationsLost: lost},
					object{id: o.id, value: earlier.value, faults: twice})
				continue
			}
			set.defined[o.id] = o
			if len(o.faults) > 0 {
				faulty = append(faulty, *o)
			}
			service, isService := o.value.(*corev1.Service)
			if isService {
				services[service.Namespace] = append(services[service.Namespace], service)
			}
			if isService || len(o.faults) == 0 && o.id.kind != secretType.Kind {
				set.Objects = append(set.Objects, o.value)
			}
		}
	}
	for _, o := range faulty {
		if o.id.kind == secretType.Kind { // Only a Service that names it reports that.
			set.secretFaults[o.id.name] = o.faults[0]
			continue
		}
		affected := slices.DeleteFunc(o.affectedServices(services[o.id.name.Namespace]), func(name model.Name) bool {
			return set.defined[identity{"Service", name}] == nil
		})
		for _, name := range affected {
			faults := slices.Compact(append(set.Faults[name], o.faults...))
			set.Faults[name] = faults[:min(len(faults), maxFaults)]
		}
		if name := o.id.name.Name; o.id.kind == "Namespace" {
			faults := slices.Compact(append(set.NamespaceFaults[name], o.faults...))
			set.NamespaceFaults[name] = faults[:min(len(faults), maxFaults)]
		}
		if len(affected) == 0 || o.annotationsLost {
			set.Warnings = append(set.Warnings, o.faults...)
		}
	}
	set.Warnings = slices.Compact(set.Warnings)
	return set
}

// repeatsNamespace reports whether o is a Namespace that says nothing new. The
// manifests of several applications often each declare the one that they share.
func (o *object) repeatsNamespace(earlier *object) bool {
	return o.id.kind == "Namespace" && len(o.faults) == 0 && maps.Equal(o.value.GetAnnotations(), earlier.value.GetAnnotations())
}

// affectedServices names the Services that a mistake in o makes invalid. They need
// not exist. inNamespace are the Services of o's namespace.
func (o *object) affectedServices(inNamespace []*corev1.Service) []model.Name {
	switch v := o.value.(type) {
	case *corev1.Service, *endpoints:
		return []model.Name{o.id.name}
	case *discoveryv1.EndpointSlice:
		return []model.Name{{Namespace: v.Namespace, Name: v.Labels[discoveryv1.LabelServiceName]}}
	case *corev1.Pod:
		var names []model.Name
		for _, s := range inNamespace {
			if len(s.Spec.Selector) > 0 && labels.ValidatedSetSelector(s.Spec.Selector).Matches(labels.Set(v.Labels)) {
				names = append(names, model.Name{Namespace: s.Namespace, Name: s.Name})
			}
		}
		return names
	}
	return nil
}
