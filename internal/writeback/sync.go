package writeback

import (
	"context"
	"sync"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

// together runs jobs side by side, and returns when ctx has ended and they have.
func together(ctx context.Context, jobs ...func(context.Context)) {
	var running sync.WaitGroup
	for _, job := range jobs {
		running.Go(func() { job(ctx) })
	}
	<-ctx.Done()
	running.Wait()
}

// await reports whether c delivered before ctx ended.
func await[T any](ctx context.Context, c <-chan T) bool {
	select {
	case <-c:
		return true
	case <-ctx.Done():
		return false
	}
}

// signal wakes one goroutine. Raising it twice before that is as raising it once.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// table is a map by Service that is safe for concurrent use.
type table[V any] struct {
	mu sync.Mutex
	m  map[model.Name]V
}

func (t *table[V]) get(name model.Name) (V, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	v, ok := t.m[name]
	return v, ok
}

func (t *table[V]) set(name model.Name, v V) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.m == nil {
		t.m = map[model.Name]V{}
	}
	t.m[name] = v
}

func (t *table[V]) forget(name model.Name) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.m, name)
}

func (t *table[V]) names() []model.Name {
	t.mu.Lock()
	defer t.mu.Unlock()
	names := make([]model.Name, 0, len(t.m))
	for name := range t.m {
		names = append(names, name)
	}
	return names
}

// waits times how long Services have been in some state.
type waits struct{ table[time.Time] }

// remaining returns what is left of d, counted from the first call for this
// Service since it was last forgotten.
func (w *waits) remaining(name model.Name, d time.Duration) time.Duration {
	since, ok := w.get(name)
	if !ok {
		since = time.Now()
		w.set(name, since)
	}
	return d - time.Since(since)
}
