package status

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/portico-proxy/portico/internal/controller"
	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/internal/status"
	"github.com/portico-proxy/portico/internal/store"
)

var db = model.Name{Namespace: "ns", Name: "db"}

// leader runs the controller for one Service on a fake clock, and notes when it
// writes what. It stands in for the API, and for the watch that brings a write back.
type leader struct {
	client.SubResourceWriter
	store    *store.Store
	update   func(map[string]status.Replica)
	replicas map[string]status.Replica
	start    time.Time

	mu      sync.Mutex
	service corev1.Service
	writes  []string
	reads   int
	broken  bool // every read fails
	fought  bool // another writer undoes every write
}

func lead(t *testing.T, fronts ...model.Name) *leader {
	l := &leader{store: store.New(), replicas: map[string]status.Replica{}, start: time.Now()}
	env := &controller.Env{Client: &kube.Client{WithWatch: api{leader: l}}, Store: l.store, Log: zap.NewNop(), Installation: "portico"}
	go Run(t.Context(), env, status.Network{FrontNames: fronts}, func(_ context.Context, update func(map[string]status.Replica)) { l.update = update })
	synctest.Wait()
	l.ack(0)
	return l
}

type api struct {
	client.WithWatch
	leader *leader
}

func (a api) Get(_ context.Context, _ client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	a.leader.mu.Lock()
	defer a.leader.mu.Unlock()
	if a.leader.reads++; a.leader.broken {
		return apierrors.NewServiceUnavailable("")
	}
	a.leader.service.DeepCopyInto(object.(*corev1.Service))
	return nil
}

func (api) Create(context.Context, client.Object, ...client.CreateOption) error { return nil }
func (a api) Status() client.SubResourceWriter                                  { return a.leader }

func (l *leader) Patch(_ context.Context, object client.Object, _ client.Patch, _ ...client.SubResourcePatchOption) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if object.GetResourceVersion() != l.service.ResourceVersion {
		return apierrors.NewConflict(corev1.Resource("services"), db.Name, nil)
	}
	l.service = *object.(*corev1.Service)
	l.writes = append(l.writes, fmt.Sprint(time.Since(l.start), " ", l.service.Status.Conditions[0].Reason))
	l.post(func(e *store.Entry) { e.Recorded = plan.ReadStatus("portico", &l.service) })
	if l.fought {
		l.service.Status = corev1.ServiceStatus{}
		l.post(func(e *store.Entry) { e.Recorded = model.Status{} })
	}
	return nil
}

func (l *leader) post(edit func(*store.Entry)) {
	entry, _ := l.store.Get(db)
	outcome := model.Outcome{Service: db, Exposing: true}
	if entry.Outcome != nil {
		outcome = *entry.Outcome
	}
	entry.Outcome = &outcome
	edit(&entry)
	l.store.Post(map[model.Name]store.Entry{db: entry})
}

// change publishes the Service on a port, as an xDS update.
func (l *leader) change(update uint64, port uint16, problems ...model.Problem) {
	l.post(func(e *store.Entry) {
		e.Sequence, e.Since, e.Problems = update, time.Now(), problems
		e.Frontends = []model.Frontend{{Port: model.Port{Number: port, Protocol: model.TCP}, Routes: []model.Route{{}}}}
		e.Backends = []model.Backend{{Endpoints: []model.Endpoint{{}}}}
	})
	synctest.Wait()
}

func (l *leader) report(name string, r status.Replica) {
	l.replicas[name] = r
	l.update(maps.Clone(l.replicas))
	synctest.Wait()
}

func (l *leader) ack(update uint64) {
	l.report("self", status.Replica{Self: true, Alive: true, RespondedTo: update, Report: model.Report{Envoys: 1, State: model.InStep}})
}

