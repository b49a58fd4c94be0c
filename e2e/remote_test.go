package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

var exported = rig.Annotate("portico/export", "true")

// clusterSecret tells Portico of a remote cluster.
func clusterSecret(env *rig.Env, name, reach, kubeconfig string) *corev1.Secret {
	s := &corev1.Secret{ObjectMeta: env.AtHome().Meta(name), Data: map[string][]byte{"kubeconfig": []byte(kubeconfig)}}
	s.Labels, s.Annotations = map[string]string{"portico/cluster": name}, map[string]string{"portico/reach": reach}
	env.Create(s)
	return s
}

// spanning creates an exposed Service that is served by some clusters.
func spanning(env *rig.Env, name, clusters string, options ...rig.ServiceOption) *rig.Service {
	return env.Service(name, append(options, rig.Expose("true"), rig.Annotate("portico/clusters", clusters))...)
}

func withRemotes(more ...rig.Right) []rig.Right {
	return rig.WithStatus(append(more, rig.May("list,watch", "secrets").AtHome())...)
}

// The second API server goes by several names, each with a Secret of its own.
func TestRemoteClusters(t *testing.T) {
	t.Parallel()
	other := rig.StartCluster(t)
	t.Run("routing", func(t *testing.T) { t.Parallel(); testRemoteRouting(t, other) })
	t.Run("silence", func(t *testing.T) { t.Parallel(); testSilentRemote(t, other) })
	t.Run("restart", func(t *testing.T) { t.Parallel(); testRotationAndRestart(t, other) })
}

