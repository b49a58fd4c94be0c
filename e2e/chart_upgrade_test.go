package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// TestChartUpgradeKeepsConnections plays the kubelet and the workload's controller
// through an upgrade of each topology. `make test-cluster` has the real ones do it.
func TestChartUpgradeKeepsConnections(t *testing.T) {
	t.Parallel()
	for topology, test := range map[string]func(*upgrade){
		"sidecar": testSidecarUpgrade, "central": testCentralUpgrade, "hostNetwork": testHostNetworkUpgrade,
	} {
		t.Run(topology, func(t *testing.T) {
			t.Parallel()
			if rig.Alone(t) {
				test(newUpgrade(t, topology))
			}
		})
	}
}

// upgrade is an installation that serves a Service in every mode.
type upgrade struct {
	*installation
	web, balanced *rig.Service
	pod, primary  *rig.Pod
}

const electedPort = 5432

func newUpgrade(t *testing.T, topology string) *upgrade {
	u := &upgrade{installation: newInstallation(t)}
	u.kubelet, u.node = rig.NewKubelet(t), u.Node("a", rig.Addr())
	u.install("privileged", "topology="+topology, "namespaces={"+u.Namespace+"}", "sni.enabled=true", "tunnels.enabled=true",
		"loadBalancer.class="+balancerClass, "envoy.drainTimeSeconds=1", "drain.timeoutSeconds=3600")
	u.pod = u.Pod("web", "web")
	u.web = u.Service("web", rig.Annotate(u.name+"/expose", "true,7000,Tunneling"))
	u.balanced = balanced(u.Env, "balanced", 53, rig.Ports(rig.TCP("tcp", 53)))
	u.Service("tls", rig.ClusterIP, rig.Selects("web"), rig.Ports(rig.TLS("", 443)),
		rig.Annotate(u.name+"/expose", "SNI"), rig.Annotate("portico/hostnames", "web.example.com"))
	_, u.primary = u.expose("db", fmt.Sprint(electedPort), rig.Annotate("portico/active", "elect"))
	return u
}

// newVersion upgrades the release to another image and another flag.
func (u *upgrade) newVersion() {
	u.t.Helper()
	u.helm("upgrade", "--reuse-values", "--set=portico.image.tag=next,portico.extraArgs={-remote-ttl=6m}")
}

// serveUDP adds a UDP port, and waits until it is served at an address.
func (u *upgrade) serveUDP(addr netip.Addr) rig.Target {
	u.t.Helper()
	balanced(u.Env, "datagrams", 54)
	rig.Reaches(u.t, rig.At(addr, 54).UDP(), u.pod)
	return rig.At(addr, 54).UDP()
}

// openPodPortSession starts a UDP session on a pod port, which outlasts the test.
// A drain must not wait for it.
func (u *upgrade) openPodPortSession(addr netip.Addr) {
	u.t.Helper()
	pod := u.Pod("game-0", "game")
	u.Service("game", headless, rig.Ports(rig.UDP("", 80)),
		rig.Annotate(u.name+"/expose-pods", "7100-7101"), rig.Annotate("portico/idle-timeout", "1h"))
	rig.Reaches(u.t, rig.At(addr, 7100).UDP(), pod)
}

// clients has a held connection, and steady new ones, in each mode.
type clients struct {
	held   []*rig.Held
	steady []*rig.Traffic
}

// connect waits until every mode is served at an address. The elected Service is last.
func (u *upgrade) connect(addr netip.Addr) (c clients) {
	u.t.Helper()
	for _, to := range []rig.Target{
		rig.At(addr, u.web.NodePort()), rig.At(addr, 7000), rig.At(addr, 53), rig.At(addr, 443).SNI("web.example.com"),
		rig.At(addr, 8088).Tunnel("web." + u.Namespace + ".svc.cluster.local:80"), rig.At(addr, electedPort),
	} {
		rig.Eventually(u.t, func() error { _, err := to.Greeting(); return err })
		c.held, c.steady = append(c.held, rig.Hold(u.t, to)), append(c.steady, rig.Steady(u.t, to))
	}
	return c
}

func (c clients) checkSteady() {
	for _, traffic := range c.steady {
		traffic.Check()
	}
}

// outlast checks the held connections for longer than Envoy's drain time, and than
// two failed checks of an elected pod.
func (c clients) outlast(t *testing.T, also func() error) {
	t.Helper()
	rig.Consistently(t, 3*time.Second, func() error {
		for n, held := range c.held {
			if err := held.Ping(); err != nil {
				return fmt.Errorf("held connection %d is cut: %w", n, err)
			}
		}
		return also()
	})
}

