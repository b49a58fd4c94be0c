package replica

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/status"
	"github.com/portico-proxy/portico/internal/store"
)

// Sources are what a Report is made from.
type Sources struct {
	Store *store.Store
	Acks  func() model.AckState
	// Staleness is not zero while the API is out of reach, so that the latest xDS
	// update may lack anything.
	Staleness func() time.Duration
	Traffic   interface {
		Traffic() model.Traffic
		Restore(model.Traffic)
	}
}

// Reporter keeps this process's Report. It is safe for concurrent use.
type Reporter struct {
	sources  Sources
	stopping atomic.Bool
	// Each of these has one reader, and holds at most one signal for it.
	wake, reportChanged, anyChange chan struct{}

	mu       sync.Mutex
	progress progress
	latest   status.Replica
}

// NewReporter returns a Reporter for the Envoys on a node, which may be unknown.
func NewReporter(node string, sources Sources) *Reporter {
	return &Reporter{
		sources: sources,
		wake:    make(chan struct{}, 1), reportChanged: make(chan struct{}, 1), anyChange: make(chan struct{}, 1),
		latest: status.Replica{Report: model.Report{Node: node, State: model.Settling}, Self: true, Alive: true},
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Wake says that an Envoy has come, gone, responded or been polled. It does not block.
func (r *Reporter) Wake() { signal(r.wake) }

// SetStopping says that the process is about to go.
func (r *Reporter) SetStopping() { r.stopping.Store(true) }

// Run refreshes the Report until ctx ends: after Wake, but at most twenty times a
// second, and once a second because its State depends on the time.
func (r *Reporter) Run(ctx context.Context) {
	for ctx.Err() == nil {
		r.Refresh()
		time.Sleep(50 * time.Millisecond)
		select {
		case <-ctx.Done():
		case <-r.wake:
		case <-time.After(time.Second):
		}
	}
}

// Latest returns the result of the last Refresh.
func (r *Reporter) Latest() status.Replica {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest
}

// Refresh looks at the Envoys and returns what is true now.
func (r *Reporter) Refresh() status.Replica {
	r.mu.Lock()
	defer r.mu.Unlock()
	acks, last := r.sources.Acks(), r.latest
	next := last
	next.Envoys, next.RespondedTo, next.Rejected = acks.Envoys, acks.ByAny, acks.Rejected
	next.Stopping, next.Traffic = r.stopping.Load(), r.sources.Traffic.Traffic()
	if r.sources.Store.IsSynced() {
		next.State, next.Age = r.progress.advance(time.Now(), acks, r.sources.Staleness() == 0)
	}
	if next.Envoys > 0 {
		next.NoEnvoySince = time.Time{}
	} else if last.NoEnvoySince.IsZero() {
		next.NoEnvoySince = time.Now()
	}
	if next.State == model.Settling && len(last.Rejected) > 0 {
		// An Envoy that is reconnecting has not repeated its NACKs yet.
		next.Rejected = maps.Clone(last.Rejected)
		maps.Copy(next.Rejected, acks.Rejected)
	}
	r.latest = next
	changed := !sameReport(last.Report, next.Report)
	if changed {
		signal(r.reportChanged)
	}
	if changed || last.RespondedTo != next.RespondedTo {
		signal(r.anyChange)
	}
	return next
}

// restore carries the NACKs and failures from before a restart forward.
func (r *Reporter) restore(earlier model.Report) {
	r.sources.Traffic.Restore(earlier.Traffic)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.latest.State == model.Settling {
		r.latest.Rejected = earlier.Rejected
	}
}

// sameReport ignores Age, which changes all the time.
func sameReport(a, b model.Report) bool {
	return a.Envoys == b.Envoys && a.State == b.State && a.Stopping == b.Stopping &&
		a.SameTraffic(b.Traffic) && maps.EqualFunc(a.Rejected, b.Rejected, model.Rejection.Equal)
}

// update is an xDS update, and a time at which it was the latest.
type update struct {
	number uint64
	at     time.Time
}

// progress follows how far behind the Envoys are. Under constant churn they never
// respond to the very latest update, so it times one update after another.
type progress struct {
	reached, awaited update
	// inStep is when the Envoys were last in step, or first could have been.
	inStep time.Time
}

func (p *progress) advance(now time.Time, acks model.AckState, hasAPI bool) (model.ReplicaState, time.Duration) {
	if p.inStep.IsZero() || !hasAPI {
		p.inStep = now
	}
	latest := update{acks.Published, now}
	switch {
	case acks.Envoys == 0 || !hasAPI || acks.ByAll < p.reached.number: // the last: an Envoy has just connected
		p.reached, p.awaited = update{}, latest
	case acks.ByAll >= acks.Published:
		p.reached, p.awaited = latest, latest
	case p.awaited.at.IsZero():
		p.awaited = latest
	case acks.ByAll >= p.awaited.number:
		p.reached, p.awaited = p.awaited, latest
	}
	switch age := now.Sub(p.reached.at); {
	case age < model.SettleTime:
		p.inStep = now
		return model.InStep, age
	case now.Sub(p.inStep) < model.LeaseDuration:
		return model.Settling, 0
	case acks.Envoys > 0:
		return model.Behind, 0
	}
	return model.NoEnvoy, 0
}
