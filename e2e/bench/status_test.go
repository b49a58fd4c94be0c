package bench

import (
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
)

// backlog is a fleet whose Services get their status all at once.
type backlog struct {
	*fleet
	// written has the status that Portico gives each Service, by namespace.
	written map[string]corev1.ServiceStatus
	// These two are of the last timeUntilServing.
	writes       int
	lastCreation time.Time
	// plain has a ServiceAccount, as Portico does. The API server spends less on an administrator.
	plain client.Client
}

// measureStatus times the status of many new Services, against a plain client that
// sends the same patches with as many in flight.
func measureStatus(t *testing.T, out *figures) {
	s := size()
	f := newFleet(t, newCluster(t, "--enable-priority-and-fairness=true"), s.usual)
	plainClient, err := client.New(f.env.Account(rig.May("patch", "services/status").Everywhere()).Config(), client.Options{})
	rig.Must(t, err)
	b := &backlog{fleet: f, written: map[string]corev1.ServiceStatus{}, plain: plainClient}
	var portico, plain series
	for range s.statusRounds {
		portico = append(portico, b.timePortico(t, f.env.Env(t)))
		plain = append(plain, b.timePlainClient())
	}
	table := out.table("status", "Until "+count(s.usual)+" existing Services have their status", "Time", "Ratio", "Requests answered with 429")
	table.row("A plain client", duration(plain.median()), times(1), "")
	table.row("Portico", duration(portico.median()), times(portico.ratioTo(plain)), "")

	env := f.env.Env(t)
	limitWrites(env)
	limited := b.timePortico(t, env)
	table.row("Portico, where the API server rejects what exceeds its smallest share", duration(limited), times(limited/plain.median()), count(rejections(t, env)))

	b.measureNewServices(t, out)
}

// measureNewServices also runs the plain client beside a Portico that writes nothing. Envoy
// then opens the ports on the same cores, as it must before a Service can be Serving.
func (b *backlog) measureNewServices(t *testing.T, out *figures) {
	written := maps.Clone(b.written)
	createAndPatchAll := func() { b.createAndPatchAll(written) }
	writers := []*struct {
		name         string
		start        func(*testing.T) *rig.Envoy
		create       func()
		whole, after series
	}{
		{name: "A plain client", create: createAndPatchAll},
		{name: "The same, beside a read-only Portico and its Envoy", create: createAndPatchAll, start: func(t *testing.T) *rig.Envoy {
			return startPortico(t, b.fleet, rig.Options{}).Envoy()
		}},
		{name: "Portico", create: b.createAll, start: func(t *testing.T) *rig.Envoy { return b.startPortico(t, b.env.Env(t)) }},
	}
	for range size().statusRounds {
		for _, w := range writers {
			passed := t.Run("new", func(t *testing.T) {
				inParallel(t, len(b.services), func(i int) error { return b.env.Client.Delete(t.Context(), b.services[i]) })
				var envoy *rig.Envoy
				if w.start != nil {
					envoy = w.start(t)
				}
				w.whole = append(w.whole, b.timeUntilServing(w.create))
				w.after = append(w.after, time.Since(b.lastCreation).Seconds())
				if envoy != nil {
					envoy.WaitStat("listener_manager.total_listeners_active", len(b.services)+1) // and the stats port
				}
			})
			if !passed {
				t.FailNow()
			}
		}
	}
	table := out.table("status-new", "Until "+count(len(b.services))+" new Services have their status", "Time", "Ratio", "After the last creation")
	for _, w := range writers {
		table.row(w.name, duration(w.whole.median()), times(w.whole.ratioTo(writers[0].whole)), duration(w.after.median()))
	}
}

// startPortico starts one that writes status, with its Envoy.
func (b *backlog) startPortico(t *testing.T, env *rig.Env) *rig.Envoy {
	plane := env.Portico(rig.Options{AllNamespaces: true, Rights: rig.WithStatus(), Args: b.statusFlags()})
	t.Cleanup(plane.Kill)
	envoy := plane.Envoy()
	t.Cleanup(envoy.Kill)
	return envoy
}

// timePortico starts Portico, and times it from its first write to its last.
func (b *backlog) timePortico(t *testing.T, env *rig.Env) (seconds float64) {
	t.Run("portico", func(t *testing.T) {
		b.emptyStatus()
		seconds = b.timeUntilServing(func() { b.startPortico(t, env) })
	})
	return seconds
}

func (b *backlog) timePlainClient() float64 {
	written := maps.Clone(b.written)
	b.emptyStatus()
	return b.timeUntilServing(func() { b.patchAll(func(s *corev1.Service) corev1.ServiceStatus { return written[s.Namespace] }) })
}

func (b *backlog) createAll() { inParallel(b.t, len(b.services), b.create) }

// createAndPatchAll gives each Service the status for its namespace, once it is created.
func (b *backlog) createAndPatchAll(statuses map[string]corev1.ServiceStatus) {
	created := make(chan *corev1.Service, len(b.services))
	var patches errgroup.Group
	for range inFlight {
		patches.Go(func() (err error) {
			for s := range created {
				err = errors.Join(err, b.patch(s, statuses[s.Namespace]))
			}
			return err
		})
	}
	inParallel(b.t, len(b.services), func(i int) error {
		defer func() { created <- b.services[i] }()
		return b.create(i)
	})
	close(created)
	rig.Must(b.t, patches.Wait())
}