// endDrain closes the connections, after which the container must end by itself.
func (c clients) endDrain(t *testing.T, drainer *rig.Process) {
	t.Helper()
	if !drainer.Running() {
		t.Fatal("the drain ended with connections open")
	}
	for _, held := range c.held {
		rig.Must(t, held.Close())
	}
	if code := drainer.Wait(); code != 0 || len(drainer.Lines("drained")) != 1 {
		t.Errorf("exit code %d after the last connection", code)
	}
}

// restartPortico does what a kubelet does after a failed liveness probe.
func restartPortico(t *testing.T, pod *rig.RunningPod) {
	t.Helper()
	portico := pod.Containers["portico"]
	portico.Term()
	if code := portico.Wait(); code != 0 || len(portico.Lines("draining")) > 0 {
		t.Fatalf("exit code %d, or a drain although the pod stays", code)
	}
	served := func() int { return len(portico.Lines("new version", `"1.0.0+`)) }
	before := served()
	portico.Start()
	rig.Becomes(t, "whether Portico serves again", true, func() bool { return served() > before })
	rig.Eventually(t, pod.Ready)
}

// runApart runs a sidecar pod on its own address alone, as if it had its own network.
func (u *upgrade) runApart() *rig.RunningPod {
	u.t.Helper()
	template := u.deployment("").Spec.Template
	bootstrap, portico := &template.Spec.InitContainers[0], &template.Spec.Containers[0]
	xds, envoyAdmin := fmt.Sprint("127.0.0.1:", rig.Port()), fmt.Sprint("-envoy-admin-port=", rig.Port())
	bootstrap.Args = append(bootstrap.Args, "-xds-address="+xds, envoyAdmin)
	portico.Args = append(portico.Args, "-listen-address="+xds, envoyAdmin, "-bind-address=$(POD_IP)", "-admin-address=$(POD_IP):8003")
	portico.Env = append(portico.Env, corev1.EnvVar{Name: "POD_IP", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.podIP"}}})
	return u.kubelet.Run(u.Env, template, u.node)
}

func testSidecarUpgrade(u *upgrade) {
	// The chart grants this only to an installation that serves every namespace.
	u.Kubectl("create", "clusterrole", u.name, "--verb=list", "--resource=nodes")
	u.Kubectl("create", "clusterrolebinding", u.name, "--clusterrole="+u.name, "--serviceaccount="+u.Home+":"+u.name)
	old := u.runApart()
	udp := u.serveUDP(old.Addr)
	u.openPodPortSession(old.Addr)
	before := u.connect(old.Addr)
	restartPortico(u.t, old)

	u.newVersion()
	next := u.runApart()
	after := u.connect(next.Addr)
	old.Terminate()
	old.Containers["portico"].Term()
	old.Containers["portico"].WaitLog("draining")
	// The pod stays ready, and serves the clients that a balancer still sends.
	before.outlast(u.t, old.Ready)
	rig.Reaches(u.t, udp, u.pod)
	before.checkSteady()
	before.endDrain(u.t, old.Containers["portico"])
	after.checkSteady()

	// A kubelet that shuts its node down stops the pod without deleting it.
	u.node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionFalse, Message: "node is shutting down"}}
	rig.Must(u.t, u.Client.Status().Update(u.t.Context(), u.node))
	next.Containers["portico"].Term()
	next.Containers["portico"].WaitLog("draining")
}

func testCentralUpgrade(u *upgrade) {
	old := u.runDeployment("-xds")
	u.kubelet.Resolve(u.t, fmt.Sprintf("%s-xds.%s.svc.cluster.local", u.name, u.Home), old.Addr)
	envoy, template := u.runDeployment(""), u.deployment("").Spec.Template
	c, session := u.connect(envoy.Addr), rig.Hold(u.t, u.serveUDP(envoy.Addr))
	u.openPodPortSession(envoy.Addr)

	u.newVersion()
	if diff := cmp.Diff(template, u.deployment("").Spec.Template); diff != "" {
		u.t.Errorf("the upgrade replaces the Envoy pods:\n%s", diff)
	}
	old.Containers["portico"].Term()
	old.Containers["portico"].Wait()
	u.runDeployment("-xds")
	_, added := u.expose("added", "7001")
	rig.Reaches(u.t, rig.At(envoy.Addr, 7001), added)
	c.outlast(u.t, session.Ping)

	drain := envoy.Containers["drain"]
	drain.WaitLog("waiting for SIGTERM")
	drain.Term()
	drain.WaitLog("draining")
	c.outlast(u.t, envoy.Ready)
	c.checkSteady()
	c.endDrain(u.t, drain) // The UDP sessions do not hold it up.
}

