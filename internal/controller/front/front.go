// Package front is the controller that keeps the ports of the Services in front of
// Envoy equal to those that Envoy listens on. plan.Place proposes which front gets
// which port, and this package records that in the fronts' spec.ports.
package front

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/portico-proxy/portico/internal/controller"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/internal/store"
)

// The rate is low because a cloud reprograms a load balancer on each write. The timeout is
// longer than the API server's own, since that goes on allocating for a client that has left.
var options = controller.Options{
	Subject: "the front Service", Workers: 1, Rate: 4, Burst: 8, MaxBackoff: 10 * time.Second, Timeout: 2 * time.Minute,
}

// FixedPort is a TCP port of the installation, which is there whatever is exposed.
type FixedPort struct {
	Name   string
	Number uint16
}

func (f FixedPort) port() model.Port { return model.Port{Number: f.Number, Protocol: model.TCP} }

// Config says which Services are the fronts.
type Config struct {
	Fronts []model.Name
	Fixed  []FixedPort
	// PlaceholderTarget is the targetPort of a TCP placeholder.
	PlaceholderTarget uint16
	// NodePortProxy keeps the one front as lb-updater does: with every port, in one
	// write, and with no placeholder and no annotation.
	NodePortProxy bool
}

// allFronts is the only key, because the room on one front decides what the others get.
type allFronts struct{}

type reconciler struct {
	*controller.Controller[allFronts]
	Config
	missing map[model.Name]bool // the log has said that the Service does not exist
	steps   *steps
}

// Run keeps the fronts, if there are any, until ctx ends.
func Run(ctx context.Context, env *controller.Env, config Config) {
	if len(config.Fronts) == 0 {
		return
	}
	r := &reconciler{Config: config, missing: map[model.Name]bool{}, steps: newSteps()}
	r.Controller = controller.New(env, options, r)
	r.Queue.Add(allFronts{})
	env.Store.Follow(ctx, func(c model.Change) {
		before, after := c.Sides()
		samePort := func(a, b model.Frontend) bool { return a.Port == b.Port }
		if before.Front != nil || after.Front != nil ||
			!slices.EqualFunc(before.Frontends, after.Frontends, samePort) || !slices.Equal(before.HeldPorts, after.HeldPorts) {
			r.Queue.Add(allFronts{})
		}
	})
	r.Run(ctx)
}

func (r *reconciler) Reconcile(ctx context.Context, _ allFronts) (done reconcile.Result, err error) {
	if err := r.Limiter.Wait(ctx); err != nil {
		return done, err
	}
	fronts, services, err := r.read(ctx)
	if err != nil || len(fronts) == 0 {
		return done, err
	}
	// These are read after the fronts, so are no older.
	entries := r.Store.All()
	if r.NodePortProxy {
		return done, r.update(ctx, services[0], frontPorts(services[0].Spec.Ports, allPorts(r.Fixed, entries)), services[0].Annotations)
	}
	return r.place(ctx, fronts, services, entries)
}

// read returns the fronts that exist, as the plan and as the API server have them. It
// returns none if the two differ, since the store is then about to change.
//
// A plan that has seen these versions of the fronts has seen all that their writers had.
// So it cannot undo a newer replica's write, or give a port a second front.
func (r *reconciler) read(ctx context.Context) (fronts []*model.Front, services []*corev1.Service, err error) {
	planned := map[model.Name]*model.Front{}
	for _, name := range r.Fronts {
		entry, exists := r.Store.Get(name)
		if exists = exists && entry.Front != nil; exists {
			planned[name] = entry.Front
		} else if !r.missing[name] {
			r.Log.Warn("the front Service does not exist; create it, and its ports will be kept", zap.Stringer("service", name))
		}
		r.missing[name] = !exists
	}
	if len(planned) == 0 {
		return nil, nil, nil
	}
	for _, name := range r.Fronts {
		front, service := planned[name], &corev1.Service{}
		switch err := r.Client.Get(ctx, client.ObjectKey(name), service); {
		case apierrors.IsNotFound(err) && front == nil:
		case err != nil && !apierrors.IsNotFound(err):
			return nil, nil, err
		case front == nil || front.ResourceVersion != service.ResourceVersion:
			return nil, nil, nil
		default:
			fronts, services = append(fronts, front), append(services, service)
		}
	}
	return fronts, services, nil
}