// create makes a deleted Service again.
func (b *backlog) create(i int) error {
	old := b.services[i]
	b.services[i] = &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: old.Namespace, Name: old.Name, Annotations: old.Annotations},
		Spec:       corev1.ServiceSpec{Type: old.Spec.Type, Ports: old.Spec.Ports},
	}
	b.services[i].Spec.Ports[0].NodePort = 0 // Another Service may have it by now.
	return b.env.Client.Create(b.t.Context(), b.services[i])
}

func (b *backlog) patchAll(status func(*corev1.Service) corev1.ServiceStatus) {
	inParallel(b.t, len(b.services), func(i int) error { return b.patch(b.services[i], status(b.services[i])) })
}

// patch changes a Service from the version that was last seen.
func (b *backlog) patch(s *corev1.Service, status corev1.ServiceStatus) error {
	patch := client.MergeFromWithOptions(s.DeepCopy(), client.MergeFromWithOptimisticLock{})
	s.Status = status
	return b.plain.Status().Patch(b.t.Context(), s, patch)
}

func (b *backlog) emptyStatus() {
	inParallel(b.t, len(b.services), func(i int) error {
		return b.env.Client.Get(b.t.Context(), client.ObjectKeyFromObject(b.services[i]), b.services[i])
	})
	b.patchAll(func(*corev1.Service) corev1.ServiceStatus { return corev1.ServiceStatus{} })
}

// timeUntilServing calls write. It returns the seconds from the first change of a
// Service that a watch then brings, until all are Serving.
func (b *backlog) timeUntilServing(write func()) float64 {
	var list corev1.ServiceList
	rig.Must(b.t, b.env.Client.List(b.t.Context(), &list, client.Limit(1)))
	changes, err := b.env.Client.Watch(b.t.Context(), &list, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}})
	rig.Must(b.t, err)
	defer changes.Stop()
	clear(b.written)
	b.writes = 0
	took := make(chan float64, 1)
	go func() {
		defer close(took)
		var first time.Time
		for event := range changes.ResultChan() {
			s, ok := event.Object.(*corev1.Service)
			if !ok || s.Annotations[b.key] == "" {
				continue
			}
			if b.writes++; first.IsZero() {
				first = time.Now()
			}
			if event.Type == watch.Added {
				b.lastCreation = time.Now()
			}
			if meta.IsStatusConditionTrue(s.Status.Conditions, "portico/Exposed") {
				b.written[s.Namespace] = s.Status
			}
			if len(b.written) == len(b.services) {
				took <- time.Since(first).Seconds()
				return
			}
		}
	}()
	write()
	defer time.AfterFunc(2*rig.Patience, changes.Stop).Stop()
	seconds, done := <-took
	if !done {
		b.t.Fatalf("only %d of %d Services are Serving", len(b.written), len(b.services))
	}
	b.t.Logf("%d writes in %s", b.writes, duration(seconds))
	return seconds
}

// limitWrites makes the API server answer 429 to the status writes of an Env's accounts,
// beyond the few at once that are its smallest share.
func limitWrites(env *rig.Env) {
	name := metav1.ObjectMeta{Name: env.Home}
	env.Create(&flowcontrolv1.PriorityLevelConfiguration{ObjectMeta: name, Spec: flowcontrolv1.PriorityLevelConfigurationSpec{
		Type: flowcontrolv1.PriorityLevelEnablementLimited,
		Limited: &flowcontrolv1.LimitedPriorityLevelConfiguration{
			NominalConcurrencyShares: new(int32(1)), BorrowingLimitPercent: new(int32(0)),
			LimitResponse: flowcontrolv1.LimitResponse{Type: flowcontrolv1.LimitResponseTypeReject},
		},
	}})
	env.Create(&flowcontrolv1.FlowSchema{ObjectMeta: name, Spec: flowcontrolv1.FlowSchemaSpec{
		PriorityLevelConfiguration: flowcontrolv1.PriorityLevelConfigurationReference{Name: env.Home},
		Rules: []flowcontrolv1.PolicyRulesWithSubjects{{
			Subjects: []flowcontrolv1.Subject{{
				Kind: flowcontrolv1.SubjectKindServiceAccount, ServiceAccount: &flowcontrolv1.ServiceAccountSubject{Namespace: env.Home, Name: "*"},
			}},
			ResourceRules: []flowcontrolv1.ResourcePolicyRule{{
				Verbs: []string{"*"}, APIGroups: []string{""}, Resources: []string{"services/status"}, Namespaces: []string{"*"},
			}},
		}},
	}})
}

// rejections counts the requests that limitWrites has turned away.
func rejections(t *testing.T, env *rig.Env) (total int) {
	api, err := kubernetes.NewForConfig(env.Admin.Config())
	rig.Must(t, err)
	metrics, err := api.RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
	rig.Must(t, err)
	for line := range strings.Lines(string(metrics)) {
		if strings.HasPrefix(line, fmt.Sprintf("apiserver_flowcontrol_rejected_requests_total{flow_schema=%q", env.Home)) {
			n, err := strconv.Atoi(strings.Fields(line)[1])
			rig.Must(t, err)
			total += n
		}
	}
	return total
}
