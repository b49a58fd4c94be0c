package e2e

import (
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
)

// TestChart installs each variant, and runs its pods. They watch all namespaces
// and bind the same ports, so they take turns in a cluster and network of their own.
func TestChart(t *testing.T) {
	t.Parallel()
	if !rig.Alone(t) {
		return
	}
	cluster, kubelet := rig.StartCluster(t, "--enable-aggregator-routing"), rig.NewKubelet(t) // No kube-proxy leads to the webhook.
	for _, variant := range []struct {
		name string
		test func(*installation)
	}{
		{"default", testDefaultChart},
		{"central", testCentralChart},
		{"the zone of the Node", func(i *installation) { testChartFindsTheZone(i, true) }},
		{"the zone of the pod", func(i *installation) { testChartFindsTheZone(i, false) }},
		{"a front for each protocol", testChartWithTwoFronts},
		{"one namespace with every feature", testFullChart},
		{"host network without privileges or roles", testLeastChart},
		{"admission", testAdmission},
		{"admission in the central topology", testCentralAdmission},
		{"admission on the host network", testHostNetworkAdmission},
		{"plain manifests", testPlainManifests},
		{"plain host-network manifests", testPlainHostNetwork},
	} {
		t.Run(variant.name, func(t *testing.T) {
			env := cluster.Env(t)
			variant.test(&installation{Env: env, t: t, kubelet: kubelet, name: env.Namespace, node: env.Node("a", rig.Addr())})
		})
	}
}

// installation is Portico, installed in its Env's Home under a name.
type installation struct {
	*rig.Env
	t       *testing.T
	kubelet *rig.Kubelet
	name    string
	node    *corev1.Node
}

func deployPath(name string) string { return filepath.Join(rig.Root(), "deploy", name) }

// install holds the namespace to a pod standard, and installs the chart there.
func (i *installation) install(standard string, values ...string) {
	i.t.Helper()
	home := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: i.Home}}
	i.Update(home, func() { home.Labels["pod-security.kubernetes.io/enforce"] = standard })
	i.helm("install", "--set="+strings.Join(values, ","))
}

func (i *installation) helm(verb string, flags ...string) {
	i.t.Helper()
	i.mustHelm(verb, deployPath("chart"), flags...)
}

func (i *installation) mustHelm(verb, chart string, flags ...string) {
	i.t.Helper()
	if result := i.tryHelm(verb, chart, flags...); result.Code != 0 {
		i.t.Fatalf("helm %s %v: %s", verb, flags, result.Stderr)
	}
}

func (i *installation) tryHelm(verb, chart string, flags ...string) rig.Result {
	i.t.Helper()
	return rig.Run(i.t, rig.Command{Path: rig.Tool(i.t, "helm"), Args: append([]string{
		verb, i.name, chart, "--namespace=" + i.Home, "--kubeconfig=" + i.Admin.Kubeconfig(i.t),
	}, flags...)})
}

// apply runs kubectl apply, which must draw no warning.
func (i *installation) apply(flags ...string) {
	i.t.Helper()
	if result := i.AtHome().Kubectl(append([]string{"apply"}, flags...)...); result.Code != 0 || result.Stderr != "" {
		i.t.Fatalf("kubectl apply %v: %s", flags, result.Stderr)
	}
}

// applyManifests installs a folder of the plain manifests, whose names are fixed.
func (i *installation) applyManifests(folder string, flags ...string) {
	i.t.Helper()
	i.name, i.Home = "portico", "portico"
	i.apply(append([]string{"-k", deployPath("manifests/" + folder)}, flags...)...)
}

func (i *installation) deployment(suffix string) *appsv1.Deployment {
	i.t.Helper()
	d := &appsv1.Deployment{ObjectMeta: i.AtHome().Meta(i.name + suffix)}
	i.Refresh(d)
	return d
}

func (i *installation) runDeployment(suffix string) *rig.RunningPod {
	i.t.Helper()
	return i.kubelet.Run(i.Env, i.deployment(suffix).Spec.Template, i.node)
}

