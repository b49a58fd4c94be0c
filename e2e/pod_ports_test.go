package e2e

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

func headless(s *corev1.Service) {
	s.Spec.Type, s.Spec.ClusterIP = corev1.ServiceTypeClusterIP, corev1.ClusterIPNone
}

func TestPodPorts(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	options := rig.Options{Rights: rig.WithStatus(rig.May("list,watch", "secrets").Named("secure"))}
	both := replicas{env.Portico(options), env.Portico(options)}
	envoy := both[0].Envoy()
	both[1].Envoy()
	// One after the other, since the last counts Envoy's changes.
	testRedisCluster(t, env, both)
	testTLSOnPodPorts(t, env, both)
	testScalingPodPorts(t, env, both, envoy)
}

func testTLSOnPodPorts(t *testing.T, env *rig.Env, both replicas) {
	ca, pods := rig.NewAuthority(), []*rig.Pod{env.Pod("secure-0", "secure"), env.Pod("secure-1", "secure")}
	env.Create(ca.Secret(env.Meta("secure"), "secure.example.com"))
	env.Service("secure", rig.ClusterIP, rig.Annotate("portico/expose-pods", "7200-7201"), tlsSecret("secure"))
	for n, pod := range pods {
		for _, p := range both {
			rig.Reaches(t, p.At(uint16(7200+n)).TLS(ca.Client("secure.example.com")), pod)
		}
	}
}

func testScalingPodPorts(t *testing.T, env *rig.Env, both replicas, envoy *rig.Envoy) {
	first := env.Pod("app-0", "app")
	app := env.Service("app", headless, rig.Ports(rig.TCP("t", 80), rig.UDP("u", 80)), rig.Annotate("portico/expose-pods", "8000-8001"))
	app.WaitCondition(exposedCondition, "Serving")
	reaches := func(port uint16, pod *rig.Pod) {
		t.Helper()
		for _, p := range both {
			reachesAll(t, []rig.Target{p.At(port), p.At(port).UDP()}, pod)
		}
	}
	reaches(8000, first)
	rig.Denied(t, both[0].At(8001))
	held, listeners := rig.Hold(t, both[0].At(8000)), envoy.Stats(`^listener_manager\.listener_(added|modified|removed)$`)

	second := env.Pod("app-1", "app")
	env.Pod("app-2", "app")
	reaches(8001, second)
	app.WaitCondition(exposedCondition, "Serving", "no port for app-2")
	if text := both[0].Ask("explain", app.String()).Stdout; !regexp.MustCompile(`8001/tcp +PodPort +app-1 `).MatchString(text) {
		t.Errorf("explain does not name the pod of 8001:\n%s", text)
	}
	envoy.WaitStat(fmt.Sprintf("cluster.%s-80_1.membership_healthy", app), 1)

	second.SetReady(false)
	app.WaitCondition(exposedCondition, "NoReadyEndpoints", "8001/tcp", "Not affected: 8000/tcp")
	for _, p := range both {
		rig.Denied(t, p.At(8001))
	}
	second.Delete()
	reaches(8001, env.Pod("app-1", "app"))
	reaches(8000, first)
	held.Check()
	if now := envoy.Stats(`^listener_manager\.listener_(added|modified|removed)$`); len(now) != 3 || !maps.Equal(now, listeners) {
		t.Errorf("scaling changed the listeners' counters from %v to %v", listeners, now)
	}
}

// The nodes announce their ports on the first replica, so that their own traffic and
// every redirect of a client go through it.
func testRedisCluster(t *testing.T, env *rig.Env, both replicas) {
	const firstPort, firstBusPort = 7000, 7100
	env.Service("redis", headless, rig.Annotate("portico/expose-pods", "7000-7005:redis, 7100-7105:bus"),
		rig.Ports(corev1.ServicePort{Name: "redis", Port: 6379}, corev1.ServicePort{Name: "bus", Port: 16379}))
	ask := func(to rig.Target, args ...string) string {
		host, port, _ := strings.Cut(to.String(), ":")
		return strings.TrimSpace(rig.Run(t, rig.Command{Path: rig.Tool(t, "redis-cli"), Args: append([]string{"-c", "-h", host, "-p", port}, args...)}).Stdout)
	}
	var direct []rig.Target
	for n, slots := range [][]string{{"0", "5460"}, {"5461", "10922"}, {"10923", "16383"}} {
		pod := env.Pod(fmt.Sprint("redis-", n), "redis")
		rig.Start(t, rig.Command{Path: rig.Tool(t, "redis-server"), Dir: rig.Dir(t), Args: []string{
			"--bind", pod.Addr.String(), "--protected-mode", "no", "--save", "", "--cluster-enabled", "yes",
			"--cluster-announce-ip", both[0].Addr.String(),
			"--cluster-announce-port", fmt.Sprint(firstPort + n), "--cluster-announce-bus-port", fmt.Sprint(firstBusPort + n),
		}}).WaitLog("Ready to accept connections")
		direct = append(direct, rig.At(pod.Addr, 6379))
		id := ask(direct[n], "cluster", "myid")
		if len(id) != 40 {
			t.Fatalf("the id of node %d is %q", n, id)
		}
		for _, p := range both {
			rig.Becomes(t, fmt.Sprint("the node behind port ", firstPort+n), id, func() string { return ask(p.At(uint16(firstPort+n)), "cluster", "myid") })
		}
		ask(direct[n], slices.Concat([]string{"cluster", "addslotsrange"}, slots)...)
		ask(direct[n], "cluster", "meet", both[0].Addr.String(), fmt.Sprint(firstPort), fmt.Sprint(firstBusPort))
	}
	for _, node := range direct {
		rig.Becomes(t, "whether the cluster has formed", true, func() bool { return strings.Contains(ask(node, "cluster", "info"), "cluster_state:ok") })
	}
	// The keys are in slots 3300, 7365 and 15495: one on each node.
	for n, key := range []string{"b", "c", "a"} {
		ask(both[0].At(firstPort), "set", key, "value of "+key)
		if got, keys := ask(both[1].At(firstPort+1), "get", key), ask(direct[n], "keys", "*"); got != "value of "+key || keys != key {
			t.Errorf("%s is %q, and node %d has the keys %q", key, got, n, keys)
		}
	}
}
