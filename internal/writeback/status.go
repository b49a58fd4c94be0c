package writeback

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/board"
	"github.com/portico-proxy/portico/internal/lease"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

var statusJob = job{subject: "the status of Services", workers: 4, rate: 50, burst: 100, maxBackoff: 10 * time.Second}

// statusWriter keeps our conditions and addresses on Services, for one term.
type statusWriter struct {
	*shared
	monitor *monitor
	roster  *lease.Roster
	nodes   nodeList
	runner  *runner[model.Name]
	events  *eventWriter

	// lookAtAll is raised by news that may concern any Service, and lookAtOpen by
	// news that concerns only those in open.
	lookAtAll, lookAtOpen signal
	open                  table[struct{}]
	held                  waits
}

func (w *Writers) keepStatus(ctx context.Context) {
	s := &statusWriter{shared: w.shared, monitor: w.monitor, lookAtAll: newSignal(), lookAtOpen: newSignal()}
	s.roster = w.replica.Roster(s.lookAtOpen.raise, s.lookAtAll.raise)
	nodesReady := newSignal()
	together(ctx, s.roster.Run,
		func(ctx context.Context) {
			if s.onNodes() {
				s.nodes.watch(ctx, s.shared, nodesReady.raise, s.lookAtAll.raise)
			}
		},
		func(ctx context.Context) {
			// To judge before the replicas and nodes are known would be to find none.
			if !await(ctx, s.roster.Synced()) || s.onNodes() && !await(ctx, nodesReady) {
				return
			}
			s.runner, s.events = newRunner(s.shared, statusJob, s.reconcile), newEventWriter(s.shared)
			s.Board.Follow(ctx, s.changed)
			together(ctx, s.runner.run, s.events.runner.run, s.dispatch)
		})
}

func (s *shared) onNodes() bool {
	return s.LoadBalancers && s.NodeName != "" && len(s.PublishAddresses) == 0 && s.Front == model.Name{}
}

func (s *statusWriter) changed(c model.Change) {
	s.monitor.forgetAnswers()
	s.runner.add(c.Service)
	if c.Service != s.Front {
		return
	}
	// A port that is added matters only to those who wait for it.
	before, after := c.Sides()
	if before.Front != nil && after.Front != nil && sameIngress(before.Recorded.Ingress, after.Recorded.Ingress) &&
		len(after.Front.Ports) >= len(before.Front.Ports) && slices.Equal(before.Front.Ports, after.Front.Ports[:len(before.Front.Ports)]) {
		s.lookAtOpen.raise()
	} else {
		s.lookAtAll.raise()
	}
}

// dispatch turns news that is not about one Service into work.
func (s *statusWriter) dispatch(ctx context.Context) {
	for await(ctx, time.After(breather)) {
		all := false
		select {
		case <-ctx.Done():
		case <-s.lookAtAll:
			all = true
		case <-s.monitor.changed:
			all = true
		case <-s.lookAtOpen:
		case <-s.monitor.answered:
		case <-time.After(time.Second):
		}
		if all {
			for _, e := range s.Board.All() {
				s.runner.add(e.Service)
			}
		}
		for _, name := range s.open.names() {
			s.runner.add(name)
		}
	}
}

func (s *statusWriter) reconcile(ctx context.Context, name model.Name) error {
	e, ok := s.Board.Get(name)
	s.events.remind(name, e.Outcome)
	if !ok {
		s.open.forget(name)
		s.held.forget(name)
		return nil
	}
	if _, due := s.judge(e, e.Recorded); !due {
		return nil
	}
	if err := s.runner.pace(ctx); err != nil {
		return err
	}

	// The Board may not have seen our last write yet, so the Service itself has
	// the last word on whether there is anything to write.
	var service corev1.Service
	if err := s.Client.Get(ctx, keyOf(name), &service); err != nil {
		return client.IgnoreNotFound(err)
	}
	e, ok = s.Board.Get(name)
	if !ok || e.UID != string(service.UID) || e.Balancer != nil && service.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return nil // the Board is about to change
	}
	recorded := plan.ReadStatus(s.Name, &service)
	want, due := s.judge(e, recorded)
	if !due {
		return nil
	}
	patch, err := statusPatch(s.Name, &service, recorded, want, metav1.Now())
	if err != nil {
		return err
	}
	if err := s.Client.Status().Patch(ctx, &service, client.RawPatch(types.StrategicMergePatchType, patch)); err != nil {
		return client.IgnoreNotFound(fmt.Errorf("%s: %w", name, err))
	}
	s.held.forget(name)
	s.events.announce(e.Outcome, recorded.Conditions, want.Conditions)
	// If somebody undoes the write at once, the Board may never change.
	s.runner.addAfter(name, lease.Period)
	return nil
}

// judge returns the status that a Service should have, and whether to write it now.
func (s *statusWriter) judge(e board.Entry, recorded model.Status) (model.Status, bool) {
	v := decide(s.situation(e, recorded))
	if v.open {
		s.open.set(e.Service, struct{}{})
	} else {
		s.open.forget(e.Service)
	}
	if sameStatus(v.Status, recorded) {
		s.held.forget(e.Service)
		return v.Status, false
	}
	if v.hold > 0 {
		if left := s.held.remaining(e.Service, v.hold); left > 0 {
			s.runner.addAfter(e.Service, left)
			return v.Status, false
		}
	}
	return v.Status, true
}

func (s *statusWriter) situation(e board.Entry, recorded model.Status) situation {
	now := situation{
		Entry: e, recorded: recorded, now: time.Now(),
		frontName: s.Front, published: s.PublishAddresses, onNodes: s.onNodes(), nodes: s.nodes.get(),
	}
	if front, ok := s.Board.Get(s.Front); ok && front.Front != nil {
		now.front = front.Outcome
	}
	if w, ok := ownWitness(e, s.monitor.last(), (*s.monitor.answers.Load())()); ok {
		now.witnesses = append(now.witnesses, w)
	}
	for _, member := range s.roster.Members() {
		if w, ok := otherWitness(e, member, now.now); ok {
			now.witnesses = append(now.witnesses, w)
		}
	}
	return now
}

func keyOf(name model.Name) client.ObjectKey {
	return client.ObjectKey{Namespace: name.Namespace, Name: name.Name}
}
