package e2e

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
)

func assigning(ports string) rig.Options {
	return rig.Options{Rights: rig.WithStatus(), Args: []string{"-auto-ports=" + ports, "-publish-address=192.0.2.1"}}
}

// publishedPort returns the port of a Service's first address, or 0.
func publishedPort(s *corev1.Service) uint16 {
	c := meta.FindStatusCondition(s.Status.Conditions, "portico/Address")
	if c == nil {
		return 0
	}
	number, _ := strconv.ParseUint(strings.TrimPrefix(strings.Fields(c.Message)[0], "tcp://192.0.2.1:"), 10, 16)
	return uint16(number)
}

func waitPublishedPort(s *rig.Service) uint16 {
	s.WaitCondition("portico/Address", "Published")
	return publishedPort(s.Service)
}

// portRecords returns the records of the assigned ports, by the name of the Lease.
func portRecords(t *testing.T, env *rig.Env) map[string]string {
	t.Helper()
	var leases coordinationv1.LeaseList
	rig.Must(t, env.Client.List(t.Context(), &leases, client.InNamespace(env.Home), client.MatchingLabels{"portico/assigned-port": "portico"}))
	records := map[string]string{}
	for _, l := range leases.Items {
		records[l.Name] = l.Annotations["portico/record"]
	}
	return records
}

// The range is barely large enough, so that most first choices collide.
func TestManyServicesAskForAPortWhileTheLeaderIsKilled(t *testing.T) {
	t.Parallel()
	const count = 200
	env := rig.New(t)
	pods := []*rig.Pod{env.Pod("a", "app-0"), env.Pod("b", "app-1")}
	first := env.Portico(assigning("5000-5209"))
	waitLeader(t, env, first)
	second := env.Portico(assigning("5000-5209"))
	envoys := []*rig.Envoy{first.Envoy(), second.Envoy()}

	var creating sync.WaitGroup
	for i := range count {
		s := &corev1.Service{ObjectMeta: env.Meta(fmt.Sprint("s", i))}
		for _, option := range []rig.ServiceOption{headless, rig.Expose("auto"), rig.Ports(rig.TCP("", 80)), rig.Selects(fmt.Sprint("app-", i%2))} {
			option(s)
		}
		creating.Go(func() {
			if err := env.Client.Create(t.Context(), s); err != nil {
				t.Error(err)
			}
		})
	}
	rig.Becomes(t, "whether assignment has begun", true, func() bool { return len(portRecords(t, env)) > 0 })
	first.Kill()
	t.Logf("the leader was killed with %d numbers recorded", len(portRecords(t, env)))
	creating.Wait()
	waitLeader(t, env, second)
	first.Start()

	var byNumber map[uint16]string
	rig.Becomes(t, "the number of different ports that are published", count, func() int {
		var services corev1.ServiceList
		env.List(&services)
		byNumber = map[uint16]string{}
		for _, s := range services.Items {
			byNumber[publishedPort(&s)] = s.Name
		}
		delete(byNumber, 0)
		return len(byNumber)
	})
	for number, name := range byNumber {
		i, _ := strconv.Atoi(name[1:])
		for _, p := range []*rig.Portico{first, second} {
			rig.Becomes(t, fmt.Sprint("the pod behind ", p.At(number)), pods[i%2].Addr.String(), func() string {
				pod, _ := p.At(number).Greeting()
				return pod.Addr().String()
			})
		}
	}
	for _, envoy := range envoys {
		listeners := envoy.Listeners()
		for number, name := range byNumber {
			if want := fmt.Sprintf("%s/%s-80:%d", env.Namespace, name, number); listeners[want] == nil {
				t.Errorf("an Envoy lacks the listener %s", want)
			}
		}
		if removed := envoy.Stat("listener_manager.listener_removed"); removed != 0 {
			t.Errorf("%d listeners were removed, so a number was used and then changed", removed)
		}
	}
	rig.Becomes(t, "the number of Leases", count, func() int { return len(portRecords(t, env)) })
}

func TestAssignedPortStays(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	pod := env.Pod("a", "db")
	// A stored format, from a time when the range was another.
	record := func(number int, service, protocols string) string {
		return fmt.Sprintf(`{"number":%d,"service":"%s/%s","servicePort":5432,"protocols":[%s]}`, number, env.Namespace, service, protocols)
	}
	stored := &coordinationv1.Lease{ObjectMeta: env.AtHome().Meta("portico-port-4000")}
	stored.Labels = map[string]string{"portico/assigned-port": "portico"}
	stored.Annotations = map[string]string{"portico/record": record(4000, "db", `"TCP"`)}
	env.Create(stored)
	service := func(name string, ports ...corev1.ServicePort) *rig.Service {
		return env.Service(name, rig.ClusterIP, rig.Selects("db"), rig.Expose("auto"), rig.Ports(append(ports, rig.TCP("pg", 5432))...))
	}
	db := service("db")
	both := startReplicas(t, env, assigning("5000-5000"), assigning("5000-5000"))
	db.WaitCondition("portico/Address", "Published", "tcp://192.0.2.1:4000")
	var held []*rig.Held
	for _, p := range both {
		rig.Reaches(t, p.At(4000), pod)
		held = append(held, rig.Hold(t, p.At(4000)))
	}
	waitRecords := func(want map[string]string) {
		t.Helper()
		rig.Eventually(t, func() error {
			if got := portRecords(t, env); !maps.Equal(got, want) {
				return fmt.Errorf("the records are %v, want %v", got, want)
			}
			return nil
		})
	}

	dual := service("dual", rig.UDP("udp", 5432))
	dual.WaitCondition("portico/Address", "Published", "udp://192.0.2.1:5000 tcp://192.0.2.1:5000")
	reachesAll(t, []rig.Target{both[0].At(5000), both[1].At(5000).UDP()}, pod)
	records := map[string]string{"portico-port-4000": record(4000, "db", `"TCP"`), "portico-port-5000": record(5000, "dual", `"TCP","UDP"`)}
	waitRecords(records)
	late := service("late")
	late.WaitCondition(exposedCondition, "NoFreePort")
	dual.Edit(rig.Expose("auot"))
	dual.WaitCondition(exposedCondition, "InvalidAnnotation")

	// A Lease that is deleted or damaged is written again, and a restart finds it.
	env.Delete(stored)
	waitRecords(records)
	env.Refresh(stored)
	env.Update(stored, func() { stored.Annotations["portico/record"] = "{" })
	waitRecords(records)
	both[1].Term()
	both[1].Wait()
	both[1].Start()
	both[1].WaitReady()
	dual.Edit(rig.Expose("auto"))
	reachesAll(t, []rig.Target{both[0].At(5000).UDP(), both[1].At(5000).UDP()}, pod)

	dual.Delete()
	if number := waitPublishedPort(late); number != 5000 {
		t.Errorf("the Service that waited got %d", number)
	}
	// Choosing the assigned number frees the Lease, and closes no connection.
	db.Edit(rig.Expose("4000:pg"))
	late.Edit(rig.Unannotate("portico/expose"))
	waitRecords(nil)
	for _, h := range held {
		h.Check()
	}
}
