package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/portico-proxy/portico/e2e/rig"
)

// releasedChart is the first release's chart, as `helm package` packs it.
const releasedChart = "testdata/released-chart.tgz"

// newInstallation is for a test that runs no pod, and so can use the shared cluster.
func newInstallation(t *testing.T) *installation {
	t.Helper()
	env := rig.New(t)
	return &installation{Env: env, t: t, name: env.Namespace}
}

// applyMethods are the way that Helm 4 applies objects, and that of Helm 3.
var applyMethods = []string{"--server-side=true", "--server-side=false"}

func eachApplyMethod(t *testing.T, test func(i *installation, method string)) {
	for _, method := range applyMethods {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			test(newInstallation(t), method)
		})
	}
}

func (i *installation) front(suffix string) *corev1.Service {
	i.t.Helper()
	front := &corev1.Service{ObjectMeta: i.AtHome().Meta(i.name + suffix)}
	i.Refresh(front)
	return front
}

// describeFronts returns a line for each Service in -front-service, and checks
// that Portico may update just those.
func (i *installation) describeFronts() (lines []string) {
	i.t.Helper()
	flag := flagValue(containerNamed(i.deployment("").Spec.Template.Spec, "portico"), "-front-service")
	names := strings.Split(strings.ReplaceAll(flag, "$(POD_NAMESPACE)/", ""), ",")
	role := &rbacv1.Role{ObjectMeta: i.AtHome().Meta(i.name + "-front")}
	if i.Refresh(role); !slices.Equal(role.Rules[0].ResourceNames, names) {
		i.t.Errorf("the role is for %v, and the fronts are %v", role.Rules[0].ResourceNames, names)
	}
	for _, name := range names {
		suffix := strings.TrimPrefix(name, i.name)
		front := i.front(suffix)
		line := fmt.Sprintf("RELEASE%s %s placeholder=%s", suffix, front.Spec.ExternalTrafficPolicy, front.Spec.Ports[0].Protocol)
		for _, key := range []string{"protocols", "max-ports", "pinned-ports"} {
			if value, ok := front.Annotations["portico/front-"+key]; ok {
				line += " " + key + "=" + value
			}
		}
		lines = append(lines, line)
	}
	return lines
}

// addPorts edits a front as Portico does.
func (i *installation) addPorts(front *corev1.Service, ports ...corev1.ServicePort) {
	i.t.Helper()
	i.Update(front, func() { front.Spec.Ports = append(front.Spec.Ports, ports...) })
}

func (i *installation) retargetPlaceholder(front *corev1.Service) {
	i.t.Helper()
	i.Update(front, func() { front.Spec.Ports[0].TargetPort = intstr.FromInt32(8009) })
}

// checkUnchanged fails if a front has been replaced, or its spec has changed.
// A client-side apply that edits the placeholder also moves the TCP and UDP ports of
// one number together, so only the first port has to keep its place.
func (i *installation) checkUnchanged(step string, fronts ...*corev1.Service) {
	i.t.Helper()
	byName := cmpopts.SortSlices(func(a, b corev1.ServicePort) bool { return a.Name < b.Name })
	for _, want := range fronts {
		got := i.front(strings.TrimPrefix(want.Name, i.name))
		if diff := cmp.Diff(want.Spec, got.Spec, byName) + cmp.Diff(want.Spec.Ports[0], got.Spec.Ports[0]) + cmp.Diff(want.UID, got.UID); diff != "" {
			i.t.Errorf("%s changed %s:\n%s", step, want.Name, diff)
		}
	}
}

func TestChartUpgradeKeepsTheFronts(t *testing.T) {
	t.Parallel()
	eachApplyMethod(t, func(i *installation, method string) {
		i.mustHelm("install", releasedChart, method, "--set=bindAddresses={::},front.annotations.owner=edge,front.spec.loadBalancerSourceRanges={192.0.2.0/24}")
		first := i.front("")
		i.addPorts(first, rig.TCP("db", 5432), rig.TCP("dns", 53), rig.TCP("ssh", 22), rig.UDP("dns-udp", 53))
		annotations := first.Annotations

		// This flag hides the new chart's defaults from its templates.
		i.helm("upgrade", "--reuse-values")
		i.checkUnchanged("the upgrade from the first release", first)
		if diff := cmp.Diff(annotations, i.front("").Annotations); diff != "" {
			i.t.Errorf("the upgrade changed the front's annotations:\n%s", diff)
		}

		i.retargetPlaceholder(first)
		i.helm("upgrade", "--reset-then-reuse-values", "--set=front.count=2,front.maxPorts=50",
			"--set=extraFronts.udp.protocols={UDP},extraFronts.udp.count=2,extraFronts.udp.maxPorts=0,extraFronts.udp.annotations.owner=",
			"--set=extraFronts.unused.enabled=false")
		i.checkUnchanged("adding fronts", first)
		if diff := cmp.Diff([]string{
			"RELEASE Local placeholder=TCP max-ports=50",
			"RELEASE-2 Local placeholder=TCP max-ports=50",
			"RELEASE-udp Local placeholder=UDP protocols=UDP",
			"RELEASE-udp-2 Local placeholder=UDP protocols=UDP",
		}, i.describeFronts()); diff != "" {
			i.t.Error(diff)
		}
		second, udp := i.front("-2"), i.front("-udp")
		if _, has := udp.Annotations["owner"]; has || second.Annotations["owner"] != "edge" || len(udp.Spec.LoadBalancerSourceRanges) != 1 {
			i.t.Errorf("the new fronts inherited %v, and %v with the ranges %v", second.Annotations, udp.Annotations, udp.Spec.LoadBalancerSourceRanges)
		}
		if len(first.Spec.IPFamilies) != 1 || len(second.Spec.IPFamilies) != 2 {
			i.t.Errorf("the old front has %v, and a new one %v: want one family, and both", first.Spec.IPFamilies, second.Spec.IPFamilies)
		}

		i.retargetPlaceholder(second)
		i.retargetPlaceholder(udp)
		i.addPorts(udp, rig.UDP("ntp", 123))
		i.helm("upgrade", "--reset-then-reuse-values", "--set=front.maxPorts=40")
		i.checkUnchanged("a later upgrade", first, second, udp)

		result := i.tryHelm("upgrade", deployPath("chart"), "--reset-then-reuse-values", "--set=front.protocols={UDP}")
		if result.Code == 0 || !strings.Contains(result.Stderr, "add a front to extraFronts") {
			i.t.Errorf("making a live front UDP alone: exit code %d and %q", result.Code, result.Stderr)
		}

		// The first release's chart names the targetPort, which is Portico's by now.
		i.mustHelm("rollback", "1", "--force-conflicts="+strings.TrimPrefix(method, "--server-side="))
		first.Spec.Ports[0].TargetPort = intstr.FromInt32(9)
		i.checkUnchanged("a rollback to the first release", first)
	})
}

