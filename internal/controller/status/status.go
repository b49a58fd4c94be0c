// Package status is the controller that writes conditions, addresses and Events
// to Services. What they should be, and when to write them, is for
// internal/status to decide. Only the leader runs it.
package status

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/portico-proxy/portico/internal/controller"
	"github.com/portico-proxy/portico/internal/controller/event"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/internal/status"
	"github.com/portico-proxy/portico/internal/store"
)

// Subject is what the log says cannot be written without this controller.
const Subject = "the status of Services"

// The burst is as many Services as Kubernetes supports in a cluster, so a backlog goes as
// fast as the API takes it. A worker that gets a 429 waits for as long as the API asks.
// The rate bounds what goes on and on, such as a fight with another writer.
var options = controller.Options{Subject: Subject, Workers: 8, Rate: 50, Burst: 10_000, MaxBackoff: 10 * time.Second}

// WatchReplicas calls update with every replica's report, until ctx ends.
type WatchReplicas func(ctx context.Context, update func(map[string]status.Replica))

type reconciler struct {
	*controller.Env
	*controller.Controller[model.Name]
	events  *event.Recorder
	network status.Network
	// failures keeps the burst from being spent on an API that fails every write.
	failures *rate.Limiter

	// Each of these is nil until it has been listed. Its map is never changed.
	replicas atomic.Pointer[replicaView]
	nodes    atomic.Pointer[map[string]*plan.Node]

	// waiting has the Services that an ACK or a new port on the front Service may help.
	waiting      controller.Memory[bool]
	delayedSince controller.Memory[time.Time]
	announced    controller.Memory[announced]
}

type replicaView struct {
	byName       map[string]status.Replica
	noEnvoySince time.Time
}

// Run keeps the status of Services until ctx ends.
func Run(ctx context.Context, env *controller.Env, network status.Network, watchReplicas WatchReplicas) {
	r := &reconciler{Env: env, events: event.NewRecorder(env), network: network, failures: rate.NewLimiter(options.Rate, 100)}
	r.Controller = controller.New(env, options, r)
	env.Store.Follow(ctx, r.outcomeChanged)
	r.Run(ctx,
		func(ctx context.Context) { r.events.Run(ctx) },
		func(ctx context.Context) { watchReplicas(ctx, r.replicasChanged) },
		r.watchNodes)
}

func (r *reconciler) Reconcile(ctx context.Context, name model.Name) (reconcile.Result, error) {
	entry, ok := r.Store.Get(name)
	if !ok {
		r.forget(name)
		return reconcile.Result{}, nil
	}
	if r.replicas.Load() == nil || r.network.OnNodes && r.nodes.Load() == nil {
		return reconcile.Result{}, nil // All Services are queued again once these are listed.
	}
	r.warnWithoutCondition(entry.Outcome)
	if result := r.decide(entry, entry.Recorded); !result.Write {
		return reconcile.Result{RequeueAfter: result.RecheckAfter}, nil
	}
	if err := r.Limiter.Wait(ctx); err != nil {
		return reconcile.Result{}, err
	}
	if err := r.write(ctx, name); err != nil {
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			_ = r.failures.Wait(ctx) // It fails only if ctx ends first.
		}
		return reconcile.Result{}, client.IgnoreNotFound(fmt.Errorf("%s: %w", name, err))
	}
	// If somebody undoes the write at once, the store may never change.
	return reconcile.Result{RequeueAfter: model.SettleTime}, nil
}

// write decides again on the Service as the API has it, because the store may
// not have seen our last write yet. A first write can do without reading that.
func (r *reconciler) write(ctx context.Context, name model.Name) error {
	if entry, ok := r.Store.Get(name); ok && entry.BlankVersion != "" && r.announced.Get(name).uid != entry.UID {
		blank := metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name, ResourceVersion: entry.BlankVersion}
		if err := r.patch(ctx, entry, corev1.Service{ObjectMeta: blank}); !apierrors.IsConflict(err) {
			return err
		}
	}
	var service corev1.Service
	if err := r.Client.Get(ctx, controller.ObjectKey(name), &service); err != nil {
		return err
	}
	entry, ok := r.Store.Get(name)
	if !ok || entry.UID != string(service.UID) || entry.Balancer != nil && service.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return nil // The store is about to change.
	}
	return r.patch(ctx, entry, service)
}

// patch writes what differs from this version of a Service, unless the API has another.
func (r *reconciler) patch(ctx context.Context, entry store.Entry, service corev1.Service) error {
	name := entry.Service
	current := plan.ReadStatus(r.Installation, &service)
	result := r.decide(entry, current)
	if !result.Write {
		return nil
	}
	service.Spec = corev1.ServiceSpec{} // It is not patched, and may be long to compare.
	patch := client.MergeFromWithOptions(service.DeepCopy(), client.MergeFromWithOptimisticLock{})
	setStatus(&service.Status, r.Installation, current, result.Status)
	if err := r.Client.Status().Patch(ctx, &service, patch); err != nil {
		return err
	}
	r.delayedSince.Delete(name)
	for _, e := range eventsFor(entry.Outcome, current.Conditions, r.announced.Get(name), result) {
		r.events.Record(entry.Outcome, e)
	}
	r.announced.Set(name, announcedOf(entry.Outcome, result))
	return nil
}

func (r *reconciler) decide(entry store.Entry, current model.Status) status.Result {
	name := entry.Service
	// Set first, so that an ACK which comes while we decide queues the Service again.
	r.waiting.Set(name, true)
	in := status.Input{Entry: entry, Current: current, Network: r.network.WithFronts(r.Store), Now: time.Now(), DelayedSince: r.delayedSince.Get(name)}
	if nodes := r.nodes.Load(); nodes != nil {
		in.Network.Nodes = *nodes
	}
	view := r.replicas.Load()
	in.Replicas, in.NoEnvoySince = slices.Collect(maps.Values(view.byName)), view.noEnvoySince
	result := status.Decide(in)

	if !result.WaitsForUpdate {
		r.waiting.Delete(name)
	}
	if !result.Write {
		r.delayedSince.Set(name, result.DelayedSince)
	}
	if result.Equal(current) {
		r.announced.Set(name, announcedOf(entry.Outcome, result))
	}
	return result
}

func (r *reconciler) forget(name model.Name) {
	r.events.SetWarnings(name, "")
	r.waiting.Delete(name)
	r.delayedSince.Delete(name)
	r.announced.Delete(name)
}
