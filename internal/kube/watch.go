package kube

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// pageSize bounds how many whole objects are in memory during a list.
	pageSize = 250
	// listTimeout is how long one page may take.
	listTimeout = time.Minute
)

// retry keeps a watch within a few seconds of a returning API. The default of
// client-go grows to a minute.
var retry = wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 8, Cap: 2 * time.Second}

// Watch follows the objects of one kind, and hands each on as the small value
// that Parse makes of it. The callbacks run one at a time, and none after Run has returned.
type Watch[T client.Object, V any] struct {
	// List is an empty list of the kind, such as &corev1.ServiceList{}.
	List client.ObjectList
	// Namespace, Labels and Fields narrow the watch. Empty selects all.
	Namespace, Labels, Fields string
	// Optional keeps the watch's failures out of the Client's Staleness.
	Optional bool

	Parse func(T) V
	// Replace gets everything that exists: first, and again after each outage.
	Replace func([]V)
	Put     func(V)
	Delete  func(V)
	// Forbidden, if set, is called with the 403 from RBAC, which names the verb
	// and the resource. The watch goes on trying, and does not call it again
	// until it has worked.
	Forbidden func(error)
}

// Run watches until ctx ends, through any outage. The log gets one line when
// the Client loses the API and one when it has it back. An Optional watch logs
// its own failure and recovery.
func (w Watch[T, V]) Run(ctx context.Context, c *Client, log *zap.Logger) {
	state := &watchState{client: c, log: log, optional: w.Optional, onForbidden: w.Forbidden}
	if w.Optional {
		state.log = log.With(zap.String("watch", fmt.Sprintf("%T", w.List)))
	}
	defer c.health.record(state, working)
	// The reflector lists in a goroutine of its own, and does not wait for it when ctx ends.
	var listing sync.Mutex
	defer func() { listing.Lock(); defer listing.Unlock() }()

	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			listing.Lock()
			defer listing.Unlock()
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
			// The values go straight to Replace, so the reflector is told no
			// more than where to watch from.
			var version string
			err := c.markDenial(ctx, func() (err error) { version, err = w.list(ctx, c); return })
			if state.listed = err == nil; err != nil {
				state.observe(ctx, err)
			}
			return &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: version}}, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return state.open(ctx, func() (watch.Interface, error) { return c.Watch(ctx, w.emptyList(), w.options(options)) })
		},
	}
	backoff, quiet := retry, logr.Discard()
	cache.NewReflectorWithOptions(
		cache.ToListWatcherWithWatchListSemantics(source, pagedLists{}), nil, store[T, V]{w},
		cache.ReflectorOptions{Backoff: &backoff, Logger: &quiet},
	).RunWithContext(logr.NewContext(ctx, quiet))
}

// list reads the latest state, never a lagging cache's, so that a restart
// cannot take Envoy back in time.
func (w Watch[T, V]) list(ctx context.Context, c *Client) (version string, err error) {
	var values []V
	for next := ""; ; {
		page, options := w.emptyList(), w.options(metav1.ListOptions{})
		options.Limit, options.Continue = pageSize, next
		pageCtx, cancel := context.WithTimeout(ctx, listTimeout)
		err := c.List(pageCtx, page, options)
		cancel()
		if err != nil {
			return "", err
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			return w.parse(item, func(v V) { values = append(values, v) })
		})
		if err != nil {
			return "", err
		}
		if next = page.GetContinue(); next == "" {
			w.Replace(values)
			return page.GetResourceVersion(), nil
		}
	}
}

func (w Watch[T, V]) emptyList() client.ObjectList {
	return w.List.DeepCopyObject().(client.ObjectList)
}

func (w Watch[T, V]) options(raw metav1.ListOptions) *client.ListOptions {
	raw.LabelSelector, raw.FieldSelector = w.Labels, w.Fields
	return &client.ListOptions{Namespace: w.Namespace, Raw: &raw}
}

func (w Watch[T, V]) parse(item any, then func(V)) error {
	object, ok := item.(T)
	if !ok {
		return fmt.Errorf("watching %T: got a %T", w.List, item)
	}
	then(w.Parse(object))
	return nil
}

// store passes a reflector's events on and keeps nothing.
type store[T client.Object, V any] struct{ w Watch[T, V] }

func (s store[T, V]) Add(item any) error          { return s.w.parse(item, s.w.Put) }
func (s store[T, V]) Update(item any) error       { return s.w.parse(item, s.w.Put) }
func (s store[T, V]) Delete(item any) error       { return s.w.parse(item, s.w.Delete) }
func (s store[T, V]) Replace([]any, string) error { return nil }
func (s store[T, V]) Resync() error               { return nil }

// pagedLists turns off the reflector's streaming list, which holds every whole
// object until the last has come.
type pagedLists struct{}

func (pagedLists) IsWatchListSemanticsUnSupported() bool { return true }
