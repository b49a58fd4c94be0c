package writeback

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"

	"github.com/portico-proxy/portico/internal/kube"
)

// job describes one kind of write.
type job struct {
	// subject completes "cannot write ..." in the log.
	subject string
	workers int
	rate    rate.Limit // of writes per second
	burst   int
	// maxBackoff is the longest wait before a failed write is tried again.
	maxBackoff time.Duration
}

const (
	workTimeout = 15 * time.Second
	// forbiddenPause is how often a missing permission is looked for again.
	forbiddenPause = 3 * time.Second
)

// runner works off a queue of keys, never the same key twice at once, and tries
// again after a failure.
type runner[K comparable] struct {
	job     job
	shared  *shared
	work    func(context.Context, K) error
	queue   workqueue.TypedRateLimitingInterface[K]
	limiter *rate.Limiter
	// complain keeps a failure that many keys share from filling the log.
	complain rate.Sometimes

	// A key that was forbidden is parked, and does not run when it is added. One
	// at a time is let out as a scout, and when a scout gets through they all go.
	// So a missing permission costs the API the same however many keys there are.
	mu     sync.Mutex
	parked map[K]bool
	line   []K // the keys of parked, longest there first
	scouts map[K]bool
}

// newRunner returns a runner that must be run, or its queue's goroutine leaks.
func newRunner[K comparable](s *shared, j job, work func(context.Context, K) error) *runner[K] {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[K](50*time.Millisecond, j.maxBackoff)
	return &runner[K]{
		job: j, shared: s, work: work,
		queue:    workqueue.NewTypedRateLimitingQueue(backoff),
		limiter:  rate.NewLimiter(j.rate, j.burst),
		complain: rate.Sometimes{Interval: time.Minute},
		parked:   map[K]bool{}, scouts: map[K]bool{},
	}
}

func (r *runner[K]) add(key K)                       { r.queue.Add(key) }
func (r *runner[K]) addAfter(key K, d time.Duration) { r.queue.AddAfter(key, d) }

// pace waits for the rate limit. work calls it once it knows that it must ask the
// API, so that finding nothing to do is free.
func (r *runner[K]) pace(ctx context.Context) error { return r.limiter.Wait(ctx) }

func (r *runner[K]) run(ctx context.Context) {
	var workers sync.WaitGroup
	for range r.job.workers {
		workers.Go(func() {
			for r.next(ctx) {
			}
		})
	}
	for await(ctx, time.After(forbiddenPause)) {
		r.sendScout()
	}
	r.queue.ShutDown()
	workers.Wait()
}

func (r *runner[K]) next(ctx context.Context) bool {
	key, closed := r.queue.Get()
	if closed || ctx.Err() != nil {
		return false
	}
	defer r.queue.Done(key)
	if r.isParked(key) {
		return true
	}
	bounded, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	switch err := r.work(bounded, key); {
	case err == nil || ctx.Err() != nil:
		r.queue.Forget(key)
		r.succeeded(key)
	case r.shared.denials.meant(bounded, err):
		r.shared.denials.note(r.job, err)
		r.park(key)
	default:
		r.logFailure(err)
		r.queue.AddRateLimited(key)
	}
	return true
}

func (r *runner[K]) logFailure(err error) {
	log := r.shared.Log
	// A lost race is routine, and the watches have told of a lost API.
	if kube.IsWriteConflict(err) || r.shared.Client.Staleness() > 0 {
		log.Debug("a write failed", zap.String("of", r.job.subject), zap.Error(err))
		return
	}
	r.complain.Do(func() { log.Warn("a write of "+r.job.subject+" failed; trying again", zap.Error(err)) })
}

func (r *runner[K]) isParked(key K) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.parked[key]
}

func (r *runner[K]) park(key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.scouts, key)
	r.parked[key], r.line = true, append(r.line, key)
}

func (r *runner[K]) sendScout() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.line) > 0 {
		r.scouts[r.line[0]] = true
		r.release(1)
	}
}

func (r *runner[K]) succeeded(key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.scouts[key] {
		delete(r.scouts, key)
		r.release(len(r.line))
	}
}

// release lets out the first n parked keys. The caller holds mu.
func (r *runner[K]) release(n int) {
	for _, key := range r.line[:n] {
		delete(r.parked, key)
		r.queue.Add(key)
	}
	r.line = slices.Delete(r.line, 0, n)
}
