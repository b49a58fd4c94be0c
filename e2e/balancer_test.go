package e2e

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// balancerSite is three nodes, with a pod on the first two.
type balancerSite struct {
	*rig.Env
	a, b, c  *edgeNode
	onA, onB *rig.Pod
}

// A node is listed only after its next renewal. So each story first creates its
// Services, and all of them share that wait.
func TestLoadBalancersOnNodes(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	nodes := edgeNodes(t, env, rig.Options{}, "a", "b", "c")
	s := balancerSite{Env: env, a: nodes[0], b: nodes[1], c: nodes[2]}
	s.onA, s.onB = env.Pod("a", "web", rig.OnNode(s.a.node.Name)), env.Pod("b", "web", rig.OnNode(s.b.node.Name))

	for _, story := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"every node", s.everyNode()},
		{"traffic settings", s.trafficSettings()},
		{"local policy", s.localPolicy()},
		{"node selector", s.nodeSelector()},
		{"IP families", s.ipFamilies()},
		{"node addresses", s.nodeAddresses()},
		{"held port", s.heldPort(t)},
		{"contested port", s.contestedPort()},
		{"other classes", s.otherClasses(t)},
	} {
		t.Run(story.name, story.run)
	}
}

func (s balancerSite) all() []netip.Addr { return []netip.Addr{s.a.Addr, s.b.Addr, s.c.Addr} }

func (s balancerSite) everyNode() func(*testing.T) {
	web, ssh := balanced(s.Env, "web", 80), balanced(s.Env, "ssh", 22)
	return func(t *testing.T) {
		waitListed(t, web, s.all()...)
		web.WaitCondition("portico/Exposed", "Serving", "80/tcp", "80/udp")
		for _, n := range []*edgeNode{s.a, s.b, s.c} {
			n.carries(t, web, s.onA, s.onB)
		}
		ssh.WaitCondition("portico/Exposed", "PortReserved")
		waitListed(t, ssh)

		web.Edit(rig.ClusterIP, func(s *corev1.Service) { s.Spec.LoadBalancerClass = nil })
		closedAt(t, s.b.Addr, 80)
		web.WaitCondition("portico/Exposed", "")
	}
}

func (s balancerSite) trafficSettings() func(*testing.T) {
	friend, stranger := rig.Addr(), rig.Addr()
	guarded := balanced(s.Env, "guarded", 81, rig.Annotate("portico/proxy-protocol", "tcp=v1"))
	return func(t *testing.T) {
		to := s.c.At(81)
		rig.Reaches(t, to.From(stranger).UDP(), s.onA, s.onB)
		// Envoy replaces both listeners, on ports that it shares with nobody.
		guarded.Edit(func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = []string{friend.String() + "/32"} })
		rig.Denied(t, to.From(stranger))
		rig.Denied(t, to.From(stranger).UDP())
		rig.Reaches(t, to.From(friend).UDP(), s.onA, s.onB)
		header, err := bufio.NewReader(rig.Hold(t, to.From(friend))).ReadString('\n')
		if want := fmt.Sprintf("PROXY TCP4 %s %s ", friend, s.c.Addr); !strings.HasPrefix(header, want) {
			t.Errorf("the pod got %q (%v), want %q", header, err, want)
		}
	}
}

func (s balancerSite) localPolicy() func(*testing.T) {
	onA, onB := s.Pod("local-a", "local", rig.OnNode(s.a.node.Name)), s.Pod("local-b", "local", rig.OnNode(s.b.node.Name))
	local := balanced(s.Env, "local", 82, rig.Selects("local"), func(s *corev1.Service) {
		s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	})
	return func(t *testing.T) {
		waitListed(t, local, s.a.Addr, s.b.Addr)
		s.a.carries(t, local, onA)
		s.b.carries(t, local, onB)
		rig.Denied(t, s.c.At(82))

		// Clients that still have the address are served until the pod is gone.
		onC := s.Pod("local-c", "local", rig.OnNode(s.c.node.Name))
		onB.Terminate()
		waitListed(t, local, s.a.Addr, s.c.Addr)
		s.c.carries(t, local, onC)
		s.b.carries(t, local, onB)
		onB.Delete()
		rig.Denied(t, s.b.At(82))
	}
}

