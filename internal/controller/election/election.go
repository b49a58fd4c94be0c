// Package election is the controller that records in a Lease which pod of an
// active/passive Service the planner proposes. Traffic follows the Lease.
package election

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
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/portico-proxy/portico/internal/controller"
	"github.com/portico-proxy/portico/internal/model"
)

// Clients wait for an election, so its rate only stops a runaway.
var options = controller.Options{
	Subject: "elections, so active/passive Services get no new active pod",
	Workers: 8, Rate: 500, Burst: 1000, MaxBackoff: time.Second,
}

func leaseOf(env *controller.Env, service model.Name) *coordinationv1.Lease {
	name := fmt.Sprintf("%s-election-%.10x", env.Installation, sha256.Sum256([]byte(service.String())))
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: env.Home, Name: name}}
}

// serviceOf returns the Service that one of our election Leases is about.
func serviceOf(env *controller.Env, l *coordinationv1.Lease) (model.Name, bool) {
	var record model.Record
	if l.Labels[model.ElectionLabel] != env.Installation || json.Unmarshal([]byte(l.Annotations[model.RecordAnnotation]), &record) != nil {
		return model.Name{}, false
	}
	return model.ParseName(record.Service)
}

type reconciler struct {
	*controller.Env
	*controller.Controller[model.Name]

	mu     sync.Mutex
	delays map[model.Name]*proposalDelay
}

// Run records proposals until ctx ends. Every replica runs it, so that a failover
// waits for no leader: they propose the same, and compare-and-swap lets one through.
func Run(ctx context.Context, env *controller.Env) {
	r := &reconciler{Env: env, delays: map[model.Name]*proposalDelay{}}
	r.Controller = controller.New(env, options, r)
	env.Store.Follow(ctx, func(c model.Change) {
		if before, after := c.Sides(); before.Election != nil || after.Election != nil {
			if election, _ := r.proposal(c.Service); election != nil {
				r.Queue.Add(c.Service)
			}
		}
	})
	r.Run(ctx)
}

// proposal returns a Service's election if it has a proposal, and how long that
// must still wait. It must be called for every plan, since the wait depends on them.
func (r *reconciler) proposal(name model.Name) (*model.Election, time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry, ok := r.Store.Get(name)
	if !ok || entry.Election == nil {
		delete(r.delays, name)
		return nil, 0
	}
	now := time.Now()
	if r.delays[name] == nil {
		r.delays[name] = newProposalDelay(entry.Election, now)
	}
	delay := r.delays[name]
	if delay.observe(entry.Outcome, now); entry.Election.Proposal == nil {
		return nil, 0
	}
	if r.Client.Staleness() > 0 {
		delay.lostAPI(now)
	}
	return entry.Election, delay.remaining(now)
}

func (r *reconciler) Reconcile(ctx context.Context, name model.Name) (done reconcile.Result, err error) {
	election, wait := r.proposal(name)
	if election == nil || wait > 0 {
		// Often enough to see an outage that lasts until the wait is over.
		return reconcile.Result{RequeueAfter: min(wait, catchUpTime/2)}, nil
	}
	if err := r.Limiter.Wait(ctx); err != nil {
		return done, err
	}
	lease := leaseOf(r.Env, name)
	if err := r.record(ctx, name, election, lease); err != nil {
		return done, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if delay := r.delays[name]; delay != nil {
		delay.written = lease.ResourceVersion
	}
	r.Log.Debug("recorded an election", zap.Stringer("service", name), zap.String("pod", election.Proposal.Active.Pod))
	return done, nil
}

// record leaves in l the Lease as it was written.
func (r *reconciler) record(ctx context.Context, name model.Name, election *model.Election, l *coordinationv1.Lease) error {
	record, err := json.Marshal(election.Proposal)
	if err != nil {
		return err
	}
	l.ResourceVersion = election.Revision
	l.Labels = map[string]string{model.ElectionLabel: r.Installation}
	l.Annotations = map[string]string{model.RecordAnnotation: string(record)}
	if election.Revision != "" {
		return r.Client.Update(ctx, l)
	}
	createErr := r.Client.Create(ctx, l)
	if !apierrors.IsAlreadyExists(createErr) {
		return createErr
	}
	// Usually another replica was first. But a Lease that was edited so that the
	// planner cannot read it would block the election for good.
	found := leaseOf(r.Env, name)
	if err := r.Client.Get(ctx, client.ObjectKeyFromObject(found), found); err != nil {
		return err
	}
	if service, _ := serviceOf(r.Env, found); service == name {
		return createErr
	}
	l.ResourceVersion = found.ResourceVersion
	return r.Client.Update(ctx, l)
}