func testHostNetworkUpgrade(u *upgrade) {
	old := u.runDaemonSet()
	addr, exposed := old.Addr, u.name+"/Exposed"
	free := rig.Occupy(u.t, netip.AddrPortFrom(addr, 7002))
	blocked, blockedPod := u.expose("blocked", "7002")
	blocked.WaitCondition(exposed, "BindFailed")
	c := u.connect(addr)
	waitListed(u.t, u.balanced, addr)
	u.balanced.WaitCondition(exposed, "Serving")
	u.balanced.WaitCondition(u.name+"/Address", "Published")
	unchanged := u.balanced.Refresh().ResourceVersion

	// The new pod turns ready while the old one has the ports, and a restart in the
	// old pod does not give them away.
	u.newVersion()
	next := u.runDaemonSet()
	restartPortico(u.t, old)
	if lines := next.Containers["portico"].Lines("taking over"); len(lines) > 0 {
		u.t.Fatal(lines)
	}
	for _, traffic := range c.steady {
		if _, failures := traffic.Counts(); len(failures) > 0 {
			u.t.Errorf("before the handover: %v", failures)
		}
	}

	old.Terminate()
	old.Containers["portico"].Term()
	old.Containers["portico"].WaitLog("handed this node's ports over")
	rig.Reaches(u.t, rig.At(addr, electedPort), u.primary)
	after := u.connect(addr)
	for _, traffic := range c.steady {
		_, failures := traffic.Stop()
		u.t.Logf("%d clients, 25 ms apart, failed during the handover", len(failures))
	}
	// A port that Envoy cannot bind at once would wait for Portico's backoff.
	for _, line := range next.Containers["envoy"].Lines("cannot bind") {
		if strings.Count(line, "cannot bind") != strings.Count(line, addr.String()+":7002'") {
			u.t.Errorf("the new Envoy came too early: %s", line)
		}
	}
	rig.Eventually(u.t, func() error { _, err := rig.Get("http://127.0.0.1:8003/readyz"); return err })
	next.Containers["envoy"].WaitLog("cannot bind", ":7002'")
	c.outlast(u.t, next.Ready)
	blocked.WaitCondition(exposed, "BindFailed")
	if u.balanced.Refresh().ResourceVersion != unchanged {
		u.t.Errorf("the upgrade changed a Service's status, which is now %+v", u.balanced.Status)
	}
	free()
	rig.Reaches(u.t, rig.At(addr, 7002), blockedPod)
	after.checkSteady()

	// The old Envoy's elected connection needs no stats port, and a failover still closes it.
	next.Containers["envoy"].Kill()
	c.outlast(u.t, func() error { return nil })
	u.Pod("standby", "db")
	u.primary.SetReady(false)
	c.held[len(c.held)-1].WaitClosed()
	c.endDrain(u.t, old.Containers["portico"])
	old.Containers["envoy"].Kill()

	next.Containers["envoy"].Start()
	testHandoverWithUDP(u, next)
}

// testHandoverWithUDP shows that UDP ports hold up no TCP port. The old Envoy serves them
// until it exits, also one that is added meanwhile and across a restart of the new Portico.
func testHandoverWithUDP(u *upgrade, old *rig.RunningPod) {
	udp, tcp := u.serveUDP(old.Addr), rig.At(old.Addr, 7000)
	c, session := clients{held: []*rig.Held{rig.Hold(u.t, tcp)}}, rig.Hold(u.t, udp)
	next := u.runDaemonSet()
	old.Terminate()
	old.Containers["portico"].Term()
	next.Containers["portico"].WaitLog("serves this node's UDP ports until it exits")
	rig.Reaches(u.t, tcp, u.pod)
	onNext := rig.Hold(u.t, tcp)

	restartPortico(u.t, next)
	added, addedUDP := balanced(u.Env, "added", 55), rig.At(old.Addr, 55).UDP()
	added.WaitCondition(u.name+"/Exposed", "Serving")
	rig.Reaches(u.t, addedUDP, u.pod)
	c.outlast(u.t, session.Ping)

	c.endDrain(u.t, old.Containers["portico"])
	if lines := next.Containers["envoy"].Lines("cannot bind"); len(lines) > 0 {
		u.t.Errorf("the new Envoy came too early: %s", lines)
	}
	old.Containers["envoy"].Term()
	old.Containers["envoy"].Wait()
	rig.Reaches(u.t, udp, u.pod)
	rig.Reaches(u.t, addedUDP, u.pod)
	rig.Must(u.t, onNext.Ping())

	// A restart of Portico does not take the UDP ports from its own Envoy.
	restartPortico(u.t, next)
	balanced(u.Env, "last", 56)
	rig.Reaches(u.t, rig.At(old.Addr, 56).UDP(), u.pod)
}
