package controller

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/kube/kubetest"
)

var options = Options{Subject: "tests", Workers: 4, MaxBackoff: 10 * time.Second}

// failing runs 100 keys that fail with err until it is cleared.
type failing struct {
	err            atomic.Pointer[error]
	tried, written atomic.Int32
	logs           *observer.ObservedLogs
	queueAll       func()
}

func startFailing(t *testing.T, err error) *failing {
	core, logs := observer.New(zap.InfoLevel)
	f := &failing{logs: logs}
	f.err.Store(&err)
	c := New(&Env{Client: kubetest.ReadyClient(t), Log: zap.New(core)}, options, reconcile.TypedFunc[int](f.reconcile))
	go c.Run(t.Context())
	synctest.Wait()
	f.queueAll = func() {
		for key := range 100 {
			c.Queue.Add(key)
		}
		synctest.Wait()
	}
	f.queueAll()
	return f
}

func (f *failing) reconcile(context.Context, int) (reconcile.Result, error) {
	f.tried.Add(1)
	if err := f.err.Load(); err != nil {
		return reconcile.Result{}, *err
	}
	f.written.Add(1)
	return reconcile.Result{}, nil
}

func (f *failing) recovers(t *testing.T, within time.Duration) {
	t.Helper()
	f.err.Store(nil)
	time.Sleep(within)
	synctest.Wait()
	if written, lines := f.written.Load(), f.logs.Len(); written != 100 || lines != 1 {
		t.Errorf("%d writes and %d lines in the log, want 100 and 1", written, lines)
	}
}

func TestMissingPermissionCostsLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFailing(t, apierrors.NewForbidden(corev1.Resource("services"), "db", errors.New("cannot patch")))
		f.queueAll()
		time.Sleep(10*deniedRetry + time.Second)
		if tried := f.tried.Load(); tried != 110 {
			t.Errorf("%d attempts, want one for each key and one for each pause", tried)
		}
		f.recovers(t, deniedRetry)
	})
}

func TestFailedWritesAreTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFailing(t, errors.New("timeout"))
		time.Sleep(30 * time.Second)
		f.recovers(t, options.MaxBackoff)
	})
}

// busyAPI answers 429 to a patch, and notes when each came.
type busyAPI struct {
	config
	patches chan time.Time
}

type config = clientcmd.ClientConfig

func (busyAPI) Namespace() (string, bool, error)      { return "default", false, nil }
func (a busyAPI) ClientConfig() (*rest.Config, error) { return &rest.Config{Transport: a}, nil }

func (a busyAPI) RoundTrip(*http.Request) (*http.Response, error) {
	a.patches <- time.Now()
	return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"60"}}, Body: http.NoBody}, nil
}

func TestARetryAfterOutlastsTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := busyAPI{patches: make(chan time.Time, 10)}
		busy, err := kube.New(api)
		if err != nil {
			t.Fatal(err)
		}
		db := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "db"}}
		c := New(&Env{Client: busy, Log: zap.NewNop()}, options, reconcile.TypedFunc[int](func(ctx context.Context, _ int) (reconcile.Result, error) {
			return reconcile.Result{}, busy.Status().Patch(ctx, db, client.MergeFrom(db))
		}))
		c.Queue.Add(0)
		go c.Run(t.Context())
		first, second := <-api.patches, <-api.patches
		if waited := second.Sub(first); waited.Truncate(time.Second) != time.Minute {
			t.Errorf("it waited %v", waited)
		}
	})
}
