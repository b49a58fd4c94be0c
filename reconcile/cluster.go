package reconcile

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// Cluster is the Source of a Kubernetes cluster, and of the remote clusters
// that its Secrets name.
type Cluster struct {
	Client *kube.Client
	// Namespaces are those to watch. Empty means all.
	Namespaces []string
	// Home is Portico's own namespace, which has its Leases and Secrets.
	Home string
	// RemoteTTL is how long the endpoints of an unreachable cluster are kept.
	RemoteTTL time.Duration
	// ReadOnly asks for nothing but Services and their endpoints, and
	// ServicesOnly for Services alone.
	ReadOnly, ServicesOnly bool
}

//nolint:unparam // Other Sources can fail.
func (c Cluster) follow(ctx context.Context, in *inbox, synced func()) error {
	w := c.watches(in)
	if source, ok := w.awaitSource(ctx, c.ServicesOnly); ok {
		c.run(ctx, w, source, synced)
	}
	return nil
}

// loadTimeout is for a command that somebody is waiting for.
const loadTimeout = 2 * time.Minute

func (c Cluster) load(ctx context.Context, in *inbox) error {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	w := c.watches(in)
	source, err := w.findSource(ctx, c.ServicesOnly)
	if err != nil {
		return err
	}
	// Nobody needs to hear of an optional permission from one look at the cluster.
	w.log = w.log.WithOptions(zap.IncreaseLevel(zap.WarnLevel))
	var complete bool
	c.run(ctx, w, source, func() { complete = ctx.Err() == nil; cancel() })
	if !complete {
		return context.Cause(ctx)
	}
	return nil
}

func (c Cluster) watches(in *inbox) *watches {
	return &watches{client: c.Client, inbox: in, log: in.log, namespaces: c.Namespaces, feeds: map[string]*feed{}}
}

// run watches until ctx ends.
func (c Cluster) run(ctx context.Context, w *watches, source plan.Source, synced func()) {
	config := w.inbox.config
	w.startServices(ctx, source, func(err error) {
		w.log.Error("a permission that the main job needs is missing", zap.Error(err))
	})
	if front := config.Front; front != (model.Name{}) && len(c.Namespaces) > 0 && !slices.Contains(c.Namespaces, front.Namespace) {
		w.start(ctx, query{list: &corev1.ServiceList{}, namespace: front.Namespace, fields: "metadata.name=" + front.Name,
			feature: "the front Service is not kept in step"})
	}
	if config.NodeName != "" {
		w.start(ctx, query{list: &corev1.NodeList{}, fields: "metadata.name=" + config.NodeName,
			feature: "Services with a node selector are not served"})
	}
	if !c.ReadOnly && !c.ServicesOnly {
		w.start(ctx, query{list: &coordinationv1.LeaseList{}, namespace: c.Home, labels: model.ElectionLabel + "=" + config.Installation(),
			feature: "Services that elect an active pod are not served"})
		w.spawn(func(listed func()) { c.followRemotes(ctx, w, listed) })
	}
	var waiting sync.WaitGroup
	waiting.Go(func() {
		if w.listed.Wait(); ctx.Err() == nil {
			synced()
		}
	})
	w.running.Wait()
	waiting.Wait()
}
