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
	"github.com/portico-proxy/portico/internal/poll"
)

// watches feeds the inbox from one cluster, local or remote.
type watches struct {
	cluster    string // empty for the local one
	client     *kube.Client
	config     *plan.Config
	send       func(...item)
	log        *zap.Logger
	namespaces []string
	// feeds may outlive the watches, so that new credentials lose nothing.
	feeds map[string]*feed
	// watched has the keys of those that these watches fill.
	watched []string

	// giveUp, if set, gets the error of a missing permission that is required.
	giveUp context.CancelCauseFunc

	running sync.WaitGroup
}

// query says what one watch is for. start fills in its callbacks.
type query = kube.Watch[client.Object, item]

// permissionRequired stands for the consequence of a watch that nothing works without.
const permissionRequired = ""

// start runs a watch, and returns a channel that is closed after its first list.
// If the permission is missing, it logs the consequence and counts as listed, so that
// the rest goes on working. With permissionRequired it keeps waiting instead, and
// a query that has a Forbidden callback deals with the 403 itself.
func (w *watches) start(ctx context.Context, q query, consequence string) <-chan struct{} {
	key := fmt.Sprintf("%T %s %s %s", q.List, q.Namespace, q.Labels, q.Fields)
	if w.feeds[key] == nil {
		w.feeds[key] = newFeed(w.send)
	}
	feed := w.feeds[key]
	w.watched = append(w.watched, key)
	listed := make(chan struct{})
	markListed := closeOnce(listed)
	q.Parse = func(o client.Object) item { return itemOf(w.config.Parse(w.cluster, o)) }
	q.Replace = func(items []item) { feed.replace(items); markListed() }
	q.Put, q.Delete = feed.put, feed.remove
	onForbidden := q.Forbidden
	q.Forbidden = func(err error) {
		switch {
		case onForbidden != nil:
			onForbidden(err)
		case consequence != permissionRequired:
			w.log.Info("without a permission, "+consequence, zap.Error(err))
			markListed()
		case w.giveUp != nil:
			w.giveUp(err)
		case w.cluster != "":
			w.log.Error("a permission is missing in a remote cluster", zap.Error(err))
		default:
			w.log.Error("a permission that the main job needs is missing", zap.Error(err))
		}
	}
	w.running.Go(func() { q.Run(ctx, w.client, w.log) })
	return listed
}

func closeOnce(c chan struct{}) func() { return sync.OnceFunc(func() { close(c) }) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// awaitAll reports whether the channels were all closed before ctx ended.
func awaitAll(ctx context.Context, channels ...<-chan struct{}) bool {
	for _, c := range channels {
		select {
		case <-c:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// awaitOptional reports whether an optional watch's first list came within
// answerTimeout, which is enough to retry after a transient error. The time starts
// again while the API is out of reach altogether.
func (w *watches) awaitOptional(ctx context.Context, listed <-chan struct{}, what string) bool {
	for deadline := time.Now().Add(answerTimeout); time.Now().Before(deadline); {
		select {
		case <-listed:
			return true
		case <-ctx.Done():
			return false
		case <-time.After(freshnessInterval):
		}
		if w.client.Staleness() > 0 {
			deadline = time.Now().Add(answerTimeout)
		}
	}
	w.log.Warn("cannot list " + what + " yet; going on without")
	return false
}

// dropUnwatched removes what earlier watches read and these do not, as when
// new credentials lead to another source of endpoints.
func (w *watches) dropUnwatched() {
	for key, feed := range w.feeds {
		if !slices.Contains(w.watched, key) {
			feed.replace(nil)
			delete(w.feeds, key)
		}
	}
}

func (w *watches) scopes() []string {
	if len(w.namespaces) == 0 {
		return []string{""}
	}
	return w.namespaces
}

// startServices watches Services, and their endpoints unless source is empty.
func (w *watches) startServices(ctx context.Context, source plan.Source) (listed []<-chan struct{}) {
	for _, namespace := range w.scopes() {
		listed = append(listed, w.start(ctx, query{List: &corev1.ServiceList{}, Namespace: namespace}, permissionRequired))
		if source != "" {
			listed = append(listed, w.start(ctx, query{List: listFor(source), Namespace: namespace}, permissionRequired))
		}
	}
	return listed
}

// startNamespaces watches the Namespaces, if they hold policy. Under -namespace it asks for
// each by name, so that a role with resourceNames is enough.
func (w *watches) startNamespaces(ctx context.Context) (listed []<-chan struct{}) {
	if !w.config.NamespacePolicy {
		return nil
	}
	for _, name := range w.scopes() {
		q := query{List: &corev1.NamespaceList{}}
		if name != "" {
			q.Fields = "metadata.name=" + name
		}
		listed = append(listed, w.start(ctx, q, permissionRequired))
	}
	return listed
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
	var denials []error
	for _, source := range []plan.Source{plan.FromSlices, plan.FromEndpoints, plan.FromPods} {
		if !w.config.Uses(source) {
			continue
		}
		err := w.tryList(ctx, listFor(source))
		if !errors.Is(err, kube.ErrForbidden) {
			return source, err
		}
		denials = append(denials, err)
	}
	return "", errors.Join(denials...)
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
	logged := map[bool]bool{} // by whether it was a 403 from RBAC, which may follow an outage
	for {
		source, err := w.findSource(ctx, servicesOnly)
		if err == nil {
			w.log.Debug("watching", zap.String("backends-from", string(source)))
			return source, true
		}
		if forbidden := errors.Is(err, kube.ErrForbidden); !logged[forbidden] && ctx.Err() == nil {
			logged[forbidden] = true
			w.log.Error("cannot read the cluster; trying until it works", zap.Error(err))
		}
		if !poll.Sleep(ctx, time.Second) {
			return "", false
		}
	}
}
