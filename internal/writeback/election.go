package writeback

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/model"
)

// Clients wait for an election, so its limit only stops a runaway.
var electionJob = job{subject: "elections, so active/passive Services get no new active pod", workers: 8, rate: 500, burst: 1000, maxBackoff: time.Second}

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
