package record

import (
	"context"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/portico-proxy/portico/internal/controller"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

var assignmentOptions = controller.Options{
	Subject: "assigned ports, so Services that ask for one get none",
	Workers: 4, Rate: 100, Burst: 200, MaxBackoff: 5 * time.Second,
}

// recheck is when to look again at a proposal. Usually its Lease has reached the plan by then.
var recheck = reconcile.Result{RequeueAfter: time.Second}

// Assignments have a Lease for each number.
var Assignments = Kind{
	label:  model.AssignmentLabel,
	plural: "port assignments",
	serviceOf: func(installation string, l *coordinationv1.Lease) (model.Name, bool) {
		a, ok := plan.ReadAssignment(installation, l)
		service, _ := model.ParseName(a.Service)
		return service, ok
	},
	inUse: func(installation string, o *model.Outcome) (names []string) {
		for _, a := range o.Assignments {
			names = append(names, a.LeaseName(installation))
		}
		return names
	},
}

type assigner struct {
	*controller.Controller[model.Name]
}

// RunAssignments records the proposed numbers until ctx ends.
func RunAssignments(ctx context.Context, env *controller.Env) {
	r := &assigner{}
	r.Controller = controller.New(env, assignmentOptions, r)
	env.Store.Follow(ctx, func(c model.Change) {
		if _, after := c.Sides(); len(after.ProposedAssignments) > 0 {
			r.Queue.Add(c.Service)
		}
	})
	r.Run(ctx)
}

// Reconcile records one proposal at a time, each from the latest plan. One from an earlier
// plan may be for a number that a Service has chosen since.
func (r *assigner) Reconcile(ctx context.Context, name model.Name) (done reconcile.Result, err error) {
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
		if _, err := write(ctx, r.Env, Assignments, a.LeaseName(r.Installation), "", a); err == nil {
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
func (r *assigner) untried(name model.Name, tried map[uint16]bool) *model.Assignment {
	if entry, ok := r.Store.Get(name); ok {
		for _, a := range entry.ProposedAssignments {
			if !tried[a.Number] {
				return &a
			}
		}
	}
	return nil
}
