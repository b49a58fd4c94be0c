// Package assignment is the controller that records in Leases the numbers that the
// planner proposes for portico/expose: auto. Traffic follows the Leases.
package assignment

import (
	"context"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/portico-proxy/portico/internal/controller"
	"github.com/portico-proxy/portico/internal/controller/record"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

var options = controller.Options{
	Subject: "assigned ports, so Services that ask for one get none",
	Workers: 4, Rate: 100, Burst: 200, MaxBackoff: 5 * time.Second,
}

// recheck is when to look again at a proposal. Usually its Lease has reached the plan by then.
var recheck = reconcile.Result{RequeueAfter: time.Second}

var leases = record.Kind{
	Label:  model.AssignmentLabel,
	Plural: "port assignments",
	ServiceOf: func(env *controller.Env, l *coordinationv1.Lease) (model.Name, bool) {
		a, ok := plan.ReadAssignment(env.Installation, l)
		service, _ := model.ParseName(a.Service)
		return service, ok
	},
	InUse: func(env *controller.Env, o *model.Outcome) (names []string) {
		for _, a := range o.Assignments {
			names = append(names, a.LeaseName(env.Installation))
		}
		return names
	},
}

// RunCleanup deletes the Leases of numbers that their Services no longer ask for,
// until ctx ends. Only the leader runs it.
func RunCleanup(ctx context.Context, env *controller.Env) { leases.RunCleanup(ctx, env) }

type reconciler struct {
	*controller.Env
	*controller.Controller[model.Name]
}

// Run records proposals until ctx ends. Every replica runs it, so that a new Service waits
// for no leader: they propose the same, and only one can create the Lease.
func Run(ctx context.Context, env *controller.Env) {
	r := &reconciler{Env: env}
	r.Controller = controller.New(env, options, r)
	env.Store.Follow(ctx, func(c model.Change) {
		if _, after := c.Sides(); len(after.ProposedAssignments) > 0 {
			r.Queue.Add(c.Service)
		}
	})
	r.Run(ctx)
}

// Reconcile records one proposal at a time, each from the latest plan. One from an earlier
// plan may be for a number that a Service has chosen since.
func (r *reconciler) Reconcile(ctx context.Context, name model.Name) (done reconcile.Result, err error) {
	tried := map[uint16]bool{}
	for r.untried(name, tried) != nil {
		if err := r.Limiter.Wait(ctx); err != nil {
			return done, err
		}
		a := r.untried(name, tried)
		if a == nil || !r.Client.Current() {
			return recheck, nil
		}
		tried[a.Number] = true
		if _, err := record.Write(ctx, r.Env, leases, a.LeaseName(r.Installation), "", a); err == nil {
			r.Log.Debug("recorded an assigned port", zap.Stringer("service", name), zap.Uint16("number", a.Number))
		} else if !apierrors.IsAlreadyExists(err) {
			return done, err
		}
	}
	if len(tried) > 0 {
		return recheck, nil
	}
	return done, nil
}

// untried returns the Service's first proposal whose number is not among those tried, or nil.
func (r *reconciler) untried(name model.Name, tried map[uint16]bool) *model.Assignment {
	if entry, ok := r.Store.Get(name); ok {
		for _, a := range entry.ProposedAssignments {
			if !tried[a.Number] {
				return &a
			}
		}
	}
	return nil
}
