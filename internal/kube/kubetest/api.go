package kubetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/kube"
)

// API lists fixed objects, and answers 403 for the kind that a test forbids. It notes
// writes without making them, and has every object that is asked for by name.
type API struct {
	client.WithWatch
	objects []client.Object

	mu        sync.Mutex
	forbidden string // the type of a list
	writes    []string
	watches   map[string]*watch.RaceFreeFakeWatcher // the latest for each type of list
}

// NewAPI returns an API, and a ReadyClient that uses it.
func NewAPI(t *testing.T, objects ...client.Object) (*API, *kube.Client) {
	// One of these limits its rate from a real time, and would sleep for decades on the fake clock.
	utilruntime.ErrorHandlers = nil
	a, c := &API{objects: objects, watches: map[string]*watch.RaceFreeFakeWatcher{}}, ReadyClient(t)
	c.WithWatch = a
	return a, c
}

// Forbid refuses lists of one kind, or of none if it is given nil.
func (a *API) Forbid(list client.ObjectList) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.forbidden = fmt.Sprintf("%T", list)
}

// SendDeletion tells the latest watch of an object's kind that it is gone.
func (a *API) SendDeletion(o client.Object) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.watches[fmt.Sprintf("%TList", o)].Delete(o)
}

// Writes returns the writes so far, each as "create NAME" or "delete NAME".
func (a *API) Writes() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.writes)
}

// List heeds only the kind and the label selector.
func (a *API) List(_ context.Context, list client.ObjectList, options ...client.ListOption) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	kind := fmt.Sprintf("%T", list)
	if kind == a.forbidden {
		return apierrors.NewForbidden(schema.GroupResource{Resource: kind}, "", errors.New("no role"))
	}
	selector, err := labels.Parse(new(client.ListOptions).ApplyOptions(options).AsListOptions().LabelSelector)
	if err != nil {
		return err
	}
	var items []runtime.Object
	for _, o := range a.objects {
		if fmt.Sprintf("%TList", o) == kind && selector.Matches(labels.Set(o.GetLabels())) {
			items = append(items, o)
		}
	}
	return meta.SetList(list, items)
}

// Watch sends only what SendDeletion gives it.
func (a *API) Watch(_ context.Context, list client.ObjectList, _ ...client.ListOption) (watch.Interface, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	events := watch.NewRaceFreeFake()
	a.watches[fmt.Sprintf("%T", list)] = events
	return events, nil
}

// Get succeeds, and leaves the object as it is.
func (*API) Get(context.Context, client.ObjectKey, client.Object, ...client.GetOption) error {
	return nil
}

// Create is only noted.
func (a *API) Create(_ context.Context, o client.Object, _ ...client.CreateOption) error {
	a.note("create " + o.GetName())
	return nil
}

// Delete is only noted.
func (a *API) Delete(_ context.Context, o client.Object, _ ...client.DeleteOption) error {
	a.note("delete " + o.GetName())
	return nil
}

func (a *API) note(write string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.writes = append(a.writes, write)
}