func other(rejected ...uint16) status.Replica {
	r := status.Replica{Alive: true, Report: model.Report{Envoys: 1, State: model.InStep}}
	for _, port := range rejected {
		r.Rejected = map[string]model.Rejection{db.String(): {Ports: []model.Port{{Number: port, Protocol: model.TCP}}, Why: "held"}}
	}
	return r
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestWhenStatusIsWritten(t *testing.T) {
	const ms = time.Millisecond
	noPod := model.Problem{Reason: model.NoReadyEndpoints, Message: "no pod"}
	for name, tt := range map[string]struct {
		story func(*leader)
		want  []string
	}{
		"our own ACK, at once": {
			func(l *leader) { l.change(1, 80); pass(20 * ms); l.ack(1) },
			[]string{"20ms Serving"}},
		"a mistake, at once": {
			func(l *leader) { l.change(1, 80, model.Problem{Reason: model.PortInUse}) },
			[]string{"0s PortInUse"}},
		"no ACK, once that has lasted": {
			func(l *leader) { l.change(1, 80); pass(5 * time.Second); l.ack(1) },
			[]string{"3s Pending", "5s Serving"}},
		"a new Service whose pods follow, once": {
			func(l *leader) { l.change(1, 80, noPod); l.ack(1); pass(2 * time.Second); l.change(2, 80); l.ack(2) },
			[]string{"2s Serving"}},
		"each gap in the pods is timed by itself": {
			func(l *leader) {
				l.change(1, 80)
				l.ack(9)
				for range 3 {
					l.change(2, 80, noPod)
					pass(2 * time.Second)
					l.change(3, 80)
				}
				l.change(4, 80, noPod)
			},
			[]string{"0s Serving", "9s NoReadyEndpoints"}},
		"another replica, once the change has settled": {
			func(l *leader) { l.report("other", other()); l.change(1, 80); pass(4 * time.Second); l.change(2, 81) },
			[]string{"3s Serving", "7s Serving"}},
		"a replica that is two seconds late with its NACK": {
			func(l *leader) {
				l.report("other", other())
				l.change(1, 80)
				pass(2 * time.Second)
				l.report("other", other(80))
				pass(8 * time.Second)
				l.report("other", other())
			},
			[]string{"2s BindFailed", "10s Serving"}},
		"a replica that comes with a NACK, and goes": {
			func(l *leader) {
				l.change(1, 80)
				l.ack(1)
				pass(10 * time.Second)
				l.report("other", other(80))
				pass(10 * time.Second)
				delete(l.replicas, "other")
				l.ack(1)
			},
			[]string{"0s Serving", "10s BindFailed", "20s Serving"}},
		"no Envoy, once that has lasted": {
			func(l *leader) {
				l.change(1, 80)
				l.ack(1)
				for range 40 {
					l.report("self", status.Replica{Self: true, Alive: true})
					pass(time.Second)
				}
				l.ack(1)
			},
			[]string{"0s Serving", "30s NoProxy", "40s Serving"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := lead(t)
				tt.story(l)
				pass(time.Minute)
				if diff := cmp.Diff(tt.want, l.writes); diff != "" {
					t.Errorf("(-want +got):\n%s", diff)
				}
			})
		})
	}
}

func TestAFirstWriteReadsOnlyAServiceThatHasChanged(t *testing.T) {
	for version, wantReads := range map[string]int{"7": 0, "8": 1} {
		synctest.Test(t, func(t *testing.T) {
			l := lead(t)
			l.service.ResourceVersion = version
			l.ack(1)
			l.post(func(e *store.Entry) {
				e.UID, e.BlankVersion, e.Problems = "uid", "7", []model.Problem{{Reason: model.PortInUse}}
				l.service.UID = "uid"
			})
			pass(time.Minute)
			if len(l.writes) != 1 || l.reads != wantReads {
				t.Errorf("at version %s: wrote %q after %d reads, want one write after %d", version, l.writes, l.reads, wantReads)
			}
		})
	}
}

func TestFailingWritesSlowDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, entries := lead(t), map[model.Name]store.Entry{}
		l.broken = true
		for i := range 1000 {
			name := model.Name{Namespace: "ns", Name: fmt.Sprint(i)}
			entries[name] = store.Entry{Outcome: &model.Outcome{Service: name, Exposing: true, Problems: []model.Problem{{Reason: model.PortInUse}}}}
		}
		l.store.Post(entries)
		if pass(2 * time.Second); l.reads < 100 || l.reads > 250 {
			t.Errorf("%d attempts in two seconds", l.reads)
		}
	})
}

func TestAFightWithAnotherWriterSlowsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := lead(t)
		l.fought = true
		l.change(1, 80, model.Problem{Reason: model.PortInUse})
		pass(2 * time.Second)
		l.mu.Lock()
		defer l.mu.Unlock()
		if len(l.writes) < 100 || len(l.writes) > 250 {
			t.Errorf("%d writes in two seconds", len(l.writes))
		}
	})
}

// reconciles counts those of all tests so far.
func reconciles(t *testing.T) (total float64) {
	families, err := metrics.Registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, series := range family.Metric {
			if family.GetName() == "controller_runtime_reconcile_total" && series.Label[0].GetValue() == Subject {
				total += series.Counter.GetValue()
			}
		}
	}
	return total
}

func TestAServiceThatHasItsStatusIsReconciledOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, last := lead(t), reconciles(t)
		expect := func(when string, want float64) {
			t.Helper()
			pass(time.Second)
			now := reconciles(t)
			if now-last != want {
				t.Errorf("%s: %v reconciles, want %v", when, now-last, want)
			}
			last = now
		}
		self := status.Replica{Self: true, Alive: true, Report: model.Report{State: model.Settling}}
		l.report("self", self)
		l.post(func(e *store.Entry) {
			e.Sequence, e.Since = 1, time.Now()
			e.Frontends = []model.Frontend{{Port: model.Port{Number: 80, Protocol: model.TCP}, Routes: []model.Route{{}}}}
			e.Backends = []model.Backend{{Endpoints: []model.Endpoint{{}}}}
			e.Recorded.Conditions = model.Conditions{{Type: model.Exposed, True: true, Reason: model.Serving, Message: "Serving 80/tcp."}}
		})
		expect("at the start", 1)
		self.Envoys = 1
		l.report("self", self)
		l.ack(1)
		l.report("other", other())
		pass(time.Minute)
		expect("as Envoy and another replica come", 0)
		l.post(func(e *store.Entry) { e.Backends = []model.Backend{{Endpoints: make([]model.Endpoint, 2)}} })
		l.ack(2)
		expect("for a second pod", 0)
		l.post(func(e *store.Entry) { e.Backends = []model.Backend{{}} })
		expect("when no pod is left, and when that has been written", 2)
	})
}

func TestTheAddressFollowsAPortToAnEarlierFront(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := model.Name{Namespace: "portico", Name: "first"}, model.Name{Namespace: "portico", Name: "second"}
		l := lead(t, first, second)
		postFront := func(name model.Name, host string, numbers ...uint16) {
			front := &model.Front{Service: name, LoadBalancer: true, Hosts: []string{host}, Ports: map[model.Port]model.FrontPort{}}
			for _, number := range numbers {
				front.Ports[model.Port{Number: number, Protocol: model.TCP}] = model.FrontPort{}
			}
			l.store.Post(map[model.Name]store.Entry{name: {Outcome: &model.Outcome{Service: name, Front: front}}})
		}
		expect := func(want string) {
			t.Helper()
			pass(time.Minute)
			entry, _ := l.store.Get(db)
			if address, _ := entry.Recorded.Conditions.Get(model.Address); address.Message != want {
				t.Errorf("the address is %q, want %q", address.Message, want)
			}
		}
		postFront(first, "192.0.2.1")
		postFront(second, "192.0.2.2", 80)
		l.change(1, 80)
		l.ack(1)
		expect("tcp://192.0.2.2:80")
		postFront(first, "192.0.2.1", 80)
		expect("tcp://192.0.2.1:80")
	})
}
