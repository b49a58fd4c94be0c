package reconcile

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/kube"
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

func (c Cluster) follow(ctx context.Context, in *inbox, synced func()) error {
	w := c.watches(in)
	if source, ok := w.awaitSource(ctx, c.ServicesOnly); ok {
		c.run(ctx, w, in, source, synced)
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
	// A command that runs once does not report missing optional permissions.
	w.log = w.log.WithOptions(zap.IncreaseLevel(zap.WarnLevel))
	ctx, w.giveUp = context.WithCancelCause(ctx)
	defer w.giveUp(nil)
	var complete bool
	c.run(ctx, w, in, source, func() { complete = ctx.Err() == nil; cancel() })
	if !complete {
		return context.Cause(ctx)
	}
	return nil
}

func (c Cluster) watches(in *inbox) *watches {
	return &watches{client: c.Client, config: in.config, log: in.log, namespaces: c.Namespaces, feeds: map[string]*feed{}}
}

// run watches until ctx ends. It calls synced once Envoy can be given a plan that
// takes nothing away from it by mistake.
func (c Cluster) run(ctx context.Context, w *watches, in *inbox, source plan.Source, synced func()) {
	defer w.running.Wait()
	allFeatures := !c.ReadOnly && !c.ServicesOnly
	secrets := &tlsSecrets{inbox: in, client: w.client, log: w.log}
	needed := newDependencies(ctx, in, &w.running, func(d plan.Dependency) reader {
		switch {
		case d.Secret.Name != "":
			return func(ctx context.Context, ready func()) { secrets.follow(ctx, d.Secret, ready) }
		case d == plan.RemoteClusters && allFeatures:
			return func(ctx context.Context, ready func()) { c.followRemotes(ctx, w, in, ready) }
		}
		return nil
	})
	w.send = needed.put

	required := append(w.startServices(ctx, source), w.startNamespaces(ctx)...)
	if name := w.config.NodeName; name != "" {
		// A failover does not depend on the Node, but listeners do: a first plan
		// without it would close those on the node's addresses.
		required = append(required, w.start(ctx, query{List: &corev1.NodeList{}, Fields: "metadata.name=" + name, Optional: true},
			"Services with a node selector are not served"))
	}
	awaitZone := w.startZone(ctx)
	var frontsListed []<-chan struct{}
	for _, front := range w.config.Fronts {
		if len(c.Namespaces) > 0 && !slices.Contains(c.Namespaces, front.Namespace) {
			one := query{List: &corev1.ServiceList{}, Namespace: front.Namespace, Fields: "metadata.name=" + front.Name, Optional: true}
			frontsListed = append(frontsListed, w.start(ctx, one, "the front Service is not updated"))
		}
	}
	awaitElections, awaitAssignments := func() {}, func() {}
	if allFeatures {
		awaitElections = w.startLeases(ctx, electionLeases, c.Home, needed)
	}
	if allFeatures && w.config.AssignsPorts() {
		awaitAssignments = w.startLeases(ctx, assignmentLeases, c.Home, needed)
	}
	if !awaitAll(ctx, required...) {
		return
	}

	// What else to wait for depends on the Services, which are known by now.
	if needed.anyNeeds(plan.ElectionLeases) {
		// Without its Lease a Service has no active pod, and its connections would be closed.
		awaitElections()
	}
	awaitAssignments()
	awaitZone()
	for _, listed := range frontsListed {
		w.awaitOptional(ctx, listed, "the front Service")
	}
	if needed.awaitHeld() {
		synced()
	}
}