// place takes each front one step towards the proposal. A write comes back through the
// store, which starts the next step.
func (r *reconciler) place(ctx context.Context, fronts []*model.Front, services []*corev1.Service, entries []store.Entry) (reconcile.Result, error) {
	var shared []model.Port
	for _, f := range r.Fixed {
		shared = append(shared, f.port())
	}
	requests := make([]plan.PortRequest, len(entries))
	for i, e := range entries {
		requests[i] = plan.PortRequestOf(e.Outcome)
	}
	placement := r.steps.propose(fronts, shared, requests, time.Now())

	// A refusal is kept, and tried again, only while it keeps a Service waiting.
	var result reconcile.Result
	refusalsMatter := slices.ContainsFunc(fronts, func(f *model.Front) bool { return f.Refusal.Ports > 0 }) &&
		addsPorts(plan.Place(fronts, shared, requests, func(_, _ model.Name) bool { return true }))
	if refusalsMatter {
		result.RequeueAfter = retryRefused
	}

	var failures []error
	names := portNames{byPort: make(map[model.Port]wantedPort, len(entries)), placeholderTarget: r.PlaceholderTarget}
	for _, w := range allPorts(r.Fixed, entries) {
		names.byPort[w.port] = w
	}
	for i, front := range fronts {
		if front.Invalid != "" {
			continue
		}
		step := r.steps.next(front, services[i].Spec.Ports, placement.Fronts[front.Service])
		ports := frontPorts(services[i].Spec.Ports, step.wanted(front, names))
		refusal := front.Refusal
		if !refusalsMatter || !refusal.Allows(len(ports)) && len(step.add) > 0 {
			refusal = model.FrontRefusal{}
		}
		err := r.update(ctx, services[i], ports, withRefusal(services[i].Annotations, refusal))
		if cause, refused := shortageOf(err); refused && len(step.add) > 0 {
			// The rest of the proposal counted on this write.
			r.Queue.Add(allFronts{})
			return reconcile.Result{}, r.handleRefusal(ctx, front, services[i], step, names, model.FrontRefusal{Ports: len(ports), Cause: cause})
		}
		if r.steps.record(front, step, placement, err); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", front.Service, err))
		}
	}
	if failures != nil {
		return reconcile.Result{}, errors.Join(failures...)
	}
	return result, nil
}

func addsPorts(p plan.Placement) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(p.Fronts)), func(f *plan.FrontProposal) bool { return len(f.Add) > 0 })
}

// handleRefusal narrows a refused write down to one Service's ports, and then records
// on the front how many entries were too many.
func (r *reconciler) handleRefusal(
	ctx context.Context, front *model.Front, service *corev1.Service, step step, names portNames, refusal model.FrontRefusal,
) error {
	switch {
	case step.removed > 0:
		// The API server frees the nodePorts of a write only after it has allocated the new ones.
		step.add = nil
		return r.update(ctx, service, frontPorts(service.Spec.Ports, step.wanted(front, names)), service.Annotations)
	case len(step.add) > 1:
		r.steps.halveServices(front, step)
		return nil
	}
	if refusal != front.Refusal {
		r.Log.Warn("the API server has no room for more ports on the front Service",
			zap.Stringer("service", front.Service), zap.String("short-of", string(refusal.Cause)), zap.Stringer("for", step.add[0].Service))
	}
	err := r.update(ctx, service, service.Spec.Ports, withRefusal(service.Annotations, refusal))
	r.steps.delayRetry(front, time.Now())
	return err
}

// update writes a difference, on condition that the Service is still as it was read.
func (r *reconciler) update(ctx context.Context, read *corev1.Service, ports []corev1.ServicePort, annotations map[string]string) error {
	// An entry that is kept has the same appProtocol pointer as before.
	if slices.Equal(ports, read.Spec.Ports) && maps.Equal(annotations, read.Annotations) {
		return nil
	}
	service := *read
	service.Spec.Ports, service.Annotations = ports, annotations
	if err := r.Client.Update(ctx, service.DeepCopy()); err != nil {
		return err
	}
	r.Log.Info("updated the front Service", zap.Stringer("service", model.Name{Namespace: read.Namespace, Name: read.Name}), zap.Int("ports", len(ports)))
	return nil
}
