// Package reconcile keeps the plan in step with a cluster or with files.
//
// Sources put the latest fact of each object into an inbox. One goroutine takes
// them out, replans what they touch, and hands the changes on. The package
// knows nothing of Envoy or xDS, and writes nothing to Kubernetes.
package reconcile

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// Source is where objects come from: a Cluster, or Files.
type Source interface {
	// follow feeds the inbox until ctx ends, and calls synced once everything
	// that exists is in it. It retries after every transient error.
	follow(ctx context.Context, in *inbox, synced func()) error
	// load feeds the inbox once, and fails where follow would wait.
	load(ctx context.Context, in *inbox) error
}

// Batch is the result of one pass of the planner.
type Batch struct {
	// Changes are cluster-wide. OnNode has the same Services, in the same order,
	// as this node's Envoy gets them.
	Changes, OnNode []model.Change
	// Since is when the earliest event behind the Batch arrived.
	Since time.Time
}

// Loop owns a planner.
type Loop struct {
	source   Source
	inbox    *inbox
	planner  *plan.Planner
	lookups  *lookups
	synced   chan struct{} // closed once the source has listed everything
	requests chan func()
}

// NewLoop returns a Loop that does nothing until it is Run.
func NewLoop(config plan.Config, source Source, log *zap.Logger) *Loop {
	in := newInbox(&config, log)
	return &Loop{
		source:   source,
		inbox:    in,
		lookups:  newLookups(in),
		planner:  plan.New(config),
		synced:   make(chan struct{}),
		requests: make(chan func()),
	}
}

// Run calls publish with the first complete plan, even an empty one, and then
// with each change, until ctx ends. publish must not wait for I/O.
func (l *Loop) Run(ctx context.Context, publish func(Batch)) error {
	defer l.lookups.stop()
	ended := make(chan error, 1)
	go func() { ended <- l.source.follow(ctx, l.inbox, sync.OnceFunc(func() { close(l.synced) })) }()

	// Half a cluster would look to Envoy like a cluster with half its Services deleted.
	select {
	case err := <-ended:
		return err
	case <-l.synced:
		// Without its addresses, an ExternalName Service would lose those that Envoy has.
		l.awaitAnswers(ctx, answerTimeout)
		publish(l.pass())
	}
	for {
		select {
		case err := <-ended:
			return err
		case handle := <-l.requests:
			handle()
		case <-l.inbox.filled:
			if batch := l.pass(); len(batch.Changes) > 0 {
				publish(batch)
			}
		}
	}
}

// takeFacts moves what the inbox holds to the planner, and returns when the first of it came.
func (l *Loop) takeFacts() time.Time {
	facts, secrets, since := l.inbox.take()
	for name, secret := range secrets {
		l.planner.Set(plan.SecretFact(name, l.inbox.config.Keys.Set(name, secret)))
	}
	for id, fact := range facts {
		l.planner.Set(id, fact)
		l.lookups.follow(id, fact)
	}
	return since
}

// awaitAnswers waits for the first look-up of each external name that the source has listed.
func (l *Loop) awaitAnswers(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	l.takeFacts()
	l.lookups.awaitAnswers(ctx)
}

// pass plans what the inbox holds.
func (l *Loop) pass() Batch {
	since := l.takeFacts()
	changes, onNode := l.planner.Flush()
	return Batch{Changes: changes, OnNode: onNode, Since: since}
}

// Explain asks the running Loop about a Service. It reports false if there is no
// such Service.
func (l *Loop) Explain(ctx context.Context, name model.Name) (e model.Explanation, found bool, err error) {
	err = l.ReadPlanner(ctx, func(p *plan.Planner) { e, found = p.Explain(name) })
	return e, found, err
}

// ReadPlanner calls read between two passes of the running Loop. The next pass waits
// for it, so it must be brief, and it must not change the Planner.
func (l *Loop) ReadPlanner(ctx context.Context, read func(*plan.Planner)) error {
	if !isClosed(l.synced) {
		return errors.New("the first list of Services has not arrived yet")
	}
	done := make(chan struct{})
	select {
	case l.requests <- func() { read(l.planner); close(done) }:
		<-done
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the planner is busy: %w", ctx.Err())
	}
}

// Once plans what the source holds now.
func Once(ctx context.Context, config plan.Config, source Source, log *zap.Logger) (*plan.Planner, error) {
	config.ElectAlone = true // Nothing will write an election Lease.
	_, config.RecordedPortsOnly = source.(Cluster)
	l := NewLoop(config, source, log)
	if err := source.load(ctx, l.inbox); err != nil {
		return nil, err
	}
	defer l.lookups.stop()
	l.awaitAnswers(ctx, loadTimeout)
	l.pass()
	return l.planner, nil
}
