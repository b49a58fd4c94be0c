package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

func TestLoadBalancersBesideKubeProxy(t *testing.T) {
	t.Parallel()
	if !rig.Alone(t) {
		return
	}
	env := rig.New(t)
	resolver := netip.MustParseAddrPort("127.0.0.53:53")
	rig.Occupy(t, resolver)
	holdWillingly(t, "udp", resolver)

	pod := env.Pod("a", "web")
	dns := env.Service("dns", rig.LoadBalancer(balancerClass), rig.Selects("web"), rig.Ports(rig.TCP("tcp", 53), rig.UDP("udp", 53)))
	nodes := edgeNodes(t, env, rig.Options{}, "a", "b", "c")
	a := nodes[0]
	startKubeProxy(t, env, a)
	waitListed(t, dns, a.Addr, nodes[1].Addr, nodes[2].Addr)

	// An address with ipMode VIP is kube-proxy's, with no Envoy on its port. Once
	// it works, kube-proxy has seen the status above too.
	vip := balanced(env, "vip", 54, rig.LoadBalancer("example.com/other"))
	env.UpdateStatus(vip.Service, func() {
		vip.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: a.Addr.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)}}
	})
	rig.Reaches(t, a.At(54), pod)
	rig.Reaches(t, a.At(54).UDP(), pod)
	for _, n := range nodes {
		n.carries(t, dns, pod)
	}

	captured := env.Service("captured", rig.Expose("true"), rig.Selects("web"))
	captured.WaitCondition("portico/Exposed", "Serving", "kube-proxy takes a nodePort's traffic")
	connections := "cluster." + captured.Resource() + ".upstream_cx_total"
	rig.Eventually(t, func() error {
		before := a.envoy.Stats(connections)[connections]
		// Envoy serves the port until kube-proxy has the Service. If kube-proxy gets
		// that before the slice, it refuses clients in between.
		for range 3 {
			if _, err := a.At(captured.NodePort()).Greeting(); err != nil {
				return err
			}
		}
		if n := a.envoy.Stats(connections)[connections] - before; n > 0 {
			return fmt.Errorf("Envoy got %d clients of a nodePort", n)
		}
		return nil
	})
	rig.Reaches(t, a.At(captured.NodePort()), pod)
	// kube-proxy serves nodePorts on the node's primary address only.
	rig.Reaches(t, nodes[1].At(captured.NodePort()), pod)
	if nodes[1].envoy.Stat(connections) == 0 {
		t.Error("the counter stays at zero without kube-proxy too")
	}

	for _, addr := range []netip.AddrPort{a.XDS, netip.AddrPortFrom(a.XDS.Addr(), a.EnvoyAdminPort)} {
		if conn, err := net.Dial("tcp", addr.String()); err == nil {
			t.Errorf("%s is open beside the Unix sockets", conn.RemoteAddr())
		}
	}
	if status := a.Ask("status"); status.Code != 0 {
		t.Errorf("portico status: %+v", status)
	}
}

// startKubeProxy is for a test that runs Alone.
func startKubeProxy(t *testing.T, env *rig.Env, on *edgeNode) {
	t.Helper()
	// It looks for the node's address on an interface, and masquerades as that.
	rig.Output(t, rig.Tool(t, "ip"), "address", "add", on.Addr.String()+"/32", "dev", "lo")
	rig.Start(t, rig.Command{
		Path: rig.Tool(t, "kube-proxy"),
		Env:  []string{"PATH=" + filepath.Dir(rig.Tool(t, "nft")) + ":" + os.Getenv("PATH")},
		Args: []string{
			"--proxy-mode=nftables", "--kubeconfig=" + env.Admin.Kubeconfig(t), "--hostname-override=" + on.node.Name,
			"--healthz-bind-address=127.0.0.1:10256", "--oom-score-adj=0",
			// With these it sets no sysctl. Some of them hold for the whole machine.
			"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0",
		},
	})
}

// Envoy cannot move a port from 0.0.0.0 to :: while it shares it with nobody.
func TestNodeBoundToAWildcardFollowsIPFamilies(t *testing.T) {
	t.Parallel()
	if !rig.Alone(t) {
		return
	}
	env := rig.New(t)
	pod := env.Pod("a", "web")
	web := balanced(env, "web", 80)
	n := edgeNodes(t, env, rig.Options{Bind: []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}}, "a")[0]
	waitListed(t, web, n.Addr)
	gainsAndLosesAFamily(t, web, n.envoy, n.Addr, n.addr6, []netip.Addr{n.Addr, n.addr6}, pod)
}

// Each case starts Envoy as a container runtime would. What a securityContext
// adds is in the bounding set, and does not pass to a user other than root.
func TestWhatEnvoyNeedsForALowPort(t *testing.T) {
	t.Parallel()
	if !rig.Alone(t) {
		return
	}
	setpriv, envoy := setprivAsRoot(t), rig.Tool(t, "envoy")
	marked := filepath.Join(rig.Dir(t), "envoy")
	rig.Output(t, rig.Tool(t, "cp"), envoy, marked)
	rig.Output(t, rig.Tool(t, "setcap"), "cap_net_bind_service=ep", marked)

	const (
		user  = "--reuid=101 --regid=101 --clear-groups "
		none  = "--bounding-set=-all "
		added = "--bounding-set=-all,+net_bind_service "
	)
	mock := rig.NewMock(t)
	for _, tt := range []struct {
		name, privileges, program, firstFreePort string
		binds                                    bool
	}{
		{"a user with the capability added", user + added, envoy, "1024", false},
		{"and with it on the file", user + added, marked, "1024", true},
		{"or with it ambient", user + added + "--inh-caps=+net_bind_service --ambient-caps=+net_bind_service", envoy, "1024", true},
		{"root with no capability", none, envoy, "1024", false},
		{"root with that one", added, envoy, "1024", true},
		{"a user with none, and the sysctl", user + none, envoy, "0", true},
	} {
		t.Run(tt.name, func(t *testing.T) {
			// This setting belongs to the test's own network.
			rig.Must(t, os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte(tt.firstFreePort), 0))
			addr := rig.Addr()
			config := rig.Output(t, rig.Binary(t), "render", "-f", rig.File(t, "all.yaml", nodePortManifest("dns", 53, mock)),
				"-bind-address="+addr.String(), fmt.Sprint("-envoy-admin-port=", rig.Port()))
			process := rig.Start(t, rig.Command{Path: setpriv, Args: append(strings.Fields(tt.privileges),
				"--no-new-privs", tt.program, "--config-yaml", config, "--disable-hot-restart", "--concurrency", "1", "--log-level", "warn")})
			if tt.binds {
				rig.Reaches(t, rig.At(addr, 53), mock)
			} else {
				process.Wait()
				process.WaitLog("cannot bind", "Permission denied")
			}
		})
	}
}
