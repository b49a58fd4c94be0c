package writeback

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/portico-proxy/portico/internal/lease"
	"github.com/portico-proxy/portico/internal/model"
)

const (
	// patience is how far the Envoys may trail the latest update and be in step.
	// Under constant churn they never answer the very latest.
	patience = 3 * time.Second
	// breather is the least time between two looks at the Envoys' answers.
	breather = 50 * time.Millisecond

	maxRefusedPorts = 16
	maxRefusalText  = 300
)

// monitor keeps this replica's Report.
type monitor struct {
	*shared
	stopping atomic.Bool
	wake     signal
	// renew and changed are raised when the Report says something new: one for
	// the Lease, one for the status writer. answered is raised on any answer.
	renew, changed, answered signal

	// answers asks the Envoys' ledger at most once for each answer or change of the
	// Board. Asking costs as much as there are refusals, and every Service asks.
	answers atomic.Pointer[func() model.Answers]

	mu       sync.Mutex
	progress progress
	passing  map[string][]string
	latest   lease.Report
}

func newMonitor(s *shared) *monitor {
	m := &monitor{shared: s, wake: newSignal(), renew: newSignal(), changed: newSignal(), answered: newSignal()}
	m.latest = lease.Report{Node: s.NodeName, State: lease.Settling}
	m.forgetAnswers()
	s.Envoys.OnAnswer(func() {
		m.forgetAnswers()
		m.wake.raise()
		m.answered.raise()
	})
	return m
}

func (m *monitor) forgetAnswers() { m.answers.Store(new(sync.OnceValue(m.Envoys.Answers))) }

func (m *monitor) run(ctx context.Context) {
	for await(ctx, time.After(breather)) {
		m.report()
		select {
		case <-ctx.Done():
		case <-m.wake:
		case <-time.After(time.Second):
		}
	}
}

// report looks at the Envoys and returns what is true now.
func (m *monitor) report() lease.Report {
	m.mu.Lock()
	defer m.mu.Unlock()
	answers := m.Envoys.Answers()
	r := lease.Report{
		Node: m.NodeName, Envoys: answers.Envoys, Stopping: m.stopping.Load(),
		State: lease.Settling, Refused: summarize(answers.Refused), Passing: m.passing,
	}
	select {
	case <-m.Board.Synced():
		r.State, r.Age = m.progress.advance(time.Now(), answers, m.Client.Staleness() == 0)
	default:
	}
	if !r.Same(m.latest) {
		m.renew.raise()
		m.changed.raise()
	}
	m.latest = r
	return r
}

// last returns the latest Report, which is cheaper than a new one.
func (m *monitor) last() lease.Report {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.latest
}

// mark is an update, and a time at which it was the latest.
type mark struct {
	update uint64
	at     time.Time
}

// progress follows how far behind the Envoys are.
type progress struct {
	reached, awaited mark
	// steady is when the Envoys were last in step, or first could have been.
	steady time.Time
}

// advance takes the latest answers. informed is false while the replica cannot
// see the cluster, so that its latest update may lack anything.
func (p *progress) advance(now time.Time, a model.Answers, informed bool) (lease.State, time.Duration) {
	if p.steady.IsZero() || !informed {
		p.steady = now
	}
	latest := mark{a.Published, now}
	switch {
	case a.Envoys == 0 || !informed || a.Least < p.reached.update: // the last: an Envoy has just connected
		p.reached, p.awaited = mark{}, latest
	case a.Least >= a.Published:
		p.reached, p.awaited = latest, latest
	case p.awaited.at.IsZero():
		p.awaited = latest
	case a.Least >= p.awaited.update:
		p.reached, p.awaited = p.awaited, latest
	}
	switch age := now.Sub(p.reached.at); {
	case age < patience:
		p.steady = now
		return lease.InStep, age
	case now.Sub(p.steady) < lease.Duration:
		return lease.Settling, 0
	case a.Envoys > 0:
		return lease.Behind, 0
	}
	return lease.NoEnvoy, 0
}

// summarize puts refusals into a Report's form, where that of a shared listener
// appears once and not under each of its Services.
func summarize(refused map[model.Name][]model.Refusal) map[string]lease.Refusal {
	groups := map[string][]model.Refusal{}
	for name, refusals := range refused {
		for _, r := range refusals {
			key := name.String()
			if r.Listener == model.SNIListener || r.Listener == model.TunnelingListener {
				key = r.Listener
			}
			groups[key] = append(groups[key], r)
		}
	}
	summary := make(map[string]lease.Refusal, len(groups))
	for key, refusals := range groups {
		ports, why := map[model.Port]bool{}, refusals[0].Message
		for _, r := range refusals {
			ports[r.Port], why = true, min(why, r.Message)
		}
		delete(ports, model.Port{})
		s := lease.Refusal{Why: model.Text(why, maxRefusalText)}
		for _, port := range slices.SortedFunc(maps.Keys(ports), model.Port.Compare)[:min(len(ports), maxRefusedPorts)] {
			s.Ports = append(s.Ports, port.String())
		}
		summary[key] = s
	}
	return summary
}
