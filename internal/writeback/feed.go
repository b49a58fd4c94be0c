package writeback

import (
	"context"
	"sync"

	"github.com/portico-proxy/portico/internal/board"
	"github.com/portico-proxy/portico/internal/model"
)

// feed passes the Board's changes to writers that come and go with the lead.
type feed struct {
	board *board.Board

	mu        sync.Mutex
	followers map[*func(model.Change)]bool
}

func newFeed(b *board.Board) *feed {
	f := &feed{board: b, followers: map[*func(model.Change)]bool{}}
	b.Subscribe(func(c model.Change) {
		f.mu.Lock()
		defer f.mu.Unlock()
		for notify := range f.followers {
			(*notify)(c)
		}
	})
	return f
}

// follow calls notify for each Service on the Board, as if it were new, and for
// each change until ctx ends. The calls may overlap, and must not block.
func (f *feed) follow(ctx context.Context, notify func(model.Change)) {
	f.mu.Lock()
	f.followers[&notify] = true
	f.mu.Unlock()
	context.AfterFunc(ctx, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.followers, &notify)
	})
	for _, e := range f.board.All() {
		notify(model.Change{Service: e.Service, New: e.Outcome})
	}
}

// sides returns a change's two Outcomes, with an empty one for nil.
func sides(c model.Change) (before, after *model.Outcome) {
	before, after = c.Old, c.New
	if before == nil {
		before = &noOutcome
	}
	if after == nil {
		after = &noOutcome
	}
	return before, after
}

var noOutcome model.Outcome
