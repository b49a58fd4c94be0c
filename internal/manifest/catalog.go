package manifest

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/portico-proxy/portico/internal/manifest/tree"
	"github.com/portico-proxy/portico/internal/model"
)

// catalog joins the objects of all files. Replacing a file costs what that file
// defines, and a Set costs what has changed and what is wrong.
type catalog struct {
	files    map[string]*file    // by path
	warnings map[string][]string // of the files that have some
	// definitions and mistakes are up to date, and in order, after set.
	definitions map[identity][]*object
	mistakes    map[identity][]*object // of the objects that have some
	// changed has the objects of the files that were replaced since the last commit,
	// each with its first definition at that commit, if it had one.
	changed map[identity]*object
}

func (o *object) compare(other *object) int {
	return cmp.Or(strings.Compare(o.path, other.path), cmp.Compare(o.index, other.index))
}

func newCatalog() *catalog {
	return &catalog{
		files: map[string]*file{}, warnings: map[string][]string{},
		definitions: map[identity][]*object{}, mistakes: map[identity][]*object{}, changed: map[identity]*object{},
	}
}

// first returns the definition that counts, valid or not, or nil.
func (c *catalog) first(id identity) *object {
	if all := c.definitions[id]; len(all) > 0 {
		return all[0]
	}
	return nil
}

// put replaces a file, or removes it if next is nil.
func (c *catalog) put(path string, next *file) {
	if old := c.files[path]; old != nil {
		ids := map[identity]bool{}
		for _, o := range old.objects {
			ids[o.id] = true
		}
		for id := range ids {
			c.noteChange(id)
			c.definitions[id] = slices.DeleteFunc(c.definitions[id], func(d *object) bool { return d.path == path })
		}
		delete(c.files, path)
		delete(c.warnings, path)
	}
	if next == nil {
		return
	}
	if c.files[path] = next; len(next.warnings) > 0 {
		c.warnings[path] = next.warnings
	}
	for i := range next.objects {
		o := &next.objects[i]
		o.path, o.index = path, i
		c.noteChange(o.id)
		c.definitions[o.id] = append(c.definitions[o.id], o)
	}
}

func (c *catalog) noteChange(id identity) {
	if _, noted := c.changed[id]; !noted {
		c.changed[id] = c.first(id)
	}
}

// commit makes the next Set relative to the last one.
func (c *catalog) commit() { c.changed = map[identity]*object{} }

// set returns what has changed since the last commit. Its Warnings start with those given.
func (c *catalog) set(warnings []string) Set {
	set := Set{Warnings: slices.Clone(warnings), catalog: c}
	var served []*object
	for id, was := range c.changed {
		c.review(id)
		switch is := c.first(id); {
		case id.kind == secretType.Kind:
			set.Secrets = append(set.Secrets, id.name)
		case is.usable():
			c.serve(is, was)
			served = append(served, is)
		case was.usable():
			set.Removed = append(set.Removed, was.value)
		}
	}
	slices.SortFunc(served, (*object).compare)
	for _, d := range served {
		set.Objects = append(set.Objects, d.served)
	}
	for _, path := range slices.Sorted(maps.Keys(c.warnings)) {
		set.Warnings = append(set.Warnings, c.warnings[path]...)
	}
	c.assignMistakes(&set)
	return set
}

// serve lets a Service with a mistake keep its last ports and annotations. The mistake closes
// the Service, but may also hide what it asks for, which other Services could then take.
func (c *catalog) serve(is, was *object) {
	s, ok := is.value.(*corev1.Service)
	if !ok || was == nil || c.mistakes[is.id] == nil {
		is.served = is.value
		return
	}
	s, last := s.DeepCopy(), was.served.(*corev1.Service)
	s.Annotations, s.Spec.Ports = labels.Merge(s.Annotations, last.Annotations), last.Spec.Ports
	is.served = s
}

// usable reports whether there is an object, and it goes into a Set.
func (o *object) usable() bool { return o != nil && (o.id.kind == "Service" || len(o.faults) == 0) }

