package traffic

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/sidecar"
	"github.com/portico-proxy/portico/internal/store"
)

const (
	// pollInterval is how often the counters are read.
	pollInterval = 5 * time.Second
	// failureLifetime is how long a failure is reported after it was last seen.
	failureLifetime = time.Minute
)

// Monitor keeps the Traffic part of this process's Report. Its fields must be set
// before it runs, and its methods are safe for concurrent use.
type Monitor struct {
	Fleet Fleet
	Store *store.Store
	Acks  func() model.AckState
	Log   *zap.Logger
	// OnChange is called when Traffic may have changed. OnDenied, if set, is called
	// when a Service's source ranges have rejected clients. Neither may block.
	OnChange func()
	OnDenied func(*model.Outcome, []model.Port)

	// detailUntil has the clusters whose connects have failed. Only the polling uses it.
	detailUntil map[string]time.Time

	mu sync.Mutex
	// checked has the Services with a health check, and some that had one.
	checked         sets.Set[model.Name]
	traffic         model.Traffic
	failures        map[failureKey]failure
	overloadedUntil time.Time
	// countingUntil outlasts a restart of Envoy, or a reading that fails.
	countingUntil time.Time
	unreadable    int
	// intervals has the latest of each connected Envoy that has answered.
	intervals map[envoyID]interval
}

type failureKey struct {
	service string
	port    model.Port
	kind    model.FailureKind
}

type failure struct {
	until time.Time
	pods  []string
}

// Run polls until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	m.checked = sets.New[model.Name]()
	m.Store.Follow(ctx, func(c model.Change) {
		if c.New != nil && hasHealthCheck(c.New) {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.checked.Insert(c.Service)
		}
	})
	logFailure := rate.Sometimes{First: 1, Interval: time.Hour}
	repeat := func(every time.Duration, ask func(context.Context) error) {
		failedBefore := false // Once is a restart.
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			err := ask(ctx)
			if err != nil && failedBefore && ctx.Err() == nil {
				logFailure.Do(func() { m.Log.Warn("cannot read Envoy's counters, so failing clients go unreported", zap.Error(err)) })
			}
			failedBefore = err != nil
		}, every)
	}
	go repeat(time.Second, m.pollProbes)
	repeat(pollInterval, m.pollCounters)
}

func hasHealthCheck(o *model.Outcome) bool {
	return slices.ContainsFunc(o.Backends, func(b model.Backend) bool { return b.HealthCheck != nil || b.Active == model.Probe })
}

// checkedEntries returns those of the Services with a health check.
func (m *Monitor) checkedEntries() (entries []store.Entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name := range m.checked {
		if e, ok := m.Store.Get(name); ok && hasHealthCheck(e.Outcome) {
			entries = append(entries, e)
		} else {
			m.checked.Delete(name)
		}
	}
	return entries
}

// Traffic returns what is known now. Its maps are read-only.
func (m *Monitor) Traffic() model.Traffic {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.traffic
}

// Restore takes the failures from before a restart, as if they had just been seen.
func (m *Monitor) Restore(earlier model.Traffic) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	for service, failures := range earlier.Failures {
		for _, f := range failures {
			m.note(failureKey{service, f.Port, f.Kind}, f.Pods, now)
		}
	}
	if earlier.Overloaded {
		m.overloadedUntil = now.Add(failureLifetime)
	}
	if earlier.Counting {
		m.countingUntil = now.Add(failureLifetime)
	}
	m.summarize(now)
}

// Unreadable counts the connected Envoys that did not answer the last poll.
func (m *Monitor) Unreadable() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.unreadable
}

// poll is one reading of the Envoys.
type poll struct {
	now       time.Time
	connected []envoyID
	stats     map[envoyID]Stats // of those that answered
	// entries are those of the Services with a health check, or with any counter above zero.
	entries []store.Entry
	// respondedTo is the latest xDS update that an Envoy had before it was read.
	respondedTo uint64
	hostsOf     func(clusters []string) map[string]sidecar.Hosts
}

func (m *Monitor) pollCounters(ctx context.Context) (err error) {
	envoys := m.Fleet.envoys()
	p := poll{connected: slices.Collect(maps.Keys(envoys)), entries: m.checkedEntries(), respondedTo: m.Acks().ByAny}
	p.hostsOf = func(clusters []string) map[string]sidecar.Hosts {
		hosts, _ := m.Fleet.Hosts(ctx, clusters) // Without them, no pod is named.
		return hosts
	}
	p.stats, err = m.nextQuery(p.entries, time.Now()).readAll(ctx, envoys)
	p.now = time.Now()
	counted := sets.New[model.Name]()
	for _, stats := range p.stats {
		counted.Insert(stats.services()...)
	}
	for name := range counted {
		if e, ok := m.Store.Get(name); ok && !hasHealthCheck(e.Outcome) {
			p.entries = append(p.entries, e)
		}
	}
	m.observe(p)
	m.OnChange()
	return err
}

// nextQuery asks for detail on the clusters with a health check, and on those whose
// connects have failed lately.
func (m *Monitor) nextQuery(entries []store.Entry, now time.Time) query {
	maps.DeleteFunc(m.detailUntil, func(_ string, until time.Time) bool { return now.After(until) })
	q := query{detailed: sets.KeySet(m.detailUntil)}
	for _, e := range entries {
		for i := range e.Backends {
			if e.Backends[i].HealthCheck != nil {
				q.detailed.Insert(e.Backends[i].Name)
			}
		}
	}
	return q
}

