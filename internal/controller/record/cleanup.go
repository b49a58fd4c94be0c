package record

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

// unusedGrace is how long the plan of a Service that exists must do without a Lease,
// before that is taken for more than this replica lagging.
const unusedGrace = 10 * time.Second

// lease is what the cleaner knows of one.
type lease struct {
	name, version string
	service       model.Name // zero if it is unreadable, or outside our namespaces
	unusedSince   time.Time  // only for Reconcile, which has one worker
}

// cleaner's keys are the names of Leases.
type cleaner struct {
	*controller.Controller[string]
	kind   Kind
	leases controller.Memory[string, *lease]
}

// RunCleanup deletes the Leases that no Service needs, until ctx ends. Only the
// leader runs it.
func (k Kind) RunCleanup(ctx context.Context, env *controller.Env) {
	c := &cleaner{kind: k}
	c.Controller = controller.New(env, controller.Options{
		Subject: "the removal of " + k.plural + " that are over", Workers: 1, Rate: 20, Burst: 50, MaxBackoff: time.Minute,
	}, c)
	env.Store.Follow(ctx, func(change model.Change) {
		before, after := change.Sides()
		if old, now := k.inUse(env.Installation, before), k.inUse(env.Installation, after); !slices.Equal(old, now) {
			for _, name := range slices.Concat(old, now) {
				c.Queue.Add(name)
			}
		}
	})
	c.Run(ctx, c.watchLeases)
}

func (c *cleaner) watchLeases(ctx context.Context) {
	kube.Watch[*coordinationv1.Lease, *lease]{
		List: &coordinationv1.LeaseList{}, Namespace: c.Home, Labels: c.kind.label + "=" + c.Installation, Optional: true,
		Parse: func(l *coordinationv1.Lease) *lease {
			service, ok := c.kind.serviceOf(c.Installation, l)
			if !ok || len(c.Namespaces) > 0 && !slices.Contains(c.Namespaces, service.Namespace) {
				service = model.Name{}
			}
			return &lease{name: l.Name, version: l.ResourceVersion, service: service}
		},
		Replace: func(all []*lease) {
			for _, l := range all {
				c.put(l)
			}
		},
		Put:    c.put,
		Delete: func(l *lease) { c.leases.Delete(l.name) },
	}.Run(ctx, c.Client, c.Log)
}

func (c *cleaner) put(l *lease) {
	c.leases.Set(l.name, l)
	c.Queue.Add(l.name)
}

func (c *cleaner) Reconcile(ctx context.Context, name string) (done reconcile.Result, err error) {
	l := c.leases.Get(name)
	if l == nil || l.service == (model.Name{}) {
		return done, nil
	}
	if entry, ok := c.Store.Get(l.service); ok && slices.Contains(c.kind.inUse(c.Installation, entry.Outcome), name) {
		l.unusedSince = time.Time{}
		return done, nil
	}
	if err := c.Limiter.Wait(ctx); err != nil {
		return done, err
	}
	if err := c.Client.Get(ctx, client.ObjectKey(l.service), &corev1.Service{}); err == nil {
		if l.unusedSince.IsZero() || !c.Client.Current() {
			l.unusedSince = time.Now()
		}
		if left := unusedGrace - time.Since(l.unusedSince); left > 0 {
			return reconcile.Result{RequeueAfter: left}, nil
		}
	} else if !apierrors.IsNotFound(err) {
		return done, err
	}
	err = c.Client.Delete(ctx, leaseNamed(c.Env, name), client.Preconditions{ResourceVersion: &l.version})
	if apierrors.IsNotFound(err) && c.leases.Get(name) == l {
		c.leases.Delete(name) // It went while the watch was down.
	}
	return done, client.IgnoreNotFound(err)
}