// testChartWithTwoFronts shows that Portico understands what the chart declares,
// and that Helm leaves alone what Portico really writes.
func testChartWithTwoFronts(i *installation) {
	values := "--values=" + deployPath("examples/values/gke.yaml")
	i.helm("install", values)
	i.expose("dns", "53", chartDNSPorts)
	pod := i.runDeployment("")

	tcp := i.waitFront("9/TCP", "1/TCP", "2/TCP", "3/TCP", "4/TCP", "65535/TCP", "53/TCP")
	udp := i.waitPorts(i.front("-udp"), "9/UDP", "1/UDP", "2/UDP", "3/UDP", "4/UDP", "65535/UDP", "53/UDP")
	i.checkPermitted(pod)

	pod.Containers["portico"].Kill()
	for _, method := range applyMethods {
		i.helm("upgrade", values, method)
		i.checkUnchanged("an upgrade with "+method, tcp, udp)
	}
}

func TestChartValuesForBalancers(t *testing.T) {
	t.Parallel()
	want := map[string][]string{
		"aks.yaml": {"RELEASE Local placeholder=TCP protocols=TCP,UDP max-ports=250"},
		"aws-nlb.yaml": {
			"RELEASE Local placeholder=TCP protocols=TCP max-ports=50",
			"RELEASE-udp Local placeholder=UDP protocols=UDP max-ports=50",
		},
		"gke.yaml": {
			"RELEASE Local placeholder=TCP protocols=TCP max-ports=100 pinned-ports=1,2,3,4,65535",
			"RELEASE-udp Local placeholder=UDP protocols=UDP max-ports=100 pinned-ports=1,2,3,4,65535",
		},
		"hetzner.yaml": {"RELEASE Cluster placeholder=TCP protocols=TCP max-ports=15"},
		"metallb.yaml": {"RELEASE Local placeholder=TCP protocols=TCP,UDP"},
	}
	files, err := filepath.Glob(deployPath("examples/values/*"))
	if rig.Must(t, err); len(files) != len(want) {
		t.Fatalf("the files are %v, and this test knows %d", files, len(want))
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			i := newInstallation(t)
			i.helm("install", "--values="+file)
			if diff := cmp.Diff(want[filepath.Base(file)], i.describeFronts()); diff != "" {
				t.Error(diff)
			}
			checkAnnotationsMatchPod(t, i.front("").Annotations, i.deployment("").Spec.Template.Spec)
		})
	}
}

// checkAnnotationsMatchPod checks the providers' annotations that repeat another value.
func checkAnnotationsMatchPod(t *testing.T, annotations map[string]string, pod corev1.PodSpec) {
	t.Helper()
	const aws = "service.beta.kubernetes.io/aws-load-balancer-"
	portico := containerNamed(pod, "portico")
	if port, ok := annotations[aws+"healthcheck-port"]; ok && port != flagValue(portico, "-envoy-stats-port") {
		t.Errorf("the health check goes to %s, which is not the stats port", port)
	}
	if attributes, ok := annotations[aws+"target-group-attributes"]; ok {
		for _, key := range []string{"deregistration_delay.timeout_seconds", "draining_interval_seconds"} {
			if !strings.Contains(attributes, fmt.Sprintf("%s=%d", key, *pod.TerminationGracePeriodSeconds)) {
				t.Errorf("%s is not the grace period of %d s: %s", key, *pod.TerminationGracePeriodSeconds, attributes)
			}
		}
	}
	sends := annotations["load-balancer.hetzner.cloud/uses-proxyprotocol"] == "true"
	if accepts := slices.Contains(portico.Args, "-accept-proxy-protocol"); sends != accepts {
		t.Errorf("the balancer sends a PROXY header: %v; Envoy requires one: %v", sends, accepts)
	}
}
