// Package front is the controller that keeps the ports of the Service in front
// of Envoy equal to those that Envoy listens on.
package front

import (
	"context"
	"reflect"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/portico-proxy/portico/internal/controller"
	"github.com/portico-proxy/portico/internal/model"
)

// The rate is low because a cloud reprograms a balancer on each write.
var options = controller.Options{Subject: "the front Service", Workers: 1, Rate: 4, Burst: 8, MaxBackoff: 10 * time.Second}

// FixedPort is a TCP port that the front Service has whatever is exposed.
type FixedPort struct {
	Name   string
	Number uint16
}

type reconciler struct {
	*controller.Env
	*controller.Controller[model.Name]
	fixed   []FixedPort
	missing bool // the log has said that the Service does not exist
}

// Run keeps the front Service, if it has a name, until ctx ends.
func Run(ctx context.Context, env *controller.Env, front model.Name, fixed []FixedPort) {
	if front == (model.Name{}) {
		return
	}
	r := &reconciler{Env: env, fixed: fixed}
	r.Controller = controller.New(env, options, r)
	r.Queue.Add(front)
	env.Store.Follow(ctx, func(c model.Change) {
		before, after := c.Sides()
		samePort := func(a, b model.Frontend) bool { return a.Port == b.Port }
		if c.Service == front || !slices.EqualFunc(before.Frontends, after.Frontends, samePort) {
			r.Queue.Add(front)
		}
	})
	r.Run(ctx)
}

func (r *reconciler) Reconcile(ctx context.Context, name model.Name) (done reconcile.Result, err error) {
	if err := r.Limiter.Wait(ctx); err != nil {
		return done, err
	}
	front, exists := r.Store.Get(name)
	if exists = exists && front.Front != nil; !exists && !r.missing {
		r.Log.Warn("the front Service does not exist; create it, and its ports will be kept", zap.Stringer("service", name))
	}
	if r.missing = !exists; r.missing {
		return done, nil
	}
	var service corev1.Service
	if err := r.Client.Get(ctx, controller.ObjectKey(name), &service); err != nil {
		return done, client.IgnoreNotFound(err)
	}
	// A plan that has seen this version of the front Service has seen all that its
	// writer had, so it cannot undo a newer replica's write. If it has not, the
	// store is about to change. The entries are read after it, so are no older.
	if service.ResourceVersion != front.Front.ResourceVersion {
		return done, nil
	}
	ports := frontPorts(service.Spec.Ports, wantedPorts(r.fixed, r.Store.All()))
	if reflect.DeepEqual(ports, service.Spec.Ports) {
		return done, nil
	}
	service.Spec.Ports = ports
	if err := r.Client.Update(ctx, &service); err != nil {
		return done, err
	}
	r.Log.Info("updated the front Service", zap.Stringer("service", name), zap.Int("ports", len(ports)))
	return done, nil
}