func testRemoteRouting(t *testing.T, other *rig.Cluster) {
	root := rig.New(t)
	remote := root.In(other)
	portico := root.Portico(rig.Options{Rights: withRemotes(companionRights()...)})
	portico.Envoy()
	kubeconfig := remote.Account(rig.May("list,watch", "services"), rig.May("list,watch", "endpointslices"), rig.May("list,watch", "nodes")).YAML()
	for name, reach := range map[string]string{"east": "pod", "nodes": "nodeport", "balancer": "loadbalancer"} {
		clusterSecret(root, name, reach, kubeconfig)
	}

	root.Parallel(t, "consent and merge", func(t *testing.T, env *rig.Env) {
		far := remote.For(t)
		here, there := env.Pod("merged", "merged"), far.Pod("merged", "merged")
		s, twin := spanning(env, "merged", "local, east"), far.Service("merged", rig.Ports(rig.TCP("other", 80)))
		port := portico.At(s.NodePort())
		s.WaitCondition("portico/Remotes", "NotExported")
		twin.Edit(exported)
		s.WaitCondition("portico/Remotes", "PortMismatch")
		rig.Reaches(t, port, here)
		twin.Edit(rig.Ports(rig.TCP("", 81)))
		s.WaitCondition("portico/Remotes", "Synced")
		rig.Reaches(t, port, here, there)

		s.Edit(rig.Annotate("portico/clusters", "local=1, east=3"))
		waitReport(t, portico, "explain "+s.String(), "0 %s in east 1 75%% serving", s)
		waitInStep(t, portico, 1)
		checkShares(t, port, 400, map[rig.Backend]float64{here: 25, there: 75})
		twin.Edit(rig.Unannotate("portico/export"))
		rig.Reaches(t, port, here)
	})

	root.Parallel(t, "failover and return", func(t *testing.T, env *rig.Env) {
		far := remote.For(t)
		a, b, there := env.Pod("web-a", "web"), env.Pod("web-b", "web"), far.Pod("web", "web")
		far.Service("web", exported)
		s := spanning(env, "web", "local > east", rig.Annotate("portico/companion", "web-anywhere"))
		port := portico.At(s.NodePort())
		waitReport(t, portico, "explain "+s.String(), "1 %s in east 1 100%% standby", s)
		rig.Reaches(t, port, a, b)
		traffic := rig.Steady(t, port)

		b.SetReady(false)
		rig.Reaches(t, port, a)
		waitCompanion(t, env, "web-anywhere", a)
		a.SetReady(false)
		rig.Reaches(t, port, there)
		waitCompanion(t, env, "web-anywhere", there)
		held := rig.Hold(t, port)
		b.SetReady(true)
		rig.Reaches(t, port, b)
		held.Check()
		traffic.Check()
	})

	root.Parallel(t, "dead data path", func(t *testing.T, env *rig.Env) {
		far := remote.For(t)
		here, there := env.Pod("path", "path"), far.Pod("path", "path")
		far.Service("path", exported)
		s := spanning(env, "path", "east > local")
		port := portico.At(s.NodePort())
		rig.Reaches(t, port, there)
		there.Refuse()
		waitReport(t, portico, "explain "+s.String(), "%s:8080 .* no fails its health check", there)
		rig.Reaches(t, port, here)
		s.WaitCondition("portico/Remotes", "Synced")
		there.Start()
		rig.Reaches(t, port, there)
	})

	root.Parallel(t, "nodeport", func(t *testing.T, env *rig.Env) {
		far := remote.For(t)
		twin := far.Service("by-node", exported)
		busy, idle, down := rig.NewMock(t), rig.NewMock(t), rig.NewMock(t)
		for _, node := range []*rig.Mock{busy, idle, down} {
			node.Listen(twin.NodePort())
		}
		far.Node("idle", idle.Addr)
		far.Node("down", down.Addr, func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionFalse })
		pod := far.Pod("by-node", "by-node", rig.OnNode(far.Node("busy", busy.Addr).Name))
		port := portico.At(spanning(env, "by-node", "nodes").NodePort())
		rig.Reaches(t, port, busy, idle)
		twin.Edit(func(s *corev1.Service) { s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal })
		rig.Reaches(t, port, busy)
		pod.SetReady(false)
		rig.Denied(t, port)
	})

	root.Parallel(t, "loadbalancer", func(t *testing.T, env *rig.Env) {
		far, balancer := remote.For(t), rig.NewMock(t)
		here := env.Pod("balanced", "balanced")
		twin := far.Service("balanced", exported, rig.Selectorless, rig.LoadBalancer(""), rig.Ports(rig.TCP("", rig.MockPort)))
		twin.Slice(rig.Addr(), rig.Addr(), rig.Addr())
		s := spanning(env, "balanced", "local, balancer")
		s.WaitCondition("portico/Remotes", "PortMismatch", "no load balancer")
		far.UpdateStatus(twin.Service, func() { twin.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: balancer.String()}} })
		port := portico.At(s.NodePort())
		rig.Reaches(t, port, here, balancer)
		checkShares(t, port, 400, map[rig.Backend]float64{here: 25, balancer: 75})
	})

	root.Parallel(t, "a companion is not passed on", func(t *testing.T, env *rig.Env) {
		far, own, borrowed := remote.For(t), rig.NewMock(t), rig.NewMock(t)
		twin := far.Service("loop", exported, rig.Selectorless)
		twin.Slice(own.Addr)
		slice := twin.Slice(borrowed.Addr)
		port := portico.At(spanning(env, "loop", "east").NodePort())
		rig.Reaches(t, port, own, borrowed)
		far.Update(slice.EndpointSlice, func() { slice.Labels["portico/companion-by"] = "portico" })
		rig.Reaches(t, port, own)
	})

	root.Parallel(t, "refused and removed Secrets", func(t *testing.T, env *rig.Env) {
		far := remote.For(t)
		there := far.Pod("late", "late")
		far.Service("late", exported)
		s := spanning(env, "late", "west")
		port := portico.At(s.NodePort())
		s.WaitCondition("portico/Remotes", "UnknownCluster", "west is unknown")

		trace := rig.Dir(t) + "/ran"
		program := fmt.Sprintf("exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: touch, args: [%s]}\n    #", trace)
		secret := clusterSecret(env, "west", "pod", strings.Replace(kubeconfig, "token:", program, 1))
		s.WaitCondition("portico/Remotes", "UnknownCluster", "uses exec")
		env.Update(secret, func() { secret.Data["kubeconfig"] = []byte(kubeconfig) })
		rig.Reaches(t, port, there)
		if _, err := os.Stat(trace); err == nil {
			t.Error("the kubeconfig's program was run")
		}
		env.Delete(secret)
		rig.Denied(t, port)
	})
}