func (s balancerSite) nodeSelector() func(*testing.T) {
	picky := balanced(s.Env, "picky", 83, rig.Annotate("portico/node-selector", "tier in (edge, dmz)"))
	return func(t *testing.T) {
		picky.WaitCondition("portico/Exposed", "Pending", "portico/node-selector")
		s.Update(s.b.node, func() { s.b.node.Labels["tier"] = "dmz" })
		waitListed(t, picky, s.b.Addr)
		s.b.carries(t, picky, s.onA, s.onB)
		closedAt(t, s.a.Addr, 83)

		picky.Edit(rig.Annotate("portico/node-selector", "tier in ("))
		picky.WaitCondition("portico/Exposed", "InvalidAnnotation", "portico/node-selector")
		waitListed(t, picky)
		closedAt(t, s.b.Addr, 83)
	}
}

func (s balancerSite) ipFamilies() func(*testing.T) {
	four := balanced(s.Env, "four", 84)
	six := balanced(s.Env, "six", 85, rig.Families(corev1.IPv6Protocol))
	return func(t *testing.T) {
		sixes := []netip.Addr{s.a.addr6, s.b.addr6, s.c.addr6}
		waitListed(t, four, s.all()...)
		waitListed(t, six, sixes...)
		gainsAndLosesAFamily(t, four, s.b.envoy, s.b.Addr, s.b.addr6, append(sixes, s.all()...), s.onA, s.onB)
		gainsAndLosesAFamily(t, six, s.b.envoy, s.b.addr6, s.b.Addr, append(sixes, s.all()...), s.onA, s.onB)
	}
}

// gainsAndLosesAFamily makes a Service dual-stack and single-stack again, while
// clients use its first family.
func gainsAndLosesAFamily(t *testing.T, s *rig.Service, e *rig.Envoy, first, second netip.Addr, dual []netip.Addr, pods ...rig.Backend) {
	t.Helper()
	port, family := uint16(s.Spec.Ports[0].Port), s.Spec.IPFamilies[0]
	other := map[corev1.IPFamily]corev1.IPFamily{corev1.IPv4Protocol: corev1.IPv6Protocol, corev1.IPv6Protocol: corev1.IPv4Protocol}[family]
	carries(t, e, first, s, pods...)
	held, session := rig.Hold(t, rig.At(first, port)), rig.Hold(t, rig.At(first, port).UDP())

	s.Edit(rig.Families(family, other))
	waitListed(t, s, dual...)
	carries(t, e, second, s, pods...)

	s.Edit(rig.Families(family), func(s *corev1.Service) {
		s.Spec.IPFamilyPolicy, s.Spec.ClusterIPs = new(corev1.IPFamilyPolicySingleStack), s.Spec.ClusterIPs[:1]
	})
	closedAt(t, second, port)
	var single []netip.Addr
	for _, addr := range dual {
		if addr.Is4() == first.Is4() {
			single = append(single, addr)
		}
	}
	waitListed(t, s, single...)
	e.WaitDrained()
	held.Check()
	session.Check()
}

func (s balancerSite) nodeAddresses() func(*testing.T) {
	web := balanced(s.Env, "addressed", 86)
	return func(t *testing.T) {
		waitListed(t, web, s.all()...)
		held := rig.Hold(t, s.b.At(86))
		b, c := s.b.node, s.c.node

		external, annotated := rig.Addr(), rig.Addr()
		s.UpdateStatus(b, func() { nodeAddress(corev1.NodeExternalIP, external)(b) })
		waitListed(t, web, external)
		carries(t, s.b.envoy, external, web, s.onA, s.onB)

		s.Update(c, func() { c.Annotations = map[string]string{"portico/address": annotated.String()} })
		waitListed(t, web, external, annotated)
		carries(t, s.c.envoy, annotated, web, s.onA, s.onB)

		// Now no listed node has an ExternalIP.
		s.Update(b, func() { b.Labels[corev1.LabelNodeExcludeBalancers] = "" })
		waitListed(t, web, s.a.Addr, annotated)

		s.UpdateStatus(b, func() { b.Status.Addresses = b.Status.Addresses[:2] })
		s.Update(b, func() { delete(b.Labels, corev1.LabelNodeExcludeBalancers) })
		s.Update(c, func() { c.Annotations = nil })
		waitListed(t, web, s.all()...)
		closedAt(t, external, 86)
		s.b.envoy.WaitDrained()
		held.Check()
	}
}

