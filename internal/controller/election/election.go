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
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/portico-proxy/portico/internal/controller"
	"github.com/portico-proxy/portico/internal/controller/record"
	"github.com/portico-proxy/portico/internal/model"
)

// Clients wait for an election, so its rate only stops a runaway.
var options = controller.Options{
	Subject: "elections, so active/passive Services get no new active pod",
	Workers: 8, Rate: 500, Burst: 1000, MaxBackoff: time.Second,
}

var leases = record.Kind{
	Label:     model.ElectionLabel,
	Plural:    "elections",
	ServiceOf: serviceOf,
	InUse: func(env *controller.Env, o *model.Outcome) []string {
		if o.Election == nil {
			return nil
		}
		return []string{leaseName(env, o.Service)}
	},
}

func leaseName(env *controller.Env, service model.Name) string {
	return fmt.Sprintf("%s-election-%.10x", env.Installation, sha256.Sum256([]byte(service.String())))
}

func serviceOf(env *controller.Env, l *coordinationv1.Lease) (model.Name, bool) {
	var stored model.Record
	if l.Labels[model.ElectionLabel] != env.Installation || json.Unmarshal([]byte(l.Annotations[model.RecordAnnotation]), &stored) != nil {
		return model.Name{}, false
	}
	service, ok := model.ParseName(stored.Service)
	return service, ok && l.Name == leaseName(env, service)
}

// RunCleanup deletes the Leases of elections that are over, until ctx ends. Only
// the leader runs it.
func RunCleanup(ctx context.Context, env *controller.Env) { leases.RunCleanup(ctx, env) }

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
	written, err := record.Write(ctx, r.Env, leases, leaseName(r.Env, name), election.Revision, election.Proposal)
	if err != nil {
		return done, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if delay := r.delays[name]; delay != nil {
		delay.written = written
	}
	r.Log.Debug("recorded an election", zap.Stringer("service", name), zap.String("pod", election.Proposal.Active.Pod))
	return done, nil
}
