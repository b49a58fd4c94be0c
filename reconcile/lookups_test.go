package reconcile

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// syncedSource leaves the inbox to the test.
type syncedSource struct{}

func (syncedSource) follow(ctx context.Context, _ *inbox, synced func()) error {
	synced()
	<-ctx.Done()
	return nil
}

func (syncedSource) load(context.Context, *inbox) error { return nil }

// namesLoop is a Loop whose DNS the test plays.
type namesLoop struct {
	*Loop
	t *testing.T

	mu sync.Mutex
	// records has an address or "silent" for each name that exists.
	records  map[string]string
	queries  int
	outcomes map[string]*model.Outcome
}

func newNamesLoop(t *testing.T, records map[string]string) *namesLoop {
	config := plan.Config{ExternalNames: true, BackendCIDRs: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}
	l := &namesLoop{Loop: NewLoop(config, syncedSource{}, zap.NewNop()), t: t, records: records, outcomes: map[string]*model.Outcome{}}
	l.lookups.resolve = func(ctx context.Context, _, name string) ([]netip.Addr, error) {
		var record string
		l.locked(func() { record = l.records[name]; l.queries++ })
		switch record {
		case "":
			return nil, &net.DNSError{IsNotFound: true}
		case "silent":
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return []netip.Addr{netip.MustParseAddr(record)}, nil
	}
	return l
}

func (l *namesLoop) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

func (l *namesLoop) start() {
	go func() {
		_ = l.Run(l.t.Context(), func(b Batch) {
			for _, change := range b.Changes {
				l.locked(func() { l.outcomes[change.Service.Name] = change.New })
			}
		})
	}()
}

func (l *namesLoop) setService(name, expose, externalName string) {
	l.inbox.put(itemOf(l.inbox.config.Parse("", &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, Annotations: map[string]string{"portico/expose": expose}},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: externalName, Ports: []corev1.ServicePort{{Port: 80}}},
	})))
}

// expect lets time pass, and checks a Service's addresses and the reasons of its problems.
func (l *namesLoop) expect(after time.Duration, service, want string) {
	l.t.Helper()
	time.Sleep(after)
	synctest.Wait()
	var got []string
	l.locked(func() {
		if o := l.outcomes[service]; o != nil {
			for _, e := range o.Backends[0].Endpoints {
				got = append(got, e.Address.Addr().String())
			}
			for _, p := range o.Problems {
				got = append(got, fmt.Sprint(p.Reason))
			}
		}
	})
	if got := strings.Join(got, " "); got != want {
		l.t.Errorf("%s has %q, want %q", service, got, want)
	}
}

func TestLookupsKeepAnAnswerFresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const refresh = 2 * lookupInterval
		l := newNamesLoop(t, map[string]string{"db.test.": "192.0.2.1", "slow.test.": "silent"})
		l.setService("db", "80", "db.test")
		l.start()
		l.expect(0, "db", "192.0.2.1")

		for _, step := range []struct{ record, want string }{
			{"192.0.2.2", "192.0.2.2"}, {"", "192.0.2.2 LookupFailed"}, {"::ffff:192.0.2.3", "192.0.2.3"}, {"silent", "192.0.2.3 LookupFailed"}, {"192.0.2.4", "192.0.2.4"},
		} {
			l.locked(func() { l.records["db.test."] = step.record })
			l.expect(refresh+lookupTimeout, "db", step.want)
		}

		// The old name serves while the new one is looked up, and no longer.
		l.setService("db", "80", "slow.test")
		l.expect(time.Second, "db", "192.0.2.4")
		l.expect(lookupTimeout, "db", "NoReadyEndpoints")

		l.setService("db", "false", "slow.test")
		l.expect(0, "db", "")
		l.locked(func() { l.queries = 0 })
		time.Sleep(time.Minute)
		l.locked(func() {
			if l.queries > 0 {
				t.Errorf("%d queries for a Service that is not exposed", l.queries)
			}
		})
		l.setService("db", "80", "slow.test")
		l.expect(0, "db", "NoReadyEndpoints")
	})
}

func TestASlowLookupDelaysOnlyTheFirstPlan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newNamesLoop(t, map[string]string{"db.test.": "192.0.2.1", "slow.test.": "silent"})
		l.setService("slow", "81", "slow.test")
		l.setService("db", "80", "db.test")
		l.start()
		l.expect(answerTimeout-time.Second, "db", "")
		l.expect(time.Second, "db", "192.0.2.1")
		l.setService("later", "82", "db.test")
		l.expect(0, "later", "192.0.2.1")
		l.expect(0, "slow", "NoReadyEndpoints")
	})
}
