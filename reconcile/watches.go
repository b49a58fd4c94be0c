package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/plan"
)

// watches feeds the inbox from one cluster, local or remote.
type watches struct {
	cluster    string // empty for the local one
	client     *kube.Client
	inbox      *inbox
	log        *zap.Logger
	namespaces []string
	// feeds may outlive the watches, so that new credentials lose nothing.
	feeds map[string]*feed
	// watched has the keys of those that these watches fill.
	watched []string

	running sync.WaitGroup
	// listed waits until each watch's first list is in the inbox, or it has ended.
	listed sync.WaitGroup
}

// query says what one watch is for.
type query struct {
	list                      client.ObjectList
	namespace, labels, fields string
	// feature says what is lost without the permission. The watch then counts as
	// listed, and the rest goes on working.
	feature string
	// forbidden is called instead for a watch that cannot be done without.
	forbidden func(error)
}

func (w *watches) spawn(run func(listed func())) {
	w.listed.Add(1)
	listed := sync.OnceFunc(w.listed.Done)
	w.running.Go(func() {
		defer listed()
		run(listed)
	})
}

func (w *watches) start(ctx context.Context, q query) {
	key := fmt.Sprintf("%T %s", q.list, q.namespace)
	if w.feeds[key] == nil {
		w.feeds[key] = w.inbox.newFeed()
	}
	feed := w.feeds[key]
	w.watched = append(w.watched, key)
	w.spawn(func(listed func()) {
		if q.forbidden == nil {
			q.forbidden = w.goWithout(q.feature, listed)
		}
		kube.Watch[client.Object, item]{
			List: q.list, Namespace: q.namespace, Labels: q.labels, Fields: q.fields,
			Parse:     func(o client.Object) item { return itemOf(w.inbox.config.Parse(w.cluster, o)) },
			Replace:   func(items []item) { feed.replace(items); listed() },
			Put:       feed.put,
			Delete:    feed.remove,
			Forbidden: q.forbidden,
		}.Run(ctx, w.client, w.log)
	})
}

// dropUnwatched takes back what earlier watches read and these do not, as when
// new credentials lead to another source of endpoints.
func (w *watches) dropUnwatched() {
	for key, feed := range w.feeds {
		if !slices.Contains(w.watched, key) {
			feed.replace(nil)
			delete(w.feeds, key)
		}
	}
}

func (w *watches) goWithout(feature string, listed func()) func(error) {
	return func(err error) {
		w.log.Info("without a permission, "+feature, zap.Error(err))
		listed()
	}
}

func (w *watches) scopes() []string {
	if len(w.namespaces) == 0 {
		return []string{""}
	}
	return w.namespaces
}

// startServices watches Services, and their endpoints unless source is empty.
func (w *watches) startServices(ctx context.Context, source plan.Source, forbidden func(error)) {
	for _, namespace := range w.scopes() {
		w.start(ctx, query{list: &corev1.ServiceList{}, namespace: namespace, forbidden: forbidden})
		if source != "" {
			w.start(ctx, query{list: listFor(source), namespace: namespace, forbidden: forbidden})
		}
	}
}

func listFor(source plan.Source) client.ObjectList {
	switch source {
	case plan.FromEndpoints:
		return &corev1.EndpointsList{}
	case plan.FromPods:
		return &corev1.PodList{}
	}
	return &discoveryv1.EndpointSliceList{}
}

// findSource makes sure that Services may be listed, and returns the first
// source of endpoints that the flags allow and that may be listed too.
func (w *watches) findSource(ctx context.Context, servicesOnly bool) (plan.Source, error) {
	if err := w.tryList(ctx, &corev1.ServiceList{}); err != nil || servicesOnly {
		return "", err
	}
	var refusals []error
	for _, source := range []plan.Source{plan.FromSlices, plan.FromEndpoints, plan.FromPods} {
		if !w.inbox.config.Uses(source) {
			continue
		}
		err := w.tryList(ctx, listFor(source))
		if !errors.Is(err, kube.ErrForbidden) {
			return source, err
		}
		refusals = append(refusals, err)
	}
	return "", errors.Join(refusals...)
}

func (w *watches) tryList(ctx context.Context, list client.ObjectList) error {
	for _, namespace := range w.scopes() {
		if err := w.client.TryList(ctx, list, namespace); err != nil {
			return err
		}
	}
	return nil
}

// awaitSource is findSource until it succeeds or ctx ends.
func (w *watches) awaitSource(ctx context.Context, servicesOnly bool) (plan.Source, bool) {
	said := map[bool]bool{} // by whether it was a refusal, which may follow an outage
	for {
		source, err := w.findSource(ctx, servicesOnly)
		if err == nil {
			w.log.Debug("watching", zap.String("backends-from", string(source)))
			return source, true
		}
		if forbidden := errors.Is(err, kube.ErrForbidden); !said[forbidden] && ctx.Err() == nil {
			said[forbidden] = true
			w.log.Error("cannot read the cluster; trying until it works", zap.Error(err))
		}
		select {
		case <-ctx.Done():
			return "", false
		case <-time.After(time.Second):
		}
	}
}
