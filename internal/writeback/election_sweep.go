package writeback

import (
	"context"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/model"
)

var sweepJob = job{subject: "the removal of elections that are over", workers: 1, rate: 20, burst: 50, maxBackoff: time.Minute}

// orphanGrace is how long the plan must be without an election for a Service
// that exists, before that is taken for more than this replica lagging.
const orphanGrace = 10 * time.Second

// sweeper removes the Leases of elections that are over.
type sweeper struct {
	*shared
	runner   *runner[model.Name]
	versions table[string] // of each Service's Lease
	orphaned waits
}

func (s *shared) sweepElections(ctx context.Context) {
	w := &sweeper{shared: s}
	w.runner = newRunner(s, sweepJob, w.reconcile)
	s.Board.Follow(ctx, func(c model.Change) {
		if before, after := c.Sides(); (before.Election == nil) != (after.Election == nil) {
			w.runner.add(c.Service)
		}
	})
	type found struct {
		service model.Name // zero if it is not ours to judge
		version string
	}
	put := func(f found) {
		if f.service != (model.Name{}) {
			w.versions.set(f.service, f.version)
			w.orphaned.forget(f.service)
			w.runner.add(f.service)
		}
	}
	watch := kube.Watch[*coordinationv1.Lease, found]{
		List: &coordinationv1.LeaseList{}, Namespace: s.Home, Labels: model.ElectionLabel + "=" + s.Name,
		Parse: func(l *coordinationv1.Lease) found {
			service, ok := s.serviceOf(l)
			if !ok || len(s.Namespaces) > 0 && !slices.Contains(s.Namespaces, service.Namespace) {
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
		Delete: func(f found) { w.versions.forget(f.service) },
	}
	together(ctx, w.runner.run, func(ctx context.Context) { watch.Run(ctx, s.Client, s.Log) })
}

func (w *sweeper) reconcile(ctx context.Context, name model.Name) error {
	version, exists := w.versions.get(name)
	if e, ok := w.Board.Get(name); !exists || ok && e.Election != nil {
		w.orphaned.forget(name)
		return nil
	}
	if err := w.runner.pace(ctx); err != nil {
		return err
	}
	if err := w.Client.Get(ctx, keyOf(name), &corev1.Service{}); err == nil {
		if w.Client.Staleness() > 0 {
			w.orphaned.forget(name)
		}
		if left := w.orphaned.remaining(name, orphanGrace); left > 0 {
			w.runner.addAfter(name, left)
			return nil
		}
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	err := w.Client.Delete(ctx, w.electionLease(name), client.Preconditions{ResourceVersion: &version})
	if err == nil || apierrors.IsNotFound(err) {
		w.versions.forget(name)
		w.orphaned.forget(name)
		return nil
	}
	return err
}