func (i *installation) runDaemonSet() *rig.RunningPod {
	i.t.Helper()
	d := &appsv1.DaemonSet{ObjectMeta: i.AtHome().Meta(i.name)}
	i.Refresh(d)
	return i.kubelet.Run(i.Env, d.Spec.Template, i.node)
}

// expose makes a Service, with a pod, that is gone before the next variant.
func (i *installation) expose(name, value string, options ...rig.ServiceOption) (*rig.Service, *rig.Pod) {
	i.t.Helper()
	pod := i.Pod(name, name)
	service := i.Service(name, append([]rig.ServiceOption{rig.ClusterIP, rig.Annotate(i.name+"/expose", value)}, options...)...)
	i.t.Cleanup(service.Delete)
	return service, pod
}

// waitFront waits until the first front Service has these ports, and returns it.
func (i *installation) waitFront(ports ...string) *corev1.Service {
	i.t.Helper()
	return i.waitPorts(i.front(""), ports...)
}

func (i *installation) waitPorts(front *corev1.Service, ports ...string) *corev1.Service {
	i.t.Helper()
	slices.Sort(ports)
	rig.Becomes(i.t, "the front Service's ports", fmt.Sprint(ports), func() string {
		i.Refresh(front)
		var have []string
		for _, p := range front.Spec.Ports {
			have = append(have, fmt.Sprintf("%d/%s", p.Port, p.Protocol))
		}
		slices.Sort(have)
		return fmt.Sprint(have)
	})
	return front
}

// checkUpgrades stops Portico, which would repair the damage, and shows that no
// upgrade touches the front Service's ports.
func (i *installation) checkUpgrades(pod *rig.RunningPod, front *corev1.Service, upgrades ...func()) {
	i.t.Helper()
	pod.Containers["portico"].Kill()
	want := front.DeepCopy().Spec.Ports
	for n, upgrade := range upgrades {
		upgrade()
		i.Refresh(front)
		if diff := cmp.Diff(want, front.Spec.Ports); diff != "" {
			i.t.Errorf("upgrade %d changed the front Service's ports:\n%s", n, diff)
		}
	}
}

// checkPermitted fails if the account lacked a permission that Portico asked for.
func (i *installation) checkPermitted(pod *rig.RunningPod) {
	i.t.Helper()
	for _, line := range pod.Containers["portico"].Lines("forbidden") {
		i.t.Errorf("a role is short of something: %s", line)
	}
}

var chartDNSPorts = rig.Ports(rig.TCP("tcp", 53), rig.UDP("udp", 53))

func testDefaultChart(i *installation) {
	i.install("restricted")
	i.waitFront("9/TCP")
	dns, dnsPod := i.expose("dns", "53", chartDNSPorts)
	_, dbPod := i.expose("db", "5432", rig.Annotate("portico/active", "elect"))
	pod := i.runDeployment("")

	rig.Reaches(i.t, rig.At(pod.Addr, 53), dnsPod)
	rig.Reaches(i.t, rig.At(pod.Addr, 53).UDP(), dnsPod)
	rig.Reaches(i.t, rig.At(pod.Addr, 5432), dbPod)
	dns.WaitCondition(i.name+"/Exposed", "Serving")
	front := i.waitFront("9/TCP", "53/TCP", "53/UDP", "5432/TCP")
	i.checkPermitted(pod)

	// Portico's admin interface is open to the pod network, and can start no drain.
	for _, request := range []string{"GET /drain", "POST /drain", "POST /healthcheck/fail", "POST /quitquitquit"} {
		for _, port := range []uint16{8002, 8003} {
			if status := statusOf(i.t, rig.At(pod.Addr, port), request); status < 400 {
				i.t.Errorf("%s on port %d: status %d", request, port, status)
			}
		}
	}
	rig.Closed(i.t, rig.At(pod.Addr, 8001))
	rig.Closed(i.t, rig.At(pod.Addr, 9001))

	i.checkUpgrades(pod, front,
		func() { i.helm("upgrade", "--server-side=true", "--set=sni.enabled=true,front.annotations.edit=first") },
		func() { i.helm("upgrade", "--server-side=false", "--set=front.annotations.edit=second") })
	if front.Annotations["edit"] != "second" {
		i.t.Errorf("the upgrade did not reach the front Service: %v", front.Annotations)
	}
}

