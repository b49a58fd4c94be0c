package writeback

import (
	"context"
	"reflect"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/model"
)

// The rate is low because a cloud reprograms a balancer on each write.
var frontJob = job{subject: "the front Service", workers: 1, rate: 4, burst: 8, maxBackoff: 10 * time.Second}

// frontWriter keeps the front Service's ports equal to what Envoy listens on.
type frontWriter struct {
	*shared
	runner  *runner[model.Name]
	missing bool // the log has said that the Service does not exist
}

func (s *shared) keepFront(ctx context.Context) {
	if s.Front == (model.Name{}) {
		return
	}
	w := &frontWriter{shared: s}
	w.runner = newRunner(s, frontJob, w.reconcile)
	w.runner.add(s.Front)
	s.Board.Follow(ctx, func(c model.Change) {
		before, after := c.Sides()
		samePort := func(a, b model.Frontend) bool { return a.Port == b.Port }
		if c.Service == s.Front || !slices.EqualFunc(before.Frontends, after.Frontends, samePort) {
			w.runner.add(s.Front)
		}
	})
	w.runner.run(ctx)
}

func (w *frontWriter) reconcile(ctx context.Context, name model.Name) error {
	if err := w.runner.pace(ctx); err != nil {
		return err
	}
	front, exists := w.Board.Get(name)
	if exists = exists && front.Front != nil; !exists && !w.missing {
		w.Log.Warn("the front Service does not exist; create it, and its ports will be kept", zap.Stringer("service", name))
	}
	if w.missing = !exists; w.missing {
		return nil
	}
	var service corev1.Service
	if err := w.Client.Get(ctx, keyOf(name), &service); err != nil {
		return client.IgnoreNotFound(err)
	}
	// A plan that has seen this version of the front Service has seen all that its
	// writer had, so it cannot undo a newer replica's write. If it has not, the
	// Board is about to change. The entries are read after it, so are no older.
	if service.ResourceVersion != front.Front.ResourceVersion {
		return nil
	}
	ports := frontPorts(service.Spec.Ports, wantedPorts(w.FixedPorts, w.Board.All()))
	if reflect.DeepEqual(ports, service.Spec.Ports) {
		return nil
	}
	service.Spec.Ports = ports
	if err := w.Client.Update(ctx, &service); err != nil {
		return err
	}
	w.Log.Info("updated the front Service", zap.Stringer("service", name), zap.Int("ports", len(ports)))
	return nil
}
