package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/portico-proxy/portico/e2e/rig"
)

func renderChart(t *testing.T, name string, flags ...string) rig.Result {
	t.Helper()
	return rig.Run(t, rig.Command{Path: rig.Tool(t, "helm"), Args: append([]string{"template", name, deployPath("chart")}, flags...)})
}

// renderedPod returns the pod of the Deployment or DaemonSet in a template.
func renderedPod(t *testing.T, template, values string) corev1.PodSpec {
	t.Helper()
	result := renderChart(t, "portico", "--show-only=templates/"+template, "--set="+values)
	if result.Code != 0 {
		t.Fatal(result.Stderr)
	}
	for document := range strings.SplitSeq(result.Stdout, "\n---\n") {
		var workload appsv1.Deployment
		if rig.Must(t, yaml.Unmarshal([]byte(document), &workload)); len(workload.Spec.Template.Spec.Containers) > 0 {
			return workload.Spec.Template.Spec
		}
	}
	t.Fatalf("no pod in:\n%s", result.Stdout)
	return corev1.PodSpec{}
}

func containerNamed(pod corev1.PodSpec, name string) corev1.Container {
	all := slices.Concat(pod.InitContainers, pod.Containers)
	return all[slices.IndexFunc(all, func(c corev1.Container) bool { return c.Name == name })]
}

// flagValue returns the value of a flag that is given in one word or in two.
func flagValue(c corev1.Container, flag string) string {
	for i, arg := range c.Args {
		if value, ok := strings.CutPrefix(arg, flag+"="); ok {
			return value
		} else if arg == flag {
			return c.Args[i+1]
		}
	}
	return ""
}

func TestChartPodsStopWithoutLoss(t *testing.T) {
	t.Parallel()
	for _, row := range []struct {
		template, values string
		wait             time.Duration
	}{
		{"deployment.yaml", "topology=sidecar", 320 * time.Second},
		{"deployment.yaml", "drain.timeoutSeconds=2000000,drain.delaySeconds=0", 2000000 * time.Second},
		{"daemonset.yaml", "topology=hostNetwork", 300 * time.Second},
		{"deployment.yaml", "topology=central", 320 * time.Second},
	} {
		pod := renderedPod(t, row.template, row.values)
		envoy, main := containerNamed(pod, "envoy"), pod.Containers[0]
		if envoy.StartupProbe != nil || envoy.LivenessProbe != nil {
			t.Errorf("%s: Envoy's /healthz is not for readiness alone", row.values)
		}
		if envoy.RestartPolicy == nil || len(pod.Containers) != 1 {
			t.Errorf("%s: Envoy is not a native sidecar", row.values)
		}
		timeout := flagValue(main, "-drain-timeout")
		if main.Name == "drain" {
			timeout = regexp.MustCompile(`deadline=.* (\d+) `).FindStringSubmatch(main.Args[0])[1] + "s"
		} else if main.StartupProbe == nil || !cmp.Equal(main.StartupProbe.ProbeHandler, main.LivenessProbe.ProbeHandler) {
			t.Errorf("%s: Portico's liveness probe does not wait for a startup probe", row.values)
		} else if get := main.LivenessProbe.HTTPGet; get != nil && get.Port == envoy.ReadinessProbe.HTTPGet.Port {
			t.Errorf("%s: Portico's life depends on Envoy's /healthz", row.values)
		}
		wait, err := time.ParseDuration(timeout)
		rig.Must(t, err)
		if main.Lifecycle != nil {
			wait += time.Duration(main.Lifecycle.PreStop.Sleep.Seconds) * time.Second
		}
		// Portico also hands on its Leases before the drain, and closes its sockets after.
		if grace := time.Duration(*pod.TerminationGracePeriodSeconds) * time.Second; wait != row.wait || grace < wait+5*time.Second {
			t.Errorf("%s: the pod waits %v, want %v, in a grace period of %v", row.values, wait, row.wait, grace)
		}
	}
}

func TestChartKeepsEnvoyWithinItsLimits(t *testing.T) {
	t.Parallel()
	for _, row := range []struct{ template, values, workers, heap string }{
		{"deployment.yaml", "topology=sidecar", "2", "768Mi"},
		{"deployment.yaml", "envoy.resources.limits.cpu=2500m,envoy.resources.limits.memory=1.5Gi", "3", "1152Mi"},
		{"deployment.yaml", "envoy.resources.limits.cpu=0.5,envoy.resources.limits.memory=400M", "1", "286Mi"},
		{"deployment.yaml", "envoy.resources.limits=null,envoy.resources.requests.cpu=4", "4", ""},
		{"daemonset.yaml", "topology=hostNetwork,envoy.resources.limits.cpu=8", "1", "768Mi"},
	} {
		pod := renderedPod(t, row.template, row.values)
		workers, heap := flagValue(containerNamed(pod, "envoy"), "--concurrency"), flagValue(containerNamed(pod, "bootstrap"), "-max-heap")
		if workers != row.workers || heap != row.heap {
			t.Errorf("%s: %s workers and a heap of %q, want %s and %q", row.values, workers, heap, row.workers, row.heap)
		}
	}
}

func TestChartRefusesMistakes(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"replicaCount=3":                                  "replicaCount",
		"annotationPrefix=edge/":                          "annotationPrefix",
		"topology=daemonset":                              "hostNetwork",
		"front.spec.ports[0].port=80":                     "ports",
		"front.maxPorts=1":                                "maxPorts",
		"front.protocols={SCTP}":                          "protocols",
		"front.pinnedPorts={1}":                           "pinnedPorts",
		"extraFronts.udp.protocol=UDP":                    "protocol",
		"front.count=2,extraFronts.2.count=1":             "named portico-2",
		"topology=central,extraFronts.xds.count=1":        "named portico-xds",
		"topology=hostNetwork,extraFronts.udp.count=1":    "not for topology hostNetwork",
		"envoy.image.tag=":                                "tag",
		"portico.extraArgs={-drain-timeout=1h}":           "drain.timeoutSeconds",
		"central.serverSecret=mine":                       "go together",
		"topology=hostNetwork,monitoring.podMonitor=true": "metricsOnNodeAddress",
	} {
		if result := renderChart(t, "portico", "--set="+values); result.Code == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: exit code %d and %q, want a word of %s", values, result.Code, result.Stderr, want)
		}
	}
	if result := renderChart(t, "edge.example"); !strings.Contains(result.Stderr, "no dot") {
		t.Errorf("a release's name with a dot: %q", result.Stderr)
	}
}

func TestPlainManifestsAreTheCharts(t *testing.T) {
	t.Parallel()
	fresh := rig.Dir(t)
	result := rig.Run(t, rig.Command{Path: rig.Root() + "/hack/manifests.sh", Args: []string{fresh}, Env: []string{"HELM=" + rig.Tool(t, "helm")}})
	if result.Code != 0 {
		t.Fatal(result.Stderr)
	}
	if diff := rig.Run(t, rig.Command{Path: "diff", Args: []string{"-ru", deployPath("manifests"), fresh}}); diff.Code != 0 {
		t.Errorf("deploy/manifests is stale: run `make update`\n%s%s", diff.Stdout, diff.Stderr)
	}
}