func testCentralChart(i *installation) {
	i.install("restricted", "topology=central", "loadBalancer.publishAddresses={edge.example.com}")
	web, webPod := i.expose("web", "80")
	portico := i.runDeployment("-xds")
	i.kubelet.Resolve(i.t, fmt.Sprintf("%s-xds.%s.svc.cluster.local", i.name, i.Home), portico.Addr)
	envoy := i.runDeployment("")

	rig.Reaches(i.t, rig.At(envoy.Addr, 80), webPod)
	web.WaitCondition(i.name+"/Exposed", "Serving")
	web.WaitCondition(i.name+"/Address", "Published", "tcp://edge.example.com:80")
	i.waitFront("9/TCP", "80/TCP")
	i.checkPermitted(portico)
	if warnings := portico.Containers["portico"].Lines("beyond loopback"); len(warnings) > 0 {
		i.t.Errorf("xDS is not under mutual TLS: %s", warnings)
	}

	certificates := func() map[string][]byte {
		secret := &corev1.Secret{ObjectMeta: i.AtHome().Meta(i.name + "-xds-client")}
		i.Refresh(secret)
		return secret.Data
	}
	before := certificates()
	i.helm("upgrade", "--set=topology=central,replicas=3")
	if !maps.EqualFunc(before, certificates(), slices.Equal) {
		i.t.Error("an upgrade replaced the certificates")
	}
}

func testFullChart(i *installation) {
	i.apply("-f", "testdata/monitoring-kinds.yaml")
	i.Kubectl("wait", "--for=condition=Established", "-f", "testdata/monitoring-kinds.yaml")
	i.install("restricted", "namespaces={"+i.Namespace+"}", "sni.enabled=true", "tunnels.enabled=true", "autoscaling.enabled=true",
		"loadBalancer.class=example.com/edge", "backendCIDRs={"+rig.Network.String()+"}", "accessLog=true", "envoy.maxConnections=50",
		"monitoring.podMonitor=true", "monitoring.alerts=true", "monitoring.dashboard=true", "rbac.companions=true", "rbac.remoteClusters=true",
		"rbac.tlsSecrets=true")
	i.Refresh(&autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: i.AtHome().Meta(i.name)})
	if roles := i.Kubectl("get", "clusterrolebindings", "-l", "app.kubernetes.io/instance="+i.name, "-o", "name"); roles.Code != 0 || roles.Stdout != "" {
		i.t.Errorf("rights beyond its namespaces: %s%s", roles.Stdout, roles.Stderr)
	}

	_, shopPod := i.expose("shop", "SNI", rig.Ports(rig.TLS("", 443)), rig.Annotate("portico/hostnames", "shop.example.com"))
	db, dbPod := i.expose("db", "Tunneling", rig.Annotate("portico/active", "elect"), rig.Annotate("portico/companion", "db-active"))
	ca := rig.NewAuthority()
	i.Create(ca.Secret(i.Meta("cache"), "cache.example.com"))
	_, cachePod := i.expose("cache", "SNI", tlsSecret("cache"), rig.Annotate("portico/hostnames", "cache.example.com"))
	dnsPod := i.Pod("dns", "dns")
	i.t.Cleanup(i.Service("dns", rig.LoadBalancer("example.com/edge"), chartDNSPorts).Delete)
	pod := i.runDeployment("")

	rig.Reaches(i.t, rig.At(pod.Addr, 443).SNI("shop.example.com"), shopPod)
	rig.Reaches(i.t, rig.At(pod.Addr, 443).TLS(ca.Client("cache.example.com")), cachePod)
	rig.Reaches(i.t, rig.At(pod.Addr, 8088).Tunnel("db."+i.Namespace+".svc.cluster.local:80"), dbPod)
	rig.Reaches(i.t, rig.At(pod.Addr, 53).UDP(), dnsPod)
	db.WaitCondition(i.name+"/Exposed", "Serving")
	i.waitFront("9/TCP", "443/TCP", "8088/TCP", "53/TCP", "53/UDP")
	hasCompanion := func() bool {
		return i.Client.Get(i.t.Context(), client.ObjectKey{Namespace: i.Namespace, Name: "db-active"}, &corev1.Service{}) == nil
	}
	rig.Becomes(i.t, "whether there is a companion", true, hasCompanion)
	db.Edit(rig.Unannotate("portico/companion"))
	rig.Becomes(i.t, "whether there is a companion", false, hasCompanion)
	i.checkPermitted(pod)
	checkMonitoring(i, pod)
}

