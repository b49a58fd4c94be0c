package writeback

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/model"
)

var (
	// Clients wait for an election, so its limit only stops a runaway.
	electionJob = job{subject: "elections, so active/passive Services get no new active pod", workers: 8, rate: 500, burst: 1000, maxBackoff: time.Second}
	sweepJob    = job{subject: "the removal of elections that are over", workers: 1, rate: 20, burst: 50, maxBackoff: time.Minute}
)

// orphanGrace is how long the plan must be without an election for a Service
// that exists, before that is taken for more than this replica lagging.
const orphanGrace = 10 * time.Second

func (s *shared) electionLease(service model.Name) *coordinationv1.Lease {
	name := fmt.Sprintf("%s-election-%.10x", s.Name, sha256.Sum256([]byte(service.String())))
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: s.Home, Name: name}}
}

// serviceOf returns the Service that one of our election Leases is about.
func (s *shared) serviceOf(l *coordinationv1.Lease) (model.Name, bool) {
	var record model.Record
	if l.Labels[model.ElectionLabel] != s.Name || json.Unmarshal([]byte(l.Annotations[model.RecordAnnotation]), &record) != nil {
		return model.Name{}, false
	}
	return model.ParseName(record.Service)
}

// electionWriter records the planner's proposals. Every replica runs one: they
// propose the same, and compare-and-swap lets one through.
type electionWriter struct {
	*shared
	runner *runner[model.Name]

	mu     sync.Mutex
	doubts map[model.Name]*doubt
}

func (s *shared) keepElections(ctx context.Context) {
	w := &electionWriter{shared: s, doubts: map[model.Name]*doubt{}}
	w.runner = newRunner(s, electionJob, w.reconcile)
	s.Board.Follow(ctx, func(c model.Change) {
		if before, after := c.Sides(); before.Election != nil || after.Election != nil {
			w.consider(c.Service, func(*model.Election, *doubt) { w.runner.add(c.Service) })
		}
	})
	w.runner.run(ctx)
}

// consider brings a Service's doubt up to date with the Board, and calls then,
// under the lock, if there is a proposal.
func (w *electionWriter) consider(name model.Name, then func(*model.Election, *doubt)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	e, ok := w.Board.Get(name)
	if !ok || e.Election == nil {
		delete(w.doubts, name)
		return
	}
	if w.doubts[name] == nil {
		w.doubts[name] = newDoubt(e.Election, time.Now())
	}
	if w.doubts[name].observe(e.Outcome, time.Now()); e.Election.Proposal != nil {
		then(e.Election, w.doubts[name])
	}
}

func (w *electionWriter) reconcile(ctx context.Context, name model.Name) error {
	var due *model.Election
	var of *doubt
	w.consider(name, func(election *model.Election, d *doubt) {
		if w.Client.Staleness() > 0 {
			d.cutOff(time.Now())
		}
		if left := d.remaining(time.Now()); left > 0 {
			// Often enough to see an outage that lasts until then.
			w.runner.addAfter(name, min(left, hesitation/2))
		} else {
			due, of = election, d
		}
	})
	if due == nil {
		return nil
	}
	if err := w.runner.pace(ctx); err != nil {
		return err
	}
	l := w.electionLease(name)
	if err := w.propose(ctx, name, due, l); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	of.written = l.ResourceVersion
	w.Log.Debug("recorded an election", zap.Stringer("service", name), zap.String("pod", due.Proposal.Active.Pod))
	return nil
}

// propose leaves in l the Lease as it was written.
func (w *electionWriter) propose(ctx context.Context, name model.Name, election *model.Election, l *coordinationv1.Lease) error {
	record, err := json.Marshal(election.Proposal)
	if err != nil {
		return err
	}
	l.ResourceVersion = election.Revision
	l.Labels = map[string]string{model.ElectionLabel: w.Name}
	l.Annotations = map[string]string{model.RecordAnnotation: string(record)}
	if election.Revision != "" {
		return w.Client.Update(ctx, l)
	}
	refusal := w.Client.Create(ctx, l)
	if !apierrors.IsAlreadyExists(refusal) {
		return refusal
	}
	// Usually another replica was first. But a Lease that was edited beyond the
	// planner's recognition would block the election for good.
	found := w.electionLease(name)
	if err := w.Client.Get(ctx, client.ObjectKeyFromObject(found), found); err != nil {
		return err
	}
	if service, _ := w.serviceOf(found); service == name {
		return refusal
	}
	l.ResourceVersion = found.ResourceVersion
	return w.Client.Update(ctx, l)
}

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
