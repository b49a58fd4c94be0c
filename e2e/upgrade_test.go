//go:build upgrade

package e2e

import (
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
)

var previous = flag.String("previous", "", "the portico binary of an earlier release")

// An earlier release and this build are two replicas of one installation, and
// each leads in turn. Then this build takes over the older one's Envoy.
func TestUpgrade(t *testing.T) {
	if *previous == "" {
		t.Fatal("run make test-upgrade PREVIOUS=path/to/portico")
	}
	env := rig.New(t)
	db, pod := newDatabase(t, env), env.Pod("web", "web")
	options := db.options()
	options.Binary = *previous
	old := env.Portico(options)
	oldEnvoy := old.Envoy()
	waitLeader(t, env, old)
	current := env.Portico(db.options())
	current.Envoy()
	both := replicas{old, current}

	// Each replica's Envoy finds a port held, which a leader knows only from its report.
	web := env.Service("web", rig.Expose("true"))
	var blocked []*rig.Service
	for i, p := range both {
		port := rig.Port()
		rig.Occupy(t, netip.AddrPortFrom(p.Addr, port))
		blocked = append(blocked, env.Service(fmt.Sprint("blocked-", i), rig.Selects("web"), rig.Expose(fmt.Sprint(port))))
		blocked[i].WaitCondition(exposedCondition, "BindFailed", fmt.Sprint(port, "/tcp"))
	}
	web.WaitCondition(exposedCondition, "Serving")
	db.WaitCondition(exposedCondition, "Serving")
	db.WaitCondition(activeCondition, "Elected", "db-a")
	unchanged := watchReasons(t, env, web, db.Service, blocked[0], blocked[1])
	frontPorts := slices.Clone(db.front.Refresh().Spec.Ports)
	held := both.hold(t, web, pod)

	for i, turn := range []struct {
		from, to        *rig.Portico
		deposed, active *rig.Pod
	}{{old, current, db.a, db.b}, {current, old, db.b, db.c}} {
		turn.from.Term()
		waitLeader(t, env, turn.to)
		turn.from.Wait()
		turn.from.Start()
		waitInStep(t, turn.from, 1)
		// A leader has heard from every replica after one renewal.
		rig.Consistently(t, replicaRenewal+2*time.Second, unchanged)

		sessions := []*rig.Held{rig.Hold(t, old.At(5432)), rig.Hold(t, current.At(5432))}
		turn.deposed.SetReady(false)
		waitAllClosed(sessions)
		reachesAll(t, []rig.Target{old.At(5432), current.At(5432)}, turn.active)
		db.WaitCondition(activeCondition, "Elected", turn.active.Object.Name+" is active")
		rig.Becomes(t, "the companion's pod", turn.active.String(), func() string { return strings.Join(endpointsOf(env, "db-active"), " ") })
		env.Service(fmt.Sprint("later-", i), rig.Selects("web"), rig.Expose("true")).WaitCondition(exposedCondition, "Serving")
	}

	session := rig.Hold(t, old.At(5432))
	old.Term()
	old.Wait()
	old.Command.Path = rig.Binary(t)
	old.Start()
	waitInStep(t, old, 1)
	rig.Consistently(t, replicaRenewal+2*time.Second, unchanged)
	oldEnvoy.WaitDrained()
	stayOpen(t, append(held, session))

	// Only a session that the new build can still cut off has come through whole.
	db.a.SetReady(true)
	db.c.SetReady(false)
	session.WaitClosed()

	rig.Must(t, unchanged())
	for _, port := range frontPorts {
		if !slices.Contains(db.front.Refresh().Spec.Ports, port) {
			t.Errorf("the front Service had %v, and has %v", port, db.front.Spec.Ports)
		}
	}
}

// watchReasons returns a check that the Services' conditions have kept their
// reasons all along. Another version may reword a message, or add a condition.
func watchReasons(t *testing.T, env *rig.Env, services ...*rig.Service) func() error {
	var list corev1.ServiceList
	env.List(&list)
	before := map[string][]metav1.Condition{}
	for _, s := range services {
		before[s.Name] = slices.Clone(s.Refresh().Status.Conditions)
	}
	watch, err := env.Client.Watch(t.Context(), &corev1.ServiceList{}, &client.ListOptions{
		Namespace: env.Namespace, Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion},
	})
	rig.Must(t, err)
	t.Cleanup(watch.Stop)
	return func() error {
		for {
			select {
			case event := <-watch.ResultChan():
				s, ok := event.Object.(*corev1.Service)
				if !ok {
					return fmt.Errorf("the watch has ended: %v", event)
				}
				for _, was := range before[s.Name] {
					if now := meta.FindStatusCondition(s.Status.Conditions, was.Type); now == nil || now.Reason != was.Reason {
						return fmt.Errorf("%s of %s was %s, and then %v", was.Type, s.Name, was.Reason, now)
					}
				}
			case <-time.After(100 * time.Millisecond):
				return nil
			}
		}
	}
}