func testLeastChart(i *installation) {
	i.install("privileged", "topology=hostNetwork", "hostNetwork.lowPorts=false", "hostNetwork.metricsOnNodeAddress=true",
		"rbac.status=false", "rbac.elections=false", "rbac.nodes=false")
	_, webPod := i.expose("web", "80,8000")
	pod := i.runDaemonSet()

	rig.Reaches(i.t, rig.At(pod.Addr, 8000), webPod)
	pod.Containers["envoy"].WaitLog(":80", "Permission denied")
	for _, page := range []string{":8002/stats/prometheus", ":8003/metrics"} {
		rig.Eventually(i.t, func() error { _, err := rig.Get("http://" + pod.Addr.String() + page); return err })
	}
}

func testPlainManifests(i *installation) {
	for _, folder := range []string{"default", "companions", "remote-clusters", "tls-secrets"} {
		i.applyManifests(folder)
	}
	dns, dnsPod := i.expose("dns", "53", chartDNSPorts)
	pod := i.runDeployment("")

	rig.Reaches(i.t, rig.At(pod.Addr, 53), dnsPod)
	dns.WaitCondition("portico/Exposed", "Serving")
	front := i.waitFront("9/TCP", "53/TCP", "53/UDP")
	i.checkPermitted(pod)
	i.checkUpgrades(pod, front, func() { i.applyManifests("default") }, func() { i.applyManifests("default", "--server-side") })
}

func testPlainHostNetwork(i *installation) {
	i.name, i.Home = "portico", "portico"
	i.AtHome().Kubectl("delete", "leases", "--all") // Those of a killed replica would take their time to expire.
	i.applyManifests("host-network")
	resolver := netip.MustParseAddr("127.0.0.53")
	rig.Occupy(i.t, netip.AddrPortFrom(resolver, 53))
	dnsPod := i.Pod("dns", "dns")
	dns := i.Service("dns", rig.LoadBalancer("portico/envoy"), chartDNSPorts)
	pod := i.runDaemonSet()

	rig.Reaches(i.t, rig.At(pod.Addr, 53), dnsPod)
	rig.Reaches(i.t, rig.At(pod.Addr, 53).UDP(), dnsPod)
	rig.Eventually(i.t, func() error {
		var listed []string
		for _, ingress := range dns.Refresh().Status.LoadBalancer.Ingress {
			listed = append(listed, ingress.IP)
		}
		if !slices.Equal(listed, []string{pod.Addr.String()}) {
			return fmt.Errorf("the Service lists %v, want %s", listed, pod.Addr)
		}
		return nil
	})
	i.checkPermitted(pod)
	for _, port := range []uint16{8001, 8002, 8003, 9001} {
		rig.Closed(i.t, rig.At(pod.Addr, port))
	}
	for _, port := range []uint16{8001, 9001} {
		rig.Closed(i.t, rig.At(netip.MustParseAddr("127.0.0.1"), port))
	}

	// Envoy is root and Portico is not, and still Portico can drain it.
	portico := pod.Containers["portico"]
	pod.Terminate()
	portico.Term()
	if line := portico.WaitLog(`"msg":"draining`); !strings.Contains(line, "now fails") {
		i.t.Error(line)
	}
	portico.Kill()
}