// hasSettled reports whether the Envoys have had a Service, as it is now, for the
// last two readings. Before that they may just not have checked its pods yet.
func (p poll) hasSettled(e store.Entry) bool {
	return e.Sequence <= p.respondedTo && p.now.Sub(e.Since) > pollInterval
}

// sighting is a failure that one poll has found.
type sighting struct {
	failureKey
	backend *model.Backend
}

// observe takes in a poll. It is for one goroutine.
func (m *Monitor) observe(p poll) {
	if m.detailUntil == nil {
		m.detailUntil = map[string]time.Time{}
	}
	intervals, complete := m.nextIntervals(p)
	seen, recovered := m.findFailures(p, complete)
	hosts := p.hostsOf(m.clustersToName(seen))

	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range seen {
		pods := m.failures[s.failureKey].pods
		if found, asked := hosts[s.backend.Name]; asked && m.lacksPods(s) {
			pods = failingPods(s.backend, found)
		}
		if s.kind != model.Unhealthy || !m.failsToConnect(s.failureKey) {
			m.note(s.failureKey, pods, p.now)
		}
	}
	for _, key := range recovered {
		delete(m.failures, key)
	}
	if slices.ContainsFunc(complete, func(i interval) bool { return i.after.shed > 0 && i.after.shed != i.before.shed }) {
		m.overloadedUntil = p.now.Add(failureLifetime)
	}
	if complete != nil && p.respondedTo > 0 {
		m.countingUntil = p.now.Add(failureLifetime)
	}
	m.intervals, m.unreadable = intervals, len(p.connected)-len(p.stats)
	m.traffic.PassingCount = passingCounts(p, intervals, m.traffic.PassingCount)
	m.summarize(p.now)
}

// nextIntervals also lists those that this poll has completed. An Envoy's first
// reading only starts one, since its counters may hold failures of long ago.
func (m *Monitor) nextIntervals(p poll) (intervals map[envoyID]interval, complete []interval) {
	intervals = make(map[envoyID]interval, len(p.connected))
	for _, id := range p.connected {
		last, known := m.intervals[id]
		stats, answered := p.stats[id]
		if answered {
			intervals[id] = interval{before: last.after, after: stats, stalledBefore: last.stalled, stalled: map[string]model.FailureKind{}}
		} else if known {
			intervals[id] = last // The next answer of a busy Envoy covers the gap.
		}
		if answered && known {
			complete = append(complete, intervals[id])
		}
	}
	return intervals, complete
}

// findFailures also lists the health checks that no longer fail.
func (m *Monitor) findFailures(p poll, intervals []interval) (seen []sighting, recovered []failureKey) {
	for _, e := range p.entries {
		for n := range e.Backends {
			b := &e.Backends[n]
			key := func(kind model.FailureKind) failureKey { return failureKey{e.Service.String(), b.Port.Port, kind} }
			var healthy, wasHealthy bool
			for _, i := range intervals {
				for _, kind := range i.failures(e.Outcome, b) {
					if kind != model.NoPod || p.hasSettled(e) {
						seen = append(seen, sighting{key(kind), b})
					}
				}
				if i.needsDetail(b) {
					m.detailUntil[b.Name] = p.now.Add(failureLifetime)
				}
				healthy = healthy || i.after.Cluster(b)[Healthy] > 0
				wasHealthy = wasHealthy || i.before.Cluster(b)[Healthy] > 0 || !i.hasDetail(b)
			}
			switch {
			case b.HealthCheck == nil:
			case healthy || !b.HasReady():
				recovered = append(recovered, key(model.Unhealthy))
			case intervals != nil && !wasHealthy && p.hasSettled(e): // A new pod is not healthy until its first check.
				seen = append(seen, sighting{key(model.Unhealthy), b})
			}
		}
		for _, i := range intervals {
			if ports := i.denied(e.Outcome); ports != nil && m.OnDenied != nil {
				m.OnDenied(e.Outcome, ports)
			}
		}
	}
	return seen, recovered
}

// failsToConnect reports whether connects fail on a port. Its pods may then pass
// their check, and count as unhealthy only because they are ejected. The caller holds mu.
func (m *Monitor) failsToConnect(key failureKey) bool {
	_, refused := m.failures[failureKey{key.service, key.port, model.Refused}]
	_, timedOut := m.failures[failureKey{key.service, key.port, model.TimedOut}]
	return refused || timedOut
}

// note records that a failure was seen. The caller holds mu.
func (m *Monitor) note(key failureKey, pods []string, now time.Time) {
	if m.failures == nil {
		m.failures = map[failureKey]failure{}
	}
	m.failures[key] = failure{now.Add(failureLifetime), pods}
}

// summarize forgets the old failures and publishes the rest. The caller holds mu.
func (m *Monitor) summarize(now time.Time) {
	maps.DeleteFunc(m.failures, func(_ failureKey, f failure) bool { return !now.Before(f.until) })
	byService := map[string][]model.Failure{}
	for key, f := range m.failures {
		byService[key.service] = append(byService[key.service], model.Failure{Kind: key.kind, Port: key.port, Pods: f.pods})
	}
	for _, failures := range byService {
		slices.SortFunc(failures, func(a, b model.Failure) int { return cmp.Or(a.Port.Compare(b.Port), cmp.Compare(a.Kind, b.Kind)) })
	}
	m.traffic.Failures = byService
	m.traffic.Overloaded, m.traffic.Counting = now.Before(m.overloadedUntil), now.Before(m.countingUntil)
}
