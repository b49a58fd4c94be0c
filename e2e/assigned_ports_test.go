package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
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
	options := assigning("5000-5209")
	options.API = env.APIProxy()
	first := env.Portico(options)
	waitLeader(t, env, first)
	second := env.Portico(options)
	envoys := []*rig.Envoy{first.Envoy(), second.Envoy()}

	// New Leases are let through a few at a time, so that the kill cannot come too late.
	const newLease = "POST /apis/coordination.k8s.io"
	release := options.API.Stall(newLease)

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
	creating.Wait()
	rig.Becomes(t, "whether assignment is under way", true, func() bool {
		releaseWaiting := release
		release = options.API.Stall(newLease)
		releaseWaiting()
		return len(portRecords(t, env)) >= count/5
	})
	first.Kill()
	if recorded := len(portRecords(t, env)); recorded >= count {
		t.Fatalf("%d numbers were recorded before the leader was killed, so none was left to assign", recorded)
	}
	release()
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

func TestAssignedPortsWithAFullFrontAndForbiddenLeases(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	pod, front := env.Pod("a", "web"), newFront(env, "front", "max-ports", "2")
	env.UpdateStatus(front.Service, func() { front.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}} })
	frontPorts := func() string {
		var numbers []int32
		for _, p := range front.Refresh().Spec.Ports {
			numbers = append(numbers, p.Port)
		}
		return fmt.Sprint(numbers)
	}
	chosen := chosenPort(env, "chosen", 5001)
	portico := env.Portico(behindFronts([]*rig.Service{front}, "-auto-ports=5000-5001"))
	portico.Envoy()
	chosen.WaitCondition(exposedCondition, "Serving")

	t.Log("a full front leaves the Service its number, and takes that once there is room")
	db := chosenPort(env, "db", "auto")
	db.WaitCondition(exposedCondition, "FrontFull", "5000/tcp")
	db.WaitCondition("portico/Claims", "Held", "5000/tcp")
	chosen.Delete()
	db.WaitCondition(exposedCondition, "Serving")
	rig.Becomes(t, "the front's ports", "[9 5000]", frontPorts)
	rig.Reaches(t, portico.At(5000), pod)
	held, version := rig.Hold(t, portico.At(5000)), front.ResourceVersion

	t.Log("without the Leases, render prints no number")
	var roles rbacv1.RoleList
	env.AtHome().List(&roles)
	role, rules := &roles.Items[0], slices.Clone(roles.Items[0].Rules)
	env.Update(role, func() {
		role.Rules = slices.DeleteFunc(role.Rules, func(r rbacv1.PolicyRule) bool { return r.Resources[0] == "leases" })
	})
	rig.Eventually(t, func() error {
		result := rig.Run(t, rig.Command{Path: rig.Binary(t), Args: []string{"render", "-kubeconfig=" + portico.Kubeconfig, "-namespace=" + env.Namespace, "-auto-ports=5000-5001"}})
		if result.Code != 1 || !strings.Contains(result.Stderr, "list the Leases") || strings.Contains(result.Stdout, db.String()) {
			return fmt.Errorf("render: %+v", result)
		}
		return nil
	})

	t.Log("and a replica that starts leaves Envoy and the front as they are")
	portico.Restart()
	portico.WaitLog("nothing is served until their Leases can be read", "forbidden")
	env.Update(role, func() { role.Rules = rules })
	waitInStep(t, portico, 1)
	held.Check()
	if ports := frontPorts(); front.ResourceVersion != version {
		t.Errorf("the front was written, and has the ports %s", ports)
	}
}

func TestAssignedPortsFromFiles(t *testing.T) {
	t.Parallel()
	manifest := func(name, annotation string, mock *rig.Mock) string {
		return strings.Replace(nodePortManifest(name, 30080, mock), `portico/expose: "true"`, annotation, 1)
	}
	// Both Services have 5000 as their first choice, and at a start "a" would get it.
	early, late := rig.NewMock(t), rig.NewMock(t)
	file := rig.File(t, "services.yaml", manifest("b", "portico/expose: auto", early))
	portico := rig.PorticoOnFiles(t, file, rig.Options{Args: []string{"-auto-ports=5000-5001"}})
	portico.Envoy()
	rig.Reaches(t, portico.At(5000), early)

	other := strings.Replace(manifest("a", "portico/expose: auto", late), "30080", "30081", 1)
	writeFile(t, file, manifest("b", "portico/expsoe: auto", early)+other)
	rig.Reaches(t, portico.At(5001), late)
	rig.Closed(t, portico.At(5000))
	writeFile(t, file, manifest("b", "portico/expose: auto", early)+other)
	rig.Reaches(t, portico.At(5000), early)
	rig.Reaches(t, portico.At(5001), late)

	// "c" waits for a number, and does not get that of a Service with a mistake.
	other += strings.Replace(manifest("c", "portico/expose: auto", late), "30080", "30082", 1)
	good := manifest("b", "portico/expose: auto", early)
	for right, wrong := range map[string]string{"{portico/expose: auto}": "portico/expose=auto", "port: 80,": "port: 80, port: 81,"} {
		writeFile(t, file, strings.Replace(good, right, wrong, 1)+other)
		rig.Closed(t, portico.At(5000))
		writeFile(t, file, good+other)
		rig.Reaches(t, portico.At(5000), early)
	}
}
