// Package board keeps the latest published Outcome of every Service, for the
// parts of Portico that run beside the planner: the writers and the reports.
//
// One caller posts at a time, and any number read. It knows nothing of
// Kubernetes or of Envoy's protos.
package board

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
	// It is Unpublished while part of that change is still held back.
	Sequence uint64
	// Since is when Sequence last moved.
	Since time.Time
	// Fault says why the Outcome could not be turned into valid resources.
	Fault string
}

// Unpublished is a Sequence that no Envoy ever reaches.
const Unpublished = ^uint64(0)

// Board is safe for concurrent use.
type Board struct {
	synced chan struct{}
	once   sync.Once

	mu        sync.RWMutex
	entries   map[model.Name]Entry
	followers []*func(model.Change)
}

// New returns an empty Board that is not synced.
func New() *Board {
	return &Board{synced: make(chan struct{}), entries: map[model.Name]Entry{}}
}

// Post replaces entries in one step, and then tells the followers. An Entry
// with no Outcome removes its Service.
func (b *Board) Post(entries map[model.Name]Entry) {
	changes := make([]model.Change, 0, len(entries))
	b.mu.Lock()
	for name, entry := range entries {
		changes = append(changes, model.Change{Service: name, Old: b.entries[name].Outcome, New: entry.Outcome})
		if entry.Outcome == nil {
			delete(b.entries, name)
		} else {
			b.entries[name] = entry
		}
	}
	followers := b.followers
	b.mu.Unlock()

	b.once.Do(func() { close(b.synced) })
	for _, notify := range followers {
		for _, change := range changes {
			(*notify)(change)
		}
	}
}

// Follow calls notify for each Service on the Board, as if it were new, and for
// each Entry that is posted until ctx ends. Old and New are the same when only
// the Sequence moved. Most calls run on the planner's goroutine, so they must be
// quick and never block. The first ones may overlap those, or follow a newer
// one: a call says where to look, and Get says what is so.
func (b *Board) Follow(ctx context.Context, notify func(model.Change)) {
	b.mu.Lock()
	b.followers = append(b.followers, &notify)
	b.mu.Unlock()
	context.AfterFunc(ctx, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		// A Post may be walking the old slice.
		b.followers = slices.DeleteFunc(slices.Clone(b.followers), func(f *func(model.Change)) bool { return f == &notify })
	})
	for _, e := range b.All() {
		notify(model.Change{Service: e.Service, New: e.Outcome})
	}
}

// Synced is closed by the first Post, which holds the first complete plan.
// Until then, the absence of a Service means nothing.
func (b *Board) Synced() <-chan struct{} { return b.synced }

// Get returns a Service's Entry.
func (b *Board) Get(name model.Name) (Entry, bool) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	entry, ok := b.entries[name]
	return entry, ok
}

// All returns the entries of one moment, sorted by Service.
func (b *Board) All() []Entry {
	b.mu.RLock()
	entries := slices.Collect(maps.Values(b.entries))
	b.mu.RUnlock()
	slices.SortFunc(entries, func(a, b Entry) int { return a.Service.Compare(b.Service) })
	return entries
}
