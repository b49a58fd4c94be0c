package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestMain(m *testing.M) {
	// One of these limits its rate from a real time, and would sleep for decades on the fake clock.
	utilruntime.ErrorHandlers = nil
	m.Run()
}

var (
	errInternal = apierrors.NewInternalError(errors.New("etcd is down"))
	err403      = apierrors.NewForbidden(corev1.Resource("services"), "", errors.New("no role"))
)

// longestBackoff is the cap of retry with its jitter.
const longestBackoff = 3 * time.Second

// fakeAPI stands below a Client, in place of the network, so that time can be faked.
type fakeAPI struct {
	client.WithWatch

	mu        sync.Mutex
	names     []string // of the Services, which it lists two to a page
	err       error
	unready   bool
	openDelay time.Duration
	requests  int
	events    *watch.RaceFreeFakeWatcher
}

// change edits the fake, and ends its open watch.
func (a *fakeAPI) change(edit func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if edit(); a.events != nil {
		a.events.Stop()
	}
}

func (a *fakeAPI) List(_ context.Context, list client.ObjectList, options ...client.ListOption) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.requests++; a.err != nil {
		return a.err
	}
	page := list.(*corev1.ServiceList)
	first, _ := strconv.Atoi(new(client.ListOptions).ApplyOptions(options).Continue)
	for _, name := range a.names[first:min(first+2, len(a.names))] {
		page.Items = append(page.Items, *service(name))
	}
	if page.ResourceVersion = "1"; first+2 < len(a.names) {
		page.Continue = strconv.Itoa(first + 2)
	}
	return nil
}

func (a *fakeAPI) Watch(context.Context, client.ObjectList, ...client.ListOption) (watch.Interface, error) {
	a.mu.Lock()
	delay := a.openDelay
	a.openDelay = 0
	a.mu.Unlock()
	time.Sleep(delay)

	a.mu.Lock()
	defer a.mu.Unlock()
	if a.requests++; a.err != nil {
		return nil, a.err
	}
	a.events = watch.NewRaceFreeFake()
	return a.events, nil
}

// RoundTrip answers /readyz.
func (a *fakeAPI) RoundTrip(*http.Request) (*http.Response, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.unready {
		return &http.Response{StatusCode: http.StatusInternalServerError, Body: http.NoBody}, nil
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func service(name string) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: "2"}}
}

// runningWatch records the callbacks and the log of a Watch.
type runningWatch struct {
	t      *testing.T
	client *Client
	stop   context.CancelFunc
	calls  chan string
	logs   *observer.ObservedLogs
}

func startWatch(t *testing.T, api *fakeAPI, optional bool) *runningWatch {
	core, logs := observer.New(zap.InfoLevel)
	ctx, stop := context.WithCancel(t.Context())
	w := &runningWatch{t, &Client{WithWatch: api, http: &http.Client{Transport: api}}, stop, make(chan string, 100), logs}
	go Watch[*corev1.Service, string]{
		List: &corev1.ServiceList{}, Optional: optional,
		Parse:     func(s *corev1.Service) string { return s.Name },
		Replace:   func(names []string) { w.calls <- fmt.Sprint("replace ", names) },
		Put:       func(name string) { w.calls <- "put " + name },
		Delete:    func(name string) { w.calls <- "delete " + name },
		Forbidden: func(error) { w.calls <- "forbidden" },
	}.Run(ctx, w.client, zap.New(core))
	return w
}

// after lets time pass, and checks the callbacks since the last check.
func (w *runningWatch) after(d time.Duration, want ...string) {
	w.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	var got []string
	for len(w.calls) > 0 {
		got = append(got, <-w.calls)
	}
	if !slices.Equal(got, want) {
		w.t.Fatalf("got the calls %q, want %q", got, want)
	}
}

func (w *runningWatch) wantHealth(staleness time.Duration, current bool) {
	w.t.Helper()
	if s, c := w.client.Staleness(), w.client.Current(); s != staleness || c != current {
		w.t.Errorf("staleness %v and current %v, want %v and %v", s, c, staleness, current)
	}
}

func (w *runningWatch) wantLog(want ...string) {
	w.t.Helper()
	var got []string
	for _, entry := range w.logs.TakeAll() {
		got = append(got, entry.Message)
	}
	if !slices.Equal(got, want) {
		w.t.Errorf("logged %q, want %q", got, want)
	}
}

