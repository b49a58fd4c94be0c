package e2e

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

const balancerClass = "portico/envoy"

// edgeNode is a dual-stack Node with a pod of the DaemonSet on it.
type edgeNode struct {
	*rig.Portico
	addr6 netip.Addr
	node  *corev1.Node
	envoy *rig.Envoy
}

// edgeNodes starts a Portico and an Envoy on each of some new Nodes, joined by
// Unix sockets. Their addresses sort against their names. The first one leads.
func edgeNodes(t *testing.T, env *rig.Env, o rig.Options, names ...string) []*edgeNode {
	t.Helper()
	nodes := make([]*edgeNode, len(names))
	binds := make([][]netip.Addr, len(names))
	for i := range slices.Backward(names) {
		binds[i] = []netip.Addr{rig.Addr(), rig.Addr6()}
	}
	for i, name := range names {
		n, o, dir := &edgeNode{addr6: binds[i][1]}, o, rig.Dir(t)
		n.node = env.Node(name, binds[i][0], nodeAddress(corev1.NodeInternalIP, n.addr6))
		xds, admin := "unix:"+filepath.Join(dir, "xds"), "-envoy-admin-socket="+filepath.Join(dir, "admin")
		if o.Bind == nil {
			o.Bind = binds[i]
		}
		o.Rights = rig.WithStatus(rig.Read("nodes"))
		o.Args = append([]string{"-node-name=" + n.node.Name, "-load-balancer-class=" + balancerClass, "-listen-address=" + xds, admin}, o.Args...)
		n.Portico = env.Portico(o)
		n.Addr = binds[i][0]
		if n.WaitReady(); i == 0 {
			n.WaitLog("this replica leads")
		}
		n.envoy = rig.StartEnvoy(t, rig.Output(t, rig.Binary(t), "bootstrap", "-xds-address="+xds, admin))
		n.envoy.WaitLive()
		nodes[i] = n
	}
	return nodes
}

func nodeAddress(kind corev1.NodeAddressType, addr netip.Addr) func(*corev1.Node) {
	return func(n *corev1.Node) {
		n.Status.Addresses = append(n.Status.Addresses, corev1.NodeAddress{Type: kind, Address: addr.String()})
	}
}

// balanced makes a LoadBalancer Service with one number for TCP and UDP, no
// nodePorts and no annotation. It selects the app "web".
func balanced(env *rig.Env, name string, port uint16, options ...rig.ServiceOption) *rig.Service {
	return env.Service(name, append([]rig.ServiceOption{
		rig.LoadBalancer(balancerClass), rig.Selects("web"), rig.Ports(rig.TCP("tcp", port), rig.UDP("udp", port)),
		func(s *corev1.Service) { s.Spec.AllocateLoadBalancerNodePorts = new(false) },
	}, options...)...)
}

// waitListed waits until a Service's status has exactly these addresses, sorted,
// each with ipMode Proxy and all of the Service's ports.
func waitListed(t *testing.T, s *rig.Service, addrs ...netip.Addr) {
	t.Helper()
	rig.Eventually(t, func() error {
		var ports []corev1.PortStatus
		for _, p := range s.Refresh().Spec.Ports {
			ports = append(ports, corev1.PortStatus{Port: p.Port, Protocol: p.Protocol})
		}
		var want []corev1.LoadBalancerIngress
		for _, addr := range slices.SortedFunc(slices.Values(addrs), netip.Addr.Compare) {
			want = append(want, corev1.LoadBalancerIngress{IP: addr.String(), IPMode: new(corev1.LoadBalancerIPModeProxy), Ports: ports})
		}
		if diff := cmp.Diff(want, s.Status.LoadBalancer.Ingress); diff != "" {
			return fmt.Errorf("the addresses of %s (-want +got):\n%s%v", s, diff, s.Status.Conditions)
		}
		return nil
	})
}

// carried returns how many TCP connections and UDP sessions an Envoy has opened
// to the pods of a Service that balanced made.
func carried(e *rig.Envoy, s *rig.Service) (tcp, udp int) {
	cluster := "cluster." + s.Resource()
	for _, n := range e.Stats(`^` + cluster + `\.upstream_cx_total$`) {
		tcp += n
	}
	for _, n := range e.Stats(`^udp\.` + s.Resource() + `-udp\.downstream_sess_total$`) {
		udp += n
	}
	return tcp, udp
}

// carries checks that an address leads to these pods, by TCP and UDP, and that
// it was this Envoy which took the clients there.
func carries(t *testing.T, e *rig.Envoy, addr netip.Addr, s *rig.Service, pods ...rig.Backend) {
	t.Helper()
	const clients = 3
	to := rig.At(addr, uint16(s.Spec.Ports[0].Port))
	rig.Reaches(t, to, pods...)
	rig.Reaches(t, to.UDP(), pods...)
	tcp, udp := carried(e, s)
	for range clients {
		rig.Hold(t, to)
		rig.Hold(t, to.UDP())
	}
	if nowTCP, nowUDP := carried(e, s); nowTCP != tcp+clients || nowUDP != udp+clients {
		t.Errorf("of %d clients each at %s, Envoy counted %d by TCP and %d by UDP", clients, to, nowTCP-tcp, nowUDP-udp)
	}
}

func (n *edgeNode) carries(t *testing.T, s *rig.Service, pods ...rig.Backend) {
	t.Helper()
	carries(t, n.envoy, n.Addr, s, pods...)
}

// closedAt waits until neither protocol has a socket on a port.
func closedAt(t *testing.T, addr netip.Addr, port uint16) {
	t.Helper()
	rig.Closed(t, rig.At(addr, port))
	rig.Closed(t, rig.At(addr, port).UDP())
}

// staysUnwritten returns a check that nobody has written to the Services since.
func staysUnwritten(services ...*rig.Service) func() error {
	var before []*corev1.Service
	for _, s := range services {
		before = append(before, s.Refresh().DeepCopy())
	}
	return func() error {
		for i, s := range services {
			if s.Refresh().ResourceVersion != before[i].ResourceVersion {
				return fmt.Errorf("%s was written to:\n%s", s, cmp.Diff(before[i].Status, s.Status))
			}
		}
		return nil
	}
}
