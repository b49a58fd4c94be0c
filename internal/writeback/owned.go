package writeback

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/model"
)

var errUnlisted = errors.New("not listed yet")

// owned holds the objects of one kind that we made for sources.
type owned[T client.Object] struct {
	changed func(source model.Name)

	mu       sync.Mutex
	bySource map[model.Name]map[string]T
	sources  map[client.ObjectKey]model.Name
	// listed has, by the namespace of each watch, why its objects are not known.
	listed map[string]error
}

func newOwned[T client.Object](changed func(model.Name)) *owned[T] {
	return &owned[T]{changed: changed, bySource: map[model.Name]map[string]T{}, sources: map[client.ObjectKey]model.Name{}, listed: map[string]error{}}
}

// of returns a source's objects, sorted by name. They are read-only.
func (o *owned[T]) of(source model.Name) ([]T, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	var objects []T
	for _, name := range slices.Sorted(maps.Keys(o.bySource[source])) {
		objects = append(objects, o.bySource[source][name])
	}
	return objects, errors.Join(o.listed[metav1.NamespaceAll], o.listed[source.Namespace])
}

func (o *owned[T]) watch(s *shared, list client.ObjectList, namespace string) func(context.Context) {
	o.listed[namespace] = errUnlisted
	locked := func(change func()) {
		o.mu.Lock()
		defer o.mu.Unlock()
		change()
	}
	watch := kube.Watch[T, T]{
		List: list, Namespace: namespace, Labels: model.CompanionLabel + "=" + s.Name,
		Parse: func(object T) T {
			object.SetManagedFields(nil)
			return object.DeepCopyObject().(T)
		},
		Replace: func(objects []T) {
			locked(func() {
				for key := range o.sources {
					if namespace == metav1.NamespaceAll || namespace == key.Namespace {
						o.drop(key)
					}
				}
				for _, object := range objects {
					o.put(object)
				}
				o.listed[namespace] = nil
			})
		},
		Put:       func(object T) { locked(func() { o.put(object) }) },
		Delete:    func(object T) { locked(func() { o.drop(client.ObjectKeyFromObject(object)) }) },
		Forbidden: func(err error) { locked(func() { o.listed[namespace] = err }) },
	}
	return func(ctx context.Context) { watch.Run(ctx, s.Client, s.Log) }
}

func (o *owned[T]) put(object T) {
	key := client.ObjectKeyFromObject(object)
	o.drop(key)
	owner := metav1.GetControllerOf(object)
	if owner == nil || owner.APIVersion != "v1" || owner.Kind != "Service" {
		return
	}
	source := model.Name{Namespace: key.Namespace, Name: owner.Name}
	if o.bySource[source] == nil {
		o.bySource[source] = map[string]T{}
	}
	o.bySource[source][key.Name], o.sources[key] = object, source
	o.changed(source)
}

func (o *owned[T]) drop(key client.ObjectKey) {
	source, known := o.sources[key]
	if !known {
		return
	}
	delete(o.sources, key)
	if delete(o.bySource[source], key.Name); len(o.bySource[source]) == 0 {
		delete(o.bySource, source)
	}
	o.changed(source)
}
