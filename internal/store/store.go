// Package store keeps the latest published Outcome of every Service, for the
// parts of Portico that run beside the planner: the controllers and the reports.
//
// One caller posts at a time, and any number read. It knows nothing of
// Kubernetes or of Envoy's protos.
package store

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

// Entry is a Service's Outcome, with what it takes to tell whether an Envoy has
// seen it.
type Entry struct {
	*model.Outcome
	// Sequence is the number of the xDS update that last changed how the
	// Service is reached: its frontends, or whether a backend has any endpoint.
	// It is Unpublished for an Outcome that has not been posted yet.
	Sequence uint64
	// Since is when Sequence last moved.
	Since time.Time
	// Invalid says why the Outcome could not be turned into valid resources.
	Invalid string
}

// Unpublished is a Sequence that no Envoy ever reaches.
const Unpublished = ^uint64(0)

// Store is safe for concurrent use.
type Store struct {
	synced chan struct{}
	once   sync.Once

	mu        sync.RWMutex
	entries   map[model.Name]Entry
	followers []*func(model.Change)
}

// New returns an empty Store that is not synced.
func New() *Store {
	return &Store{synced: make(chan struct{}), entries: map[model.Name]Entry{}}
}

// Post replaces entries in one step, and then tells the followers. An Entry
// with no Outcome removes its Service.
func (s *Store) Post(entries map[model.Name]Entry) {
	changes := make([]model.Change, 0, len(entries))
	s.mu.Lock()
	for name, entry := range entries {
		changes = append(changes, model.Change{Service: name, Old: s.entries[name].Outcome, New: entry.Outcome})
		if entry.Outcome == nil {
			delete(s.entries, name)
		} else {
			s.entries[name] = entry
		}
	}
	followers := s.followers
	s.mu.Unlock()

	s.once.Do(func() { close(s.synced) })
	for _, notify := range followers {
		for _, change := range changes {
			(*notify)(change)
		}
	}
}

// Follow calls notify for each Service on the Store, as if it were new, and for
// each Entry that is posted until ctx ends. Old and New are the same when only
// the Sequence moved. Most calls run on the planner's goroutine, so they must be
// quick and never block. The first ones may overlap those, or follow a newer
// one: a call says where to look, and Get says what is so.
func (s *Store) Follow(ctx context.Context, notify func(model.Change)) {
	s.mu.Lock()
	s.followers = append(s.followers, &notify)
	existing := make([]*model.Outcome, 0, len(s.entries))
	for _, e := range s.entries {
		existing = append(existing, e.Outcome)
	}
	s.mu.Unlock()
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		// A Post may be walking the old slice.
		s.followers = slices.DeleteFunc(slices.Clone(s.followers), func(f *func(model.Change)) bool { return f == &notify })
	})
	for _, o := range existing {
		notify(model.Change{Service: o.Service, New: o})
	}
}

// Synced is closed by the first Post, which holds the first complete plan.
// Until then, the absence of a Service means nothing.
func (s *Store) Synced() <-chan struct{} { return s.synced }

// Get returns a Service's Entry.
func (s *Store) Get(name model.Name) (Entry, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	entry, ok := s.entries[name]
	return entry, ok
}

// IsSynced reports whether Synced is closed.
func (s *Store) IsSynced() bool {
	select {
	case <-s.synced:
		return true
	default:
		return false
	}
}

// All returns the entries of one moment, sorted by Service.
func (s *Store) All() []Entry {
	s.mu.RLock()
	entries := slices.AppendSeq(make([]Entry, 0, len(s.entries)), maps.Values(s.entries))
	s.mu.RUnlock()
	slices.SortFunc(entries, func(a, b Entry) int { return a.Service.Compare(b.Service) })
	return entries
}

// Names lists, in no order, the Services whose entries pass a test, which must be quick.
func (s *Store) Names(test func(Entry) bool) (names []model.Name) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for name, e := range s.entries {
		if test(e) {
			names = append(names, name)
		}
	}
	return names
}