// review sorts the definitions of an object, and finds their mistakes.
func (c *catalog) review(id identity) {
	delete(c.mistakes, id)
	all := c.definitions[id]
	if len(all) == 0 {
		delete(c.definitions, id)
		return
	}
	slices.SortFunc(all, (*object).compare)
	first := all[0]
	if len(first.faults) > 0 {
		c.mistakes[id] = []*object{first}
	}
	for _, d := range all[1:] {
		if d.repeatsNamespace(first) {
			continue
		}
		twice := []tree.Error{d.position.Errorf("%s is defined twice, first at %s", id, first.position)}
		lost := id.kind == "Service" && !maps.Equal(d.value.GetAnnotations(), first.value.GetAnnotations())
		c.mistakes[id] = append(c.mistakes[id], // the two may belong to different Services
			&object{id: id, path: d.path, index: d.index, value: d.value, faults: twice, annotationsLost: lost},
			&object{id: id, path: d.path, index: d.index, value: first.value, faults: twice})
	}
}

// repeatsNamespace reports whether o is a Namespace that says nothing new. The
// manifests of several applications often each declare the one that they share.
func (o *object) repeatsNamespace(earlier *object) bool {
	return o.id.kind == "Namespace" && len(o.faults) == 0 && maps.Equal(o.value.GetAnnotations(), earlier.value.GetAnnotations())
}

// assignMistakes gives each mistake to the Services that it affects, or makes it a warning.
func (c *catalog) assignMistakes(set *Set) {
	var mistakes []*object
	for id, some := range c.mistakes {
		if id.kind != secretType.Kind { // Only a Service that names it reports that.
			mistakes = append(mistakes, some...)
		}
	}
	slices.SortStableFunc(mistakes, (*object).compare)
	add := func(messages []string, o *object) []string {
		messages = slices.Compact(append(messages, o.messages()...))
		return messages[:min(len(messages), maxFaults)]
	}
	set.Faults, set.NamespaceFaults = map[model.Name][]string{}, map[string][]string{}
	services := sync.OnceValue(c.servicesByNamespace) // only a mistake in a Pod needs them
	for _, o := range mistakes {
		affected := slices.DeleteFunc(o.affectedServices(services), func(name model.Name) bool { return c.first(identity{"Service", name}) == nil })
		for _, name := range affected {
			set.Faults[name] = add(set.Faults[name], o)
		}
		if name := o.id.name.Name; o.id.kind == "Namespace" {
			set.NamespaceFaults[name] = add(set.NamespaceFaults[name], o)
		}
		if len(affected) == 0 || o.annotationsLost {
			set.Warnings = append(set.Warnings, o.messages()...)
		}
	}
	set.Warnings = slices.Compact(set.Warnings)
}

func (o *object) messages() (messages []string) {
	for _, fault := range o.faults {
		messages = append(messages, fault.Error())
	}
	return messages
}

func (c *catalog) servicesByNamespace() map[string][]*corev1.Service {
	services := map[string][]*corev1.Service{}
	for _, all := range c.definitions {
		if s, ok := all[0].value.(*corev1.Service); ok {
			services[s.Namespace] = append(services[s.Namespace], s)
		}
	}
	return services
}

// affectedServices names the Services that a mistake in o makes invalid. They need not exist.
func (o *object) affectedServices(byNamespace func() map[string][]*corev1.Service) []model.Name {
	switch v := o.value.(type) {
	case *corev1.Service, *endpoints:
		return []model.Name{o.id.name}
	case *discoveryv1.EndpointSlice:
		return []model.Name{{Namespace: v.Namespace, Name: v.Labels[discoveryv1.LabelServiceName]}}
	case *corev1.Pod:
		var names []model.Name
		for _, s := range byNamespace()[o.id.name.Namespace] {
			if len(s.Spec.Selector) > 0 && labels.ValidatedSetSelector(s.Spec.Selector).Matches(labels.Set(v.Labels)) {
				names = append(names, model.Name{Namespace: s.Namespace, Name: s.Name})
			}
		}
		return names
	}
	return nil
}

// losesAny reports whether, since the last commit, an object has gone or a valid one has turned invalid.
func (c *catalog) losesAny() bool {
	for id, was := range c.changed {
		if is := c.first(id); was != nil && (is == nil || len(is.faults) > 0 && len(was.faults) == 0) {
			return true
		}
	}
	return false
}
