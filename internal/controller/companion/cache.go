package companion

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/model"
)

var errNotListed = errors.New("not listed yet")

const ownerIndex = "owner"

// ownedCache holds the objects of one kind that we made, by the Service that owns them.
type ownedCache[T client.Object] struct {
	run     func(context.Context)
	objects cache.Indexer
	// unknown says why the objects are not known, if they are not.
	unknown atomic.Pointer[error]
}

func newOwnedCache[T client.Object](r *reconciler, list client.ObjectList, namespace string) *ownedCache[T] {
	c := &ownedCache[T]{objects: cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{
		ownerIndex: func(object any) ([]string, error) { return []string{ownerOf(object.(T)).String()}, nil },
	})}
	c.unknown.Store(&errNotListed)
	queueOwner := func(object T) {
		if owner := ownerOf(object); owner.Name != "" {
			r.Queue.Add(owner)
		}
	}
	// The Indexer fails only for an object that has no metadata.
	put := func(object T) { _ = c.objects.Add(object); queueOwner(object) }
	drop := func(object T) { _ = c.objects.Delete(object); queueOwner(object) }
	watch := kube.Watch[T, T]{
		List: list, Namespace: namespace, Labels: model.CompanionLabel + "=" + r.Installation, Optional: true,
		Parse: func(object T) T {
			object.SetManagedFields(nil)
			return object.DeepCopyObject().(T)
		},
		Replace: func(all []T) {
			c.unknown.Store(&errNotListed)
			for _, old := range c.objects.List() {
				drop(old.(T))
			}
			for _, object := range all {
				put(object)
			}
			c.unknown.Store(new(error))
		},
		Put: put, Delete: drop,
		Forbidden: func(err error) { c.unknown.Store(&err) },
	}
	c.run = func(ctx context.Context) { watch.Run(ctx, r.Client, r.Log) }
	return c
}

// ownerOf returns a Name without a name for an object that no Service controls.
func ownerOf(object client.Object) model.Name {
	name := model.Name{Namespace: object.GetNamespace()}
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil && owner.APIVersion == "v1" && owner.Kind == "Service" {
		name.Name = owner.Name
	}
	return name
}

// ownedBy returns a Service's objects, sorted by name. They are read-only.
func (c *ownedCache[T]) ownedBy(owner model.Name) ([]T, error) {
	before := *c.unknown.Load()
	found, err := c.objects.ByIndex(ownerIndex, owner.String())
	objects := make([]T, len(found))
	for i, object := range found {
		objects[i] = object.(T)
	}
	slices.SortFunc(objects, func(a, b T) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return objects, cmp.Or(before, *c.unknown.Load(), err)
}
