// Package companion is the controller that keeps companion Services and their
// EndpointSlices. Its keys are the Services that ask for one.
package companion

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/portico-proxy/portico/internal/controller"
	"github.com/portico-proxy/portico/internal/controller/event"
	"github.com/portico-proxy/portico/internal/model"
)

var options = controller.Options{Subject: "companions", Workers: 4, Rate: 50, Burst: 100, MaxBackoff: 10 * time.Second}

type reconciler struct {
	*controller.Controller[model.Name]
	events *event.Recorder
	// caches are by the namespace that they watch.
	caches map[string]caches
}

type caches struct {
	services *ownedCache[*corev1.Service]
	slices   *ownedCache[*discoveryv1.EndpointSlice]
}

// Run keeps the companions until ctx ends.
func Run(ctx context.Context, env *controller.Env) {
	r := &reconciler{events: event.NewRecorder(env), caches: map[string]caches{}}
	r.Controller = controller.New(env, options, r)
	env.Store.Follow(ctx, func(c model.Change) {
		before, after := c.Sides()
		if after.Companion != nil && before.UID != after.UID || !reflect.DeepEqual(before.Companion, after.Companion) {
			r.Queue.Add(c.Service)
		}
	})
	namespaces := env.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	watches := []func(context.Context){r.events.Run}
	for _, namespace := range namespaces {
		c := caches{
			services: newOwnedCache[*corev1.Service](r, &corev1.ServiceList{}, namespace),
			slices:   newOwnedCache[*discoveryv1.EndpointSlice](r, &discoveryv1.EndpointSliceList{}, namespace),
		}
		r.caches[namespace], watches = c, append(watches, c.services.run, c.slices.run)
	}
	r.Run(ctx, watches...)
}

func (r *reconciler) Reconcile(ctx context.Context, source model.Name) (reconcile.Result, error) {
	c := cmp.Or(r.caches[source.Namespace], r.caches[metav1.NamespaceAll])
	if c.services == nil {
		return reconcile.Result{}, nil // The front Service is watched outside our namespaces.
	}
	services, servicesErr := c.services.ownedBy(source)
	endpoints, slicesErr := c.slices.ownedBy(source)
	err := errors.Join(servicesErr, slicesErr)
	if errors.Is(err, errNotListed) {
		return reconcile.Result{RequeueAfter: 100 * time.Millisecond}, nil
	}
	entry, _ := r.Store.Get(source)
	if err == nil {
		err = r.apply(ctx, companionSteps(r.Installation, entry.Outcome, services, endpoints))
	}
	if err == nil {
		r.events.SetWarnings(source, "")
	} else if entry.Outcome != nil && entry.Companion != nil && (r.Client.IsRBACDenial(ctx, err) || apierrors.IsInvalid(err)) {
		message := fmt.Sprintf("cannot keep the companion %s: %v", entry.Companion.Name, err)
		r.events.SetWarnings(source, entry.UID, model.Problem{Reason: model.CompanionRefused, Message: message})
	}
	return reconcile.Result{}, err
}

// apply stops at the first failure, so that no slice is made for a name that
// turned out to be somebody else's.
func (r *reconciler) apply(ctx context.Context, steps []step) error {
	for _, s := range steps {
		err := r.Limiter.Wait(ctx)
		switch {
		case err != nil:
		case s.verb == create:
			err = r.Client.Create(ctx, s.object)
		case s.verb == update:
			err = r.Client.Update(ctx, s.object)
		default:
			err = client.IgnoreNotFound(r.Client.Delete(ctx, s.object, client.Preconditions{UID: new(s.object.GetUID())}))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type verb string

const (
	create verb = "create"
	update verb = "update"
	remove verb = "delete"
)

// step is one write.
type step struct {
	verb   verb
	object client.Object
}

// companionSteps lists the writes that turn what a source owns into what its
// Outcome, which may be nil, asks for.
func companionSteps(installation string, o *model.Outcome, services []*corev1.Service, endpoints []*discoveryv1.EndpointSlice) []step {
	var wantServices []*corev1.Service
	var wantSlices []*discoveryv1.EndpointSlice
	if o != nil && o.Companion != nil {
		wantServices, wantSlices = append(wantServices, companionService(installation, o)), companionSlices(installation, o)
	}
	return slices.Concat(
		converge(services, wantServices, func(have, want *corev1.Service) bool {
			samePort := func(a, b corev1.ServicePort) bool {
				return a.Name == b.Name && a.Port == b.Port && a.Protocol == b.Protocol
			}
			if !slices.EqualFunc(have.Spec.Ports, want.Spec.Ports, samePort) || have.Spec.Type != want.Spec.Type {
				have.Spec.Ports = want.Spec.Ports
			}
			have.Spec.Type, have.Spec.Selector = want.Spec.Type, nil
			return len(have.Spec.IPFamilies) > 0 && have.Spec.IPFamilies[0] == want.Spec.IPFamilies[0]
		}),
		converge(endpoints, wantSlices, func(have, want *discoveryv1.EndpointSlice) bool {
			maps.Copy(have.Labels, want.Labels)
			have.Ports, have.Endpoints = want.Ports, want.Endpoints
			return have.AddressType == want.AddressType
		}))
}

// converge lists the writes that turn have into want. edit changes a copy of an
// object to be as wanted, and reports false if the API would not allow that.
func converge[T client.Object](have, want []T, edit func(have, want T) bool) []step {
	var removals, writes []step
	kept := map[string]bool{}
	for _, h := range have {
		i := slices.IndexFunc(want, func(w T) bool { return w.GetName() == h.GetName() })
		edited := h.DeepCopyObject().(T)
		if i < 0 || metav1.GetControllerOf(h).UID != metav1.GetControllerOf(want[i]).UID || !edit(edited, want[i]) {
			removals = append(removals, step{remove, h})
			continue
		}
		if kept[h.GetName()] = true; !equality.Semantic.DeepEqual(h, edited) {
			writes = append(writes, step{update, edited})
		}
	}
	for _, w := range want {
		if !kept[w.GetName()] {
			writes = append(writes, step{create, w})
		}
	}
	return append(removals, writes...)
}
