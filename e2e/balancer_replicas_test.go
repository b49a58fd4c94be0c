package e2e

import (
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// The times of a Lease, as docs/reference/load-balancers.md gives them.
const (
	replicaRenewal = 5 * time.Second
	replicaExpiry  = 15 * time.Second
)

func TestAddressesOutlastCrashesAndOutages(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	pod, api := env.Pod("a", "web"), env.APIProxy()
	nodes := edgeNodes(t, env, rig.Options{API: api}, "a", "b", "c")
	a, b, c := nodes[0], nodes[1], nodes[2]
	rig.Occupy(t, c.At(81).AddrPort)
	web, blocked := balanced(env, "web", 80), balanced(env, "blocked", 81)
	waitListed(t, web, a.Addr, b.Addr, c.Addr)
	waitListed(t, blocked, a.Addr, b.Addr)
	web.WaitCondition("portico/Exposed", "Serving")
	blocked.WaitCondition("portico/Exposed", "BindFailed")
	unwritten, held := staysUnwritten(web, blocked), rig.Hold(t, a.At(80))

	// A follower that is refused a port, the leader, and an Envoy.
	c.Restart()
	a.Restart()
	b.envoy.Restart()
	for _, n := range nodes {
		waitInStep(t, n.Portico, 1)
	}

	api.Freeze()
	rig.Consistently(t, replicaExpiry+2*time.Second, unwritten)
	b.carries(t, web, pod)
	api.Thaw()

	// Once this is listed, there is a leader that has heard from every replica.
	waitListed(t, balanced(env, "later", 82), a.Addr, b.Addr, c.Addr)
	rig.Must(t, unwritten())
	held.Check()
}

func TestNodesLeaveWithTheirReplicas(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	pod := env.Pod("a", "web")
	web := balanced(env, "web", 80)
	nodes := edgeNodes(t, env, rig.Options{Args: []string{"-drain-timeout=5m"}}, "a", "b", "c")
	a, b, c := nodes[0], nodes[1], nodes[2]
	waitListed(t, web, a.Addr, b.Addr, c.Addr)

	// The held connection keeps the leader draining and renewing, so only the mark
	// on its Lease can unlist it.
	held := rig.Hold(t, a.At(80))
	a.Term()
	waitListed(t, web, b.Addr, c.Addr)
	a.carries(t, web, pod)
	if held.Check(); !a.Running() {
		t.Error("the replica did not wait for its connection")
	}

	leader, follower := b, c
	if len(c.Lines("this replica leads")) > 0 {
		leader, follower = c, b
	}
	follower.Kill()
	waitListed(t, web, leader.Addr)

	// A replica whose node is excluded leads on after the last listed one has stopped.
	env.Update(follower.node, func() { follower.node.Labels[corev1.LabelNodeExcludeBalancers] = "" })
	unwritten := staysUnwritten(web)
	leader.Term()
	follower.Start()
	follower.WaitLog("this replica leads")
	// A leader lets more than one renewal pass before it would write Pending.
	rig.Consistently(t, 2*replicaRenewal, unwritten)

	env.Update(follower.node, func() { delete(follower.node.Labels, corev1.LabelNodeExcludeBalancers) })
	waitListed(t, web, follower.Addr)
}

func TestLoadBalancersBehindOneAddress(t *testing.T) {
	t.Parallel()
	classless := func(s *corev1.Service) { s.Spec.LoadBalancerClass = nil }

	t.Run("publish-address", func(t *testing.T) {
		t.Parallel()
		env, public := rig.New(t), rig.Addr()
		pod := env.Pod("a", "web")
		web, plain := balanced(env, "web", 80), balanced(env, "plain", 81, classless)
		foreign := balanced(env, "foreign", 82, rig.LoadBalancer("example.com/other"))
		unwritten := staysUnwritten(foreign)
		portico := env.Portico(rig.Options{Rights: rig.WithStatus(), Args: []string{
			"-load-balancer-class=" + balancerClass, "-default-load-balancer", "-publish-address=" + public.String() + "," + rig.Addr6().String(),
		}})
		web.WaitCondition("portico/Exposed", "Pending", "No Envoy")
		waitListed(t, web)

		envoy := portico.Envoy()
		for _, s := range []*rig.Service{web, plain} {
			waitListed(t, s, public)
			carries(t, envoy, portico.Addr, s, pod)
		}
		closedAt(t, portico.Addr, 82)
		rig.Must(t, unwritten())
	})

	t.Run("front-service", func(t *testing.T) {
		t.Parallel()
		env := rig.New(t)
		pod := env.Pod("a", "web")
		// The front Service has no class either, and is the cloud's all the same.
		front := env.Service("front", rig.LoadBalancer(""))
		web, dns := balanced(env, "web", 443, classless), balanced(env, "dns", 53, classless)
		portico := env.Portico(rig.Options{
			Rights: rig.WithStatus(rig.May("update,patch", "services").Named(front.Name)),
			Args:   []string{"-default-load-balancer", "-front-service=" + front.String()},
		})
		envoy := portico.Envoy()
		web.WaitCondition("portico/Exposed", "Serving", "until the front Service")

		for _, cloud := range []netip.Addr{rig.Addr(), rig.Addr()} {
			env.UpdateStatus(front.Service, func() {
				front.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: cloud.String()}}
			})
			waitListed(t, web, cloud)
			waitListed(t, dns, cloud)
		}
		carries(t, envoy, portico.Addr, web, pod)
		carries(t, envoy, portico.Addr, dns, pod)
		if ports := front.Refresh().Spec.Ports; len(ports) != 5 {
			t.Errorf("the front Service has %v, want the placeholder and four more", ports)
		}
	})
}