// One remote falls silent as a whole. The other keeps its connection alive and
// answers no request, as a gateway does that has lost its API server.
func testSilentRemote(t *testing.T, other *rig.Cluster) {
	root := rig.New(t)
	remote := root.In(other)
	portico := root.Portico(rig.Options{Rights: withRemotes(), Args: []string{"-remote-ttl=8s"}})
	portico.Envoy()
	for name, silence := range map[string]func(*rig.APIProxy) (undo func()){
		"frozen":  func(api *rig.APIProxy) func() { api.Freeze(); return api.Thaw },
		"stalled": func(api *rig.APIProxy) func() { return api.Stall("/") },
	} {
		root.Parallel(t, name, func(t *testing.T, env *rig.Env) {
			far := remote.For(t)
			here, there := env.Pod(name, name), far.Pod(name, name)
			far.Service(name, exported)
			api := far.APIProxy()
			clusterSecret(env, name, "pod", api.Through(far.Account(rig.ReadOnly()...)).YAML())
			s := spanning(env, name, name+" > local")
			port := portico.At(s.NodePort())
			rig.Reaches(t, port, there)
			held, traffic := rig.Hold(t, port), rig.Steady(t, port)

			undo, start := silence(api), time.Now()
			s.WaitCondition("portico/Remotes", "Stale")
			t.Logf("stale after %v", time.Since(start))
			rig.Reaches(t, port, there)
			s.WaitCondition("portico/Remotes", "Expired")
			rig.Reaches(t, port, here)

			added := far.Pod(name+"-added", name)
			undo()
			s.WaitCondition("portico/Remotes", "Synced")
			rig.Reaches(t, port, there, added)
			held.Check()
			traffic.Check()
			if writes := api.Writes(); len(writes) > 0 {
				t.Errorf("Portico wrote to the remote cluster: %v", writes)
			}
		})
	}
}

func testRotationAndRestart(t *testing.T, other *rig.Cluster) {
	env := rig.New(t)
	far := env.In(other)
	there := far.Pod("web", "web")
	far.Service("web", exported)
	api := far.APIProxy()
	credentials := func(backends string) []byte {
		return []byte(api.Through(far.Account(rig.Read("services"), rig.Read(backends))).YAML())
	}
	secret := clusterSecret(env, "east", "pod", string(credentials("endpointslices")))
	rotate := func(kubeconfig []byte) { env.Update(secret, func() { secret.Data["kubeconfig"] = kubeconfig }) }
	// listSlowly returns once Portico, after the action, waits for a list of slices.
	listSlowly := func(action func()) (release func()) {
		const list = "/endpointslices?limit=250"
		asked, release := len(api.Requests(list)), api.Stall(list)
		action()
		rig.Becomes(t, "whether Portico has asked for slices", true, func() bool { return len(api.Requests(list)) > asked })
		return release
	}
	s := spanning(env, "web", "east")
	portico := env.Portico(rig.Options{Rights: withRemotes()})
	portico.Envoy()
	port := portico.At(s.NodePort())
	rig.Reaches(t, port, there)
	traffic := rig.Steady(t, port)

	release := listSlowly(func() { rotate(credentials("endpointslices")) })
	traffic.Await(20)
	release()

	// A remote that never answers does not hold up the start. One that is slow does,
	// even if its Secret changes meanwhile.
	dead := far.APIProxy()
	dead.Freeze()
	clusterSecret(env, "dead", "pod", dead.Through(other.Admin).YAML())
	portico.Kill()
	releaseFirst := listSlowly(portico.Start)
	release = listSlowly(func() { rotate(credentials("endpointslices")) })
	rig.Consistently(t, 5*time.Second, func() error {
		if _, err := portico.Get("/readyz"); err == nil {
			return fmt.Errorf("ready without the endpoints of %s", secret.Name)
		}
		return nil
	})
	releaseFirst()
	release()
	waitInStep(t, portico, 1)

	// With an account that may read only Endpoints, the old slices must not linger.
	rotate(credentials("endpoints"))
	rig.Becomes(t, "whether Portico watches Endpoints", true, func() bool { return len(api.Requests("/endpoints?allowWatch")) > 0 })
	rig.Reaches(t, port, there, far.Pod("added", "web"))
	traffic.Check()
}
