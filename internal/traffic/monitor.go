package traffic

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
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
	// maxPods is how many pods a Failure names.
	maxPods = 4
)

// Monitor keeps the Traffic part of this process's Report. Its fields must be set
// before it runs, and its methods are safe for concurrent use.
type Monitor struct {
	Fleet Fleet
	Store *store.Store
	Acks  func() model.AckState
	Log   *zap.Logger
	// OnChange is called when Traffic may have changed. OnDenied, if set, is called
	// when a Service's source ranges have turned clients away. Neither may block.
	OnChange func()
	OnDenied func(*model.Outcome, []model.Port)

	mu              sync.Mutex
	traffic         model.Traffic
	failures        map[failureKey]failure
	overloadedUntil time.Time
	// intervals has the latest of each Envoy that answered the last poll.
	intervals map[envoyID]interval
}

type failureKey struct {
	service string
	port    model.Port
	kind    model.FailureKind
}

type failure struct {
	until time.Time
	// pods are those at the start, so that the Service's message is written once.
	pods []string
}

// Run polls until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	logFailure := rate.Sometimes{First: 1, Interval: time.Hour}
	poll := func(every time.Duration, ask func(context.Context) error) {
		failedBefore := false // Once is a restart.
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			err := ask(ctx)
			if err != nil && failedBefore && ctx.Err() == nil {
				logFailure.Do(func() { m.Log.Warn("cannot read Envoy's counters, so failing clients go unreported", zap.Error(err)) })
			}
			failedBefore = err != nil
			m.OnChange()
		}, every)
	}
	go poll(time.Second, m.pollProbes)
	poll(pollInterval, m.pollCounters)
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
	m.summarize(now)
}

// Recent returns the stats of all Envoys as of the last poll.
func (m *Monitor) Recent() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	var all []Stats
	for _, i := range m.intervals {
		all = append(all, i.after)
	}
	return sum(all)
}

func (m *Monitor) pollCounters(ctx context.Context) error {
	entries, acks := m.Store.All(), m.Acks()
	all, err := read(ctx, m.Fleet.envoys())
	// An Envoy that has not had a Service yet would say that it has no healthy pod.
	entries = slices.DeleteFunc(entries, func(e store.Entry) bool { return e.Sequence > acks.ByAny })
	m.observe(all, entries, time.Now(), func(clusters []string) map[string]sidecar.Hosts {
		hosts, _ := m.Fleet.Hosts(ctx, clusters) // Without them, no pod is named.
		return hosts
	})
	return err
}

// sighting is a failure that one poll has found.
type sighting struct {
	failureKey
	backend *model.Backend
}

// observe takes in one reading of each Envoy. It is for one goroutine.
func (m *Monitor) observe(all map[envoyID]Stats, entries []store.Entry, now time.Time, hostsOf func(clusters []string) map[string]sidecar.Hosts) {
	intervals, complete := m.nextIntervals(all)
	var seen []sighting
	var healthy []failureKey
	for _, e := range entries {
		for n := range e.Backends {
			b := &e.Backends[n]
			kinds, isHealthy := backendFailures(complete, e.Outcome, b)
			for _, kind := range kinds {
				seen = append(seen, sighting{failureKey{e.Service.String(), b.Port.Port, kind}, b})
			}
			if isHealthy {
				healthy = append(healthy, failureKey{e.Service.String(), b.Port.Port, model.Unhealthy})
			}
		}
		for _, i := range complete {
			if ports := i.denied(e.Outcome); ports != nil && m.OnDenied != nil {
				m.OnDenied(e.Outcome, ports)
			}
		}
	}
	hosts := hostsOf(m.newConnectFailures(seen))

	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range seen {
		m.note(s.failureKey, failingPods(s, hosts[s.backend.Name]), now)
	}
	for _, key := range healthy {
		delete(m.failures, key)
	}
	if slices.ContainsFunc(complete, func(i interval) bool { return i.after.shed > 0 && i.after.shed != i.before.shed }) {
		m.overloadedUntil = now.Add(failureLifetime)
	}
	m.intervals, m.traffic.Counting = intervals, complete != nil
	m.traffic.PassingCount = passingCounts(intervals, entries, m.traffic.PassingCount)
	m.summarize(now)
}

// nextIntervals also lists those that are complete. An Envoy's first reading only
// starts one, since its counters may hold failures of long ago.
func (m *Monitor) nextIntervals(all map[envoyID]Stats) (intervals map[envoyID]interval, complete []interval) {
	intervals = make(map[envoyID]interval, len(all))
	for id, stats := range all {
		last, known := m.intervals[id]
		intervals[id] = interval{before: last.after, after: stats, stalledBefore: last.stalled, stalled: map[string]model.FailureKind{}}
		if known {
			complete = append(complete, intervals[id])
		}
	}
	return intervals, complete
}

// backendFailures also reports whether a Backend with a health check has a pod that passes.
func backendFailures(intervals []interval, o *model.Outcome, b *model.Backend) (kinds []model.FailureKind, healthy bool) {
	wasHealthy := false
	for _, i := range intervals {
		kinds = append(kinds, i.failures(o, b)...)
		healthy, wasHealthy = healthy || i.after.Cluster(b)[Healthy] > 0, wasHealthy || i.before.Cluster(b)[Healthy] > 0
	}
	if b.HealthCheck == nil {
		return kinds, false
	}
	// It takes two readings, because a new pod is not healthy until its first check.
	if intervals != nil && b.HasReady() && !healthy && !wasHealthy {
		kinds = append(kinds, model.Unhealthy)
	}
	return kinds, healthy
}

// newConnectFailures lists the clusters whose pods must be named.
func (m *Monitor) newConnectFailures(seen []sighting) (clusters []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range seen {
		if _, known := m.failures[s.failureKey]; !known && s.namesPods() {
			clusters = append(clusters, s.backend.Name)
		}
	}
	return clusters
}

func (s sighting) namesPods() bool {
	return s.port.Protocol == model.TCP && (s.kind == model.Refused || s.kind == model.TimedOut)
}

func failingPods(s sighting, hosts sidecar.Hosts) (pods []string) {
	for _, e := range s.backend.Endpoints {
		if !s.namesPods() || hosts[e.Address].ConnectFailures == 0 || len(pods) == maxPods {
			continue
		}
		if e.Origin.Pod == "" {
			pods = append(pods, e.Address.String())
		} else {
			pods = append(pods, fmt.Sprintf("%s at %s", e.Origin.Pod, e.Address))
		}
	}
	return pods
}

// note records that a failure was seen. The caller holds mu.
func (m *Monitor) note(key failureKey, pods []string, now time.Time) {
	if m.failures == nil {
		m.failures = map[failureKey]failure{}
	}
	if known, ok := m.failures[key]; ok {
		pods = known.pods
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
	m.traffic.Failures, m.traffic.Overloaded = byService, now.Before(m.overloadedUntil)
}
