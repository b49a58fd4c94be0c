package election

import (
	"context"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/portico-proxy/portico/internal/controller"
	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/model"
)

var cleanupOptions = controller.Options{Subject: "the removal of elections that are over", Workers: 1, Rate: 20, Burst: 50, MaxBackoff: time.Minute}

// unusedGrace is how long the plan must be without an election for a Service that
// exists, before that is taken for more than this replica lagging.
const unusedGrace = 10 * time.Second

type cleaner struct {
	*controller.Env
	*controller.Controller[model.Name]
	versions    controller.Memory[string] // of each Service's Lease
	unusedSince controller.Memory[time.Time]
}

// RunCleanup deletes the Leases of elections that are over, until ctx ends. Only
// the leader runs it.
func RunCleanup(ctx context.Context, env *controller.Env) {
	c := &cleaner{Env: env}
	c.Controller = controller.New(env, cleanupOptions, c)
	env.Store.Follow(ctx, func(change model.Change) {
		if before, after := change.Sides(); (before.Election == nil) != (after.Election == nil) {
			c.Queue.Add(change.Service)
		}
	})
	c.Run(ctx, c.watchLeases)
}

func (c *cleaner) watchLeases(ctx context.Context) {
	type found struct {
		service model.Name // zero if it is outside our namespaces
		version string
	}
	put := func(f found) {
		if f.service != (model.Name{}) {
			c.versions.Set(f.service, f.version)
			c.unusedSince.Delete(f.service)
			c.Queue.Add(f.service)
		}
	}
	kube.Watch[*coordinationv1.Lease, found]{
		List: &coordinationv1.LeaseList{}, Namespace: c.Home, Labels: model.ElectionLabel + "=" + c.Installation, Optional: true,
		Parse: func(l *coordinationv1.Lease) found {
			service, ok := serviceOf(c.Env, l)
			if !ok || len(c.Namespaces) > 0 && !slices.Contains(c.Namespaces, service.Namespace) {
				return found{}
			}
			return found{service, l.ResourceVersion}
		},
		Replace: func(all []found) {
			for _, f := range all {
				put(f)
			}
		},
		Put:    put,
		Delete: func(f found) { c.versions.Delete(f.service) },
	}.Run(ctx, c.Client, c.Log)
}

func (c *cleaner) Reconcile(ctx context.Context, name model.Name) (done reconcile.Result, err error) {
	version := c.versions.Get(name)
	if entry, ok := c.Store.Get(name); version == "" || ok && entry.Election != nil {
		c.unusedSince.Delete(name)
		return done, nil
	}
	if err := c.Limiter.Wait(ctx); err != nil {
		return done, err
	}
	if err := c.Client.Get(ctx, controller.ObjectKey(name), &corev1.Service{}); err == nil {
		if c.unusedSince.Get(name).IsZero() || c.Client.Staleness() > 0 {
			c.unusedSince.Set(name, time.Now())
		}
		if left := unusedGrace - time.Since(c.unusedSince.Get(name)); left > 0 {
			return reconcile.Result{RequeueAfter: left}, nil
		}
	} else if !apierrors.IsNotFound(err) {
		return done, err
	}
	if err := c.Client.Delete(ctx, leaseOf(c.Env, name), client.Preconditions{ResourceVersion: &version}); client.IgnoreNotFound(err) != nil {
		return done, err
	}
	c.versions.Delete(name)
	c.unusedSince.Delete(name)
	return done, nil
}