func TestWatchListsAllPagesAndThenPassesEventsOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &fakeAPI{names: []string{"a", "b", "c"}}
		w := startWatch(t, api, false)
		w.after(0, "replace [a b c]")
		api.events.Add(service("d"))
		api.events.Modify(service("a"))
		api.events.Delete(service("b"))
		w.after(time.Minute, "put d", "put a", "delete b")

		// The API server ends each watch after some minutes, and that needs no new list.
		api.change(func() {})
		w.after(time.Minute)
		api.events.Add(service("e"))
		w.after(0, "put e")
		w.wantHealth(0, true)
		w.wantLog()
	})
}

func TestWatchListsAgainSoonAfterAnOutage(t *testing.T) {
	for name, err := range map[string]error{"500": errInternal, "connection refused": syscall.ECONNREFUSED} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := &fakeAPI{names: []string{"a"}}
				w := startWatch(t, api, false)
				w.after(time.Minute, "replace [a]")
				api.change(func() { api.err = err })
				w.after(time.Hour)
				w.wantHealth(time.Hour, false)
				w.wantLog("cannot reach the API server; keeping what is known and trying again")

				api.change(func() { api.err, api.names = nil, []string{"b"} })
				w.after(longestBackoff, "replace [b]")
				w.wantHealth(0, true)
				w.wantLog("reached the API server")
			})
		})
	}
}

func TestAWatchThatOpensLateIsStaleAndListsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &fakeAPI{names: []string{"a"}}
		w := startWatch(t, api, false)
		w.after(time.Minute, "replace [a]")
		api.change(func() { api.openDelay, api.names = answerTimeout+2*time.Second, []string{"b"} })
		w.after(answerTimeout + time.Second)
		w.wantHealth(time.Second, false)
		w.after(time.Second+longestBackoff, "replace [b]")
		w.wantHealth(0, true)
	})
}

func TestAnOptionalWatchThatFailsLeavesTheClientCurrent(t *testing.T) {
	for name, err := range map[string]error{"500": errInternal, "403 from an unready server": err403} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := &fakeAPI{err: err, unready: true}
				w := startWatch(t, api, true)
				w.after(longestStart / 2)
				w.wantHealth(0, true)
				w.wantLog("an optional watch fails; keeping what is known and trying again")

				api.change(func() { api.err = nil })
				w.after(longestBackoff, "replace []")
				w.wantLog("an optional watch works again")
			})
		})
	}
}

func TestAForbiddenWatchReportsOnceAndRetriesSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &fakeAPI{err: err403}
		w := startWatch(t, api, false)
		w.after(10*forbiddenPause, "forbidden")
		w.wantHealth(0, false)
		// Each try asks twice.
		if api.requests > 2*10 {
			t.Errorf("%d requests in ten pauses", api.requests)
		}

		api.change(func() { api.err = nil })
		w.after(forbiddenPause+longestBackoff, "replace []")
		w.wantHealth(0, true)
		api.change(func() { api.err = err403 })
		w.after(time.Minute, "forbidden")
		w.wantLog()
	})
}

func TestAWatchThatHasEndedIsNotStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startWatch(t, &fakeAPI{err: errInternal}, false)
		w.after(time.Second)
		w.wantHealth(time.Second, false)
		w.stop()
		w.after(0)
		w.wantHealth(0, true)
	})
}

func TestNoCallbackRunsAfterAWatchHasReturned(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	returned, replaced := make(chan struct{}), make(chan bool, 1)
	Watch[*corev1.Service, string]{
		List: &corev1.ServiceList{},
		Parse: func(*corev1.Service) string {
			cancel()
			select {
			case <-returned:
			case <-time.After(100 * time.Millisecond): // Run is waiting for this list, as it should.
			}
			return ""
		},
		Replace: func([]string) {
			select {
			case <-returned:
				replaced <- false
			default:
				replaced <- true
			}
		},
	}.Run(ctx, &Client{WithWatch: &fakeAPI{names: []string{"a"}}}, zap.NewNop())
	if close(returned); !<-replaced {
		t.Error("Replace was called after Run had returned")
	}
}
