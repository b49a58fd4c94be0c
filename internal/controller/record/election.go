package record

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
	"github.com/portico-proxy/portico/internal/model"
)

// Clients wait for an election, so its rate only stops a runaway.
var electionOptions = controller.Options{
	Subject: "elections, so active/passive Services get no new active pod",
	Workers: 8, Rate: 500, Burst: 1000, MaxBackoff: time.Second,
}

// Elections have a Lease for each Service.
var Elections = Kind{
	label:  model.ElectionLabel,
	plural: "elections",
	serviceOf: func(installation string, l *coordinationv1.Lease) (model.Name, bool) {
		var stored model.Record
		if l.Labels[model.ElectionLabel] != installation || json.Unmarshal([]byte(l.Annotations[model.RecordAnnotation]), &stored) != nil {
			return model.Name{}, false
		}
		service, ok := model.ParseName(stored.Service)
		return service, ok && l.Name == electionLeaseName(installation, service)
	},
	inUse: func(installation string, o *model.Outcome) []string {
		if o.Election == nil {
			return nil
		}
		return []string{electionLeaseName(installation, o.Service)}
	},
}

func electionLeaseName(installation string, service model.Name) string {
	return fmt.Sprintf("%s-election-%.10x", installation, sha256.Sum256([]byte(service.String())))
}

type elector struct {
	*controller.Controller[model.Name]

	mu     sync.Mutex
	delays map[model.Name]*proposalDelay
}

// RunElections records the proposed pods until ctx ends.
func RunElections(ctx context.Context, env *controller.Env) {
	r := &elector{delays: map[model.Name]*proposalDelay{}}
	r.Controller = controller.New(env, electionOptions, r)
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
func (r *elector) proposal(name model.Name) (*model.Election, time.Duration) {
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

func (r *elector) Reconcile(ctx context.Context, name model.Name) (done reconcile.Result, err error) {
	election, wait := r.proposal(name)
	if election == nil || wait > 0 {
		// Often enough to see an outage that lasts until the wait is over.
		return reconcile.Result{RequeueAfter: min(wait, catchUpTime/2)}, nil
	}
	if err := r.Limiter.Wait(ctx); err != nil {
		return done, err
	}
	written, err := write(ctx, r.Env, Elections, electionLeaseName(r.Installation, name), election.Revision, election.Proposal)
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
