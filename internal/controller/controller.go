// Package controller has what Portico's controllers share. Each of them, in a
// package below this one, is a controller-runtime Reconciler that reads the
// latest Outcome from the store and writes only a difference to Kubernetes.
//
// They run without a manager, which would end the process on a lost Lease, and
// none of them can delay a push to Envoy.
package controller

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/poll"
	"github.com/portico-proxy/portico/internal/store"
)

// Env is what every controller works with.
type Env struct {
	Client *kube.Client
	Store  *store.Store
	Log    *zap.Logger
	// Installation is the installation's name, and Home the namespace of its Leases.
	Installation, Home string
	// Namespaces are those whose Services are in the store. Empty means all.
	Namespaces []string

	logged sync.Map // of the subject and the resource of each denial
}

// LogDenial logs a missing permission, once. The API's error names the verb and
// the resource.
func (e *Env) LogDenial(subject string, err error) {
	key := [2]string{subject}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && status.ErrStatus.Details != nil {
		key[1] = status.ErrStatus.Details.Kind
	}
	if _, logged := e.logged.LoadOrStore(key, true); !logged {
		e.Log.Warn("cannot write "+subject+"; going on without", zap.Error(err))
	}
}

// Options describe one controller.
type Options struct {
	// Subject completes "cannot write ..." in the log.
	Subject string
	Workers int
	Rate    rate.Limit // of writes per second
	Burst   int
	// MaxBackoff is the longest wait before a failed write is tried again.
	MaxBackoff time.Duration
	// Timeout ends one reconcile. Zero means 15 seconds.
	Timeout time.Duration
}

// deniedRetry is how often a missing permission is looked for again.
const deniedRetry = 3 * time.Second

// Controller works off a queue of keys, to which it may be given some before it runs.
type Controller[K comparable] struct {
	*Env
	Queue workqueue.TypedRateLimitingInterface[K]
	// Limiter is for a Reconciler to wait on once it knows that it must ask the
	// API, so that finding nothing to do is free.
	Limiter *rate.Limiter

	options    Options
	reconciler reconcile.TypedReconciler[K]
	// logFailure keeps a failure that many keys share from filling the log.
	logFailure rate.Sometimes

	// denied has the keys that lack a permission, as true until one may be tried
	// again. That is one key each deniedRetry, and all once one succeeds, so their
	// number costs the API nothing.
	mu     sync.Mutex
	denied map[K]bool
}

// New returns a Controller that must be run, or its queue's goroutine leaks.
func New[K comparable](env *Env, o Options, reconciler reconcile.TypedReconciler[K]) *Controller[K] {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[K](50*time.Millisecond, o.MaxBackoff)
	return &Controller[K]{
		Queue: workqueue.NewTypedRateLimitingQueue(backoff), Limiter: rate.NewLimiter(o.Rate, o.Burst),
		Env: env, options: o, reconciler: reconciler,
		logFailure: rate.Sometimes{Interval: time.Minute}, denied: map[K]bool{},
	}
}

// Run reconciles until ctx ends. It runs the watches beside that, and waits for them.
func (c *Controller[K]) Run(ctx context.Context, watches ...func(context.Context)) {
	unmanaged, err := controller.NewTypedUnmanaged(c.options.Subject, controller.TypedOptions[K]{
		Reconciler: reconcile.TypedFunc[K](c.reconcile), MaxConcurrentReconciles: c.options.Workers,
		NewQueue:           func(string, workqueue.TypedRateLimiter[K]) workqueue.TypedRateLimitingInterface[K] { return c.Queue },
		SkipNameValidation: new(true), // Each term as leader makes new controllers.
	})
	Together(ctx, append(watches, c.retryDenied, func(ctx context.Context) {
		if err == nil {
			err = unmanaged.Start(ctx)
		}
		if err != nil {
			c.Log.Error("cannot start the controller of "+c.options.Subject, zap.Error(err))
		}
	})...)
}

func (c *Controller[K]) reconcile(ctx context.Context, key K) (reconcile.Result, error) {
	if c.isDenied(key) {
		return reconcile.Result{}, nil
	}
	limited, cancel := context.WithTimeout(ctx, cmp.Or(c.options.Timeout, 15*time.Second))
	defer cancel()
	result, err := c.reconciler.Reconcile(limited, key)
	denied := c.Client.IsRBACDenial(limited, err)
	c.noteResult(key, denied, err == nil)
	switch {
	case err == nil || ctx.Err() != nil:
	case denied:
		c.LogDenial(c.options.Subject, err)
		return reconcile.Result{}, nil
	case kube.IsWriteConflict(err) || c.Client.Staleness() > 0:
		// A conflict is routine, and the watches have logged that the API is lost.
		c.Log.Debug("a write failed", zap.String("of", c.options.Subject), zap.Error(err))
	default:
		c.logFailure.Do(func() { c.Log.Warn("a write of "+c.options.Subject+" failed; trying again", zap.Error(err)) })
	}
	if pause, asked := errors.AsType[kube.RetryAfterError](err); asked {
		poll.Sleep(ctx, time.Duration(pause)) // The worker waits, since the next key would get the same answer.
	}
	return result, err
}

func (c *Controller[K]) isDenied(key K) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.denied[key]
}

func (c *Controller[K]) noteResult(key K, denied, succeeded bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if denied {
		c.denied[key] = true
	} else if _, retried := c.denied[key]; retried && succeeded {
		delete(c.denied, key)
		for other := range c.denied {
			c.Queue.Add(other)
		}
		clear(c.denied)
	}
}

func (c *Controller[K]) retryDenied(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) {
		c.mu.Lock()
		defer c.mu.Unlock()
		for key := range c.denied { // Any will do, and a map yields them in random order.
			c.denied[key] = false
			c.Queue.Add(key)
			return
		}
	}, deniedRetry)
}

// Together runs jobs side by side, and returns when they all have.
func Together(ctx context.Context, jobs ...func(context.Context)) {
	var running sync.WaitGroup
	for _, job := range jobs {
		running.Go(func() { job(ctx) })
	}
	running.Wait()
}
