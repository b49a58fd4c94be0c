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
}

func lead(t *testing.T) *leader {
	l := &leader{store: store.New(), replicas: map[string]status.Replica{}, start: time.Now()}
	env := &controller.Env{Client: &kube.Client{WithWatch: api{leader: l}}, Store: l.store, Log: zap.NewNop(), Installation: "portico"}
	go Run(t.Context(), env, status.Network{}, func(_ context.Context, update func(map[string]status.Replica)) { l.update = update })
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
