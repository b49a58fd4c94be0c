package writeback

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/portico-proxy/portico/internal/kube"
)

// failing runs 100 keys that fail with err until it is cleared.
type failing struct {
	err            atomic.Pointer[error]
	tried, written atomic.Int32
	runner         *runner[int]
	logs           *observer.ObservedLogs
}

func startFailing(t *testing.T, err error) *failing {
	core, logs := observer.New(zap.InfoLevel)
	log, f := zap.New(core), &failing{logs: logs}
	f.err.Store(&err)
	s := &shared{Config: Config{Client: &kube.Client{}, Log: log}, denials: &denials{log: log}}
	s.denials.starting = func(context.Context) bool { return false }
	f.runner = newRunner(s, statusJob, func(context.Context, int) error {
		f.tried.Add(1)
		if err := f.err.Load(); err != nil {
			return *err
		}
		f.written.Add(1)
		return nil
	})
	go f.runner.run(t.Context())
	f.addAll()
	return f
}

func (f *failing) addAll() {
	for key := range 100 {
		f.runner.add(key)
	}
	synctest.Wait()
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
		f.addAll()
		time.Sleep(10*forbiddenPause + time.Second)
		if tried := f.tried.Load(); tried != 110 {
			t.Errorf("%d attempts, want one for each key and one for each pause", tried)
		}
		f.recovers(t, forbiddenPause)
	})
}

func TestFailedWritesAreTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFailing(t, errors.New("timeout"))
		time.Sleep(30 * time.Second)
		f.recovers(t, statusJob.maxBackoff)
	})
}