func (s balancerSite) heldPort(t *testing.T) func(*testing.T) {
	freeTCP := holdWillingly(t, "tcp", s.b.At(87).AddrPort)
	freeUDP := holdWillingly(t, "udp", s.c.At(87).AddrPort)
	blocked, beside := balanced(s.Env, "blocked", 87), balanced(s.Env, "beside", 88)
	return func(t *testing.T) {
		blocked.WaitCondition("portico/Exposed", "BindFailed", "87/tcp", "87/udp", s.b.node.Name, s.c.node.Name, "in use")
		waitListed(t, beside, s.all()...)
		waitListed(t, blocked, s.a.Addr)
		s.a.carries(t, blocked, s.onA, s.onB)

		freeTCP()
		freeUDP()
		waitListed(t, blocked, s.all()...)
		blocked.WaitCondition("portico/Exposed", "Serving")
		s.b.carries(t, blocked, s.onA, s.onB)
		s.c.carries(t, blocked, s.onA, s.onB)
	}
}

// holdWillingly binds a port as a host process that would share it, as another
// Envoy or dnsmasq does.
func holdWillingly(t *testing.T, network string, addr netip.AddrPort) (free func()) {
	t.Helper()
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			rig.Must(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
			rig.Must(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1))
		})
	}}
	var socket interface{ Close() error }
	var err error
	if network == "udp" {
		socket, err = config.ListenPacket(context.Background(), network, addr.String())
	} else {
		socket, err = config.Listen(context.Background(), network, addr.String())
	}
	rig.Must(t, err)
	free = func() { _ = socket.Close() }
	t.Cleanup(free)
	return free
}

func (s balancerSite) contestedPort() func(*testing.T) {
	// The older Service comes to the port later, so age alone would choose wrongly.
	heir := s.Pod("heir", "heir")
	older := balanced(s.Env, "older", 90, rig.Selects("heir"))
	return func(t *testing.T) {
		rig.Becomes(t, "whether ages, in seconds, will differ", true, func() bool { return time.Since(older.CreationTimestamp.Time) > time.Second })
		holder := balanced(s.Env, "holder", 89)
		holder.WaitCondition("portico/Claims", "Held", "89/tcp", "89/udp")
		older.Edit(rig.Ports(rig.TCP("tcp", 89), rig.UDP("udp", 89)))
		older.WaitCondition("portico/Exposed", "PortInUse", holder.String())
		waitListed(t, older)

		s.c.Restart()
		waitInStep(t, s.c.Portico, 1)
		for _, n := range []*edgeNode{s.a, s.b, s.c} {
			closedAt(t, n.Addr, 90)
			n.carries(t, holder, s.onA, s.onB)
		}

		holder.Delete()
		for _, n := range []*edgeNode{s.a, s.b, s.c} {
			n.carries(t, older, heir)
		}
		waitListed(t, older, s.all()...)
	}
}

func (s balancerSite) otherClasses(t *testing.T) func(*testing.T) {
	const class = "portico/inside"
	inside := edgeNodes(t, s.Env, rig.Options{Args: []string{"-name=inside", "-load-balancer-class=" + class}}, "inside")[0]
	pod := s.Pod("intranet", "intranet")
	public, private := balanced(s.Env, "public", 443), balanced(s.Env, "private", 443, rig.LoadBalancer(class), rig.Selects("intranet"))
	classless := balanced(s.Env, "classless", 91, func(s *corev1.Service) { s.Spec.LoadBalancerClass = nil })
	foreign := balanced(s.Env, "foreign", 92, rig.LoadBalancer("example.com/other"), rig.Annotate("portico/idle-timeout", "soon"))
	unwritten := staysUnwritten(classless, foreign)
	return func(t *testing.T) {
		waitListed(t, public, s.all()...)
		waitListed(t, private, inside.Addr)
		s.a.carries(t, public, s.onA, s.onB)
		inside.carries(t, private, pod)
		if c := private.Condition("portico/Exposed"); c != nil {
			t.Errorf("an installation wrote %v to the other's Service", c)
		}
		closedAt(t, s.a.Addr, 91)
		closedAt(t, s.a.Addr, 92)
		rig.Must(t, unwritten())
		if events := append(classless.Events(), foreign.Events()...); len(events) > 0 {
			t.Errorf("Events about Services of other classes: %v", events)
		}
	}
}
