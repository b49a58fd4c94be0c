package writeback

import (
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

	"github.com/portico-proxy/portico/internal/model"
)

var companionJob = job{subject: "companions", workers: 4, rate: 50, burst: 100, maxBackoff: 10 * time.Second}

// companionWriter keeps companions and their slices. Its keys are the sources.
type companionWriter struct {
	*shared
	runner   *runner[model.Name]
	events   *eventWriter
	services *owned[*corev1.Service]
	slices   *owned[*discoveryv1.EndpointSlice]
	refusals table[event] // the last that each source was told of
}

func (s *shared) keepCompanions(ctx context.Context) {
	w := &companionWriter{shared: s, events: newEventWriter(s)}
	w.runner = newRunner(s, companionJob, w.reconcile)
	w.services = newOwned[*corev1.Service](w.runner.add)
	w.slices = newOwned[*discoveryv1.EndpointSlice](w.runner.add)
	s.Board.Follow(ctx, func(c model.Change) {
		before, after := c.Sides()
		if after.Companion != nil && before.UID != after.UID || !reflect.DeepEqual(before.Companion, after.Companion) {
			w.runner.add(c.Service)
		}
	})
	jobs := []func(context.Context){w.runner.run, w.events.runner.run}
	namespaces := s.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	for _, namespace := range namespaces {
		jobs = append(jobs,
			w.services.watch(s, &corev1.ServiceList{}, namespace),
			w.slices.watch(s, &discoveryv1.EndpointSliceList{}, namespace))
	}
	together(ctx, jobs...)
}

func (w *companionWriter) reconcile(ctx context.Context, source model.Name) error {
	services, err := w.services.of(source)
	endpoints, slicesErr := w.slices.of(source)
	if errors.Is(err, errUnlisted) || errors.Is(slicesErr, errUnlisted) {
		w.runner.addAfter(source, 100*time.Millisecond)
		return nil
	}
	e, _ := w.Board.Get(source)
	if err = errors.Join(err, slicesErr); err == nil {
		err = w.apply(ctx, companionSteps(w.Name, e.Outcome, services, endpoints))
	}
	if err == nil {
		w.refusals.forget(source)
	} else if e.Outcome != nil && e.Companion != nil && (w.denials.meant(ctx, err) || apierrors.IsInvalid(err)) {
		message := fmt.Sprintf("cannot keep the companion %s: %v", e.Companion.Name, err)
		refusal := event{note: note{true, model.CompanionRefused, message}, service: source, uid: e.UID}
		if last, _ := w.refusals.get(source); last != refusal {
			w.refusals.set(source, refusal)
			w.events.send(refusal)
		}
	}
	return err
}

// apply stops at the first failure, so that no slice is made for a name that
// turned out to be somebody else's.
func (w *companionWriter) apply(ctx context.Context, steps []step) error {
	for _, s := range steps {
		err := w.runner.pace(ctx)
		switch {
		case err != nil:
		case s.verb == create:
			err = w.Client.Create(ctx, s.object)
		case s.verb == update:
			err = w.Client.Update(ctx, s.object)
		default:
			err = client.IgnoreNotFound(w.Client.Delete(ctx, s.object, client.Preconditions{UID: new(s.object.GetUID())}))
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
