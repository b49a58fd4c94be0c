// Package status is the controller that writes conditions, addresses and Events
// to Services. What they should be, and when to write them, is for
// internal/status to decide. Only the leader runs it.
package status

import (
	"context"
	"fmt"
	"hash/maphash"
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
var options = controller.Options{Subject: Subject, Workers: 8, Rate: 50, Burst: 10_000, MaxBackoff: 10 * time.Second}

// WatchReplicas calls update with every replica's report, at least once a second, until ctx ends.
type WatchReplicas func(ctx context.Context, update func(map[string]status.Replica))

type reconciler struct {
	*controller.Controller[model.Name]
	events  *event.Recorder
	network status.Network
	// futile keeps the burst from being spent on writes that fail, or that another writer undoes.
	futile *rate.Limiter

	// Each of these is nil until it has been listed, and is replaced but never changed.
	replicas atomic.Pointer[replicaView]
	nodes    atomic.Pointer[map[string]*plan.Node]

	// These have the Services whose last Result was not Steady, and had WaitsForUpdate.
	unsteady, waiting controller.Memory[model.Name, bool]
	// histories has no entry for a Service that was found as it should be, with nothing to announce.
	histories controller.Memory[model.Name, history]
}

// history is what one reconcile of a Service leaves for the next.
type history struct {
	uid string
	announced
	delayedSince time.Time
	// written is a hash of the status that this leader wrote last, or zero.
	written uint64
}

func (h *history) isEmpty() bool {
	return h.written == 0 && h.delayedSince.IsZero() && len(h.problems) == 0 && h.activePod == ""
}

var seed = maphash.MakeSeed()

// Run keeps the status of Services until ctx ends.
func Run(ctx context.Context, env *controller.Env, network status.Network, watchReplicas WatchReplicas) {
	r := &reconciler{events: event.NewRecorder(env), network: network, futile: rate.NewLimiter(options.Rate, 100)}
	r.Controller = controller.New(env, options, r)
	env.Store.Follow(ctx, r.outcomeChanged)
	r.Run(ctx,
		r.events.Run,
		func(ctx context.Context) { watchReplicas(ctx, r.replicasChanged) },
		r.watchNodes)
}

func (r *reconciler) Reconcile(ctx context.Context, name model.Name) (reconcile.Result, error) {
	r.unsteady.Set(name, true) // so that an Outcome which comes after the next line queues the Service again
	entry, ok := r.Store.Get(name)
	if !ok {
		r.events.SetWarnings(name, "")
		r.unsteady.Delete(name)
		r.waiting.Delete(name)
		r.histories.Delete(name)
		return reconcile.Result{}, nil
	}
	h := r.histories.Get(name)
	if h.uid != entry.UID {
		h = history{uid: entry.UID}
	}
	defer func() { r.histories.SetIf(!h.isEmpty(), name, h) }()

	r.warnWithoutCondition(entry.Outcome)
	if result := r.decide(entry, entry.Recorded, &h); !result.Write {
		return reconcile.Result{RequeueAfter: result.RecheckAfter}, nil
	}
	if err := r.Limiter.Wait(ctx); err != nil {
		return reconcile.Result{}, err
	}
	if err := r.write(ctx, name, &h); err != nil {
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			_ = r.futile.Wait(ctx) // It fails only if ctx ends first.
		}
		return reconcile.Result{}, client.IgnoreNotFound(fmt.Errorf("%s: %w", name, err))
	}
	// If somebody undoes the write at once, the store may never change.
	return reconcile.Result{RequeueAfter: model.SettleTime}, nil
}

// write decides again on the Service as the API has it, because the store may
// not have seen our last write yet. A first write can do without reading that.
func (r *reconciler) write(ctx context.Context, name model.Name, h *history) error {
	if entry, ok := r.Store.Get(name); ok && entry.UID == h.uid && entry.BlankVersion != "" && h.written == 0 {
		blank := metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name, ResourceVersion: entry.BlankVersion}
		if err := r.patch(ctx, entry, corev1.Service{ObjectMeta: blank}, h); !apierrors.IsConflict(err) {
			return err
		}
	}
	var service corev1.Service
	if err := r.Client.Get(ctx, client.ObjectKey(name), &service); err != nil {
		return err
	}
	entry, ok := r.Store.Get(name)
	sameService := ok && entry.UID == h.uid && entry.UID == string(service.UID)
	if !sameService || entry.Balancer != nil && service.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return nil // The store has changed, or is about to.
	}
	return r.patch(ctx, entry, service, h)
}

// patch writes what differs from this version of a Service, unless the API has another.
func (r *reconciler) patch(ctx context.Context, entry store.Entry, service corev1.Service, h *history) error {
	current := plan.ReadStatus(r.Installation, &service)
	result := r.decide(entry, current, h)
	if !result.Write {
		return nil
	}
	service.Spec = corev1.ServiceSpec{} // It is not patched, and may be long to compare.
	patch := client.MergeFromWithOptions(service.DeepCopy(), client.MergeFromWithOptimisticLock{})
	setStatus(&service.Status, r.Installation, current, result.Status)
	if err := r.Client.Status().Patch(ctx, &service, patch); err != nil {
		return err
	}
	for _, e := range eventsFor(entry.Outcome, current.Conditions, h.announced, result) {
		r.events.Record(entry.Outcome, e)
	}
	written := maphash.String(seed, fmt.Sprint(result.Status))
	if written == h.written {
		_ = r.futile.Wait(ctx) // Somebody had undone our last write.
	}
	*h = history{uid: h.uid, announced: announcedOf(result), written: written}
	return nil
}

func (r *reconciler) decide(entry store.Entry, current model.Status, h *history) status.Result {
	name := entry.Service
	// Set first, so that a report which comes while we decide queues the Service again.
	r.unsteady.Set(name, true)
	r.waiting.Set(name, true)
	view := r.replicas.Load()
	in := status.Input{
		Entry: entry, Current: current, Replicas: view.all, NoEnvoySince: view.noEnvoySince,
		Network: r.network.WithFronts(r.Store), Now: time.Now(), DelayedSince: h.delayedSince,
	}
	if nodes := r.nodes.Load(); nodes != nil {
		in.Network.Nodes = *nodes
	}
	result := status.Decide(in)

	r.unsteady.SetIf(!result.Steady, name, true)
	r.waiting.SetIf(result.WaitsForUpdate, name, true)
	if !result.Write {
		h.delayedSince = result.DelayedSince
	}
	if result.Equal(current) {
		h.announced = announcedOf(result)
	}
	return result
}
