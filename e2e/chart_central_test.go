package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/portico-proxy/portico/e2e/rig"
)

// A central Envoy must start as a sidecar would under the same values, but for how
// it reaches Portico.
func TestChartRendersTheBootstrap(t *testing.T) {
	t.Parallel()
	normalized := func(text string) string {
		json, err := yaml.YAMLToJSON([]byte(text))
		rig.Must(t, err)
		return strings.ReplaceAll(string(json), ",", ",\n")
	}
	for _, values := range []string{
		"envoy.stats=lean",
		"envoy.maxConnections=2000000,envoy.resources.limits.memory=1.5Gi,envoy.stats=full",
		"envoy.resources.limits=null",
	} {
		result := renderChart(t, "edge", "--namespace=home", "--show-only=templates/bootstrap.yaml", "--set=topology=central,"+values)
		var config corev1.ConfigMap
		rig.Must(t, yaml.Unmarshal([]byte(result.Stdout), &config))

		dir := rig.Dir(t)
		rig.Output(t, rig.Binary(t), slices.Concat(containerNamed(renderedPod(t, "deployment.yaml", values), "bootstrap").Args, []string{
			"-o=" + dir + "/envoy.yaml", "-xds-address=edge-xds.home.svc.cluster.local:8001", "-tls-server-name=edge-xds.home.svc",
			"-tls-ca=/etc/portico/tls/ca.crt", "-tls-cert=/etc/portico/tls/tls.crt", "-tls-key=/etc/portico/tls/tls.key",
			"-envoy-descriptors=100000000", // The chart cannot know the nodes' limit.
		})...)
		got, want := map[string]string{}, map[string]string{}
		paths, _ := filepath.Glob(dir + "/*")
		for _, path := range paths {
			text, err := os.ReadFile(path)
			rig.Must(t, err)
			want[filepath.Base(path)] = normalized(strings.ReplaceAll(string(text), dir, "/run/portico"))
		}
		for name, text := range config.Data {
			got[name] = normalized(text)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: the chart's bootstrap is not that of `portico bootstrap`. Run make update. If the bootstrap container has a new flag, "+
				"first give it to TestChartHasTheBootstrap in cmd/portico, and its value to templates/bootstrap.yaml.\n%s%s", values, result.Stderr, diff)
		}
	}
}

func TestChartCentralEnvoysDependOnlyOnTheirOwnValues(t *testing.T) {
	t.Parallel()
	envoys := func(chart, values string) string {
		text := rig.Output(t, rig.Tool(t, "helm"), "template", "portico", chart, "--show-only=templates/deployment.yaml", "--set=topology=central,"+values)
		// Only the labels of the objects themselves, which no pod has, may name a version.
		return regexp.MustCompile(`(?m)^ {4}(helm.sh/chart|app.kubernetes.io/version): .*\n`).ReplaceAllString(strings.TrimSpace(text), "")
	}
	dir := rig.Dir(t)
	rig.Output(t, rig.Tool(t, "helm"), "package", deployPath("chart"), "--version=9.0.0", "--app-version=v9.0.0", "--destination="+dir)
	usual := envoys(deployPath("chart"), "replicas=2")
	changed := envoys(dir+"/portico-9.0.0.tgz", "portico.image.repository=other,portico.resources.limits.memory=1Gi,portico.extraArgs={-log-debug},"+
		"accessLog=true,acceptProxyProtocol=true,sni.enabled=true,tunnels.enabled=true,namespaces={a},backendCIDRs={10.0.0.0/8},bindAddresses={::},"+
		"front.count=2,loadBalancer.class=a/b,adminPort=8005,central.replicas=3,admission.enabled=true,annotationPrefix=edge,portico.image.tag=next")
	if diff := cmp.Diff(usual, changed); diff != "" {
		t.Errorf("Portico's version or flags replace the Envoy pods:\n%s", diff)
	}
	for _, values := range []string{"envoy.stats=full", "envoy.maxConnections=5", "clusterDomain=other"} {
		if envoys(deployPath("chart"), values) == usual {
			t.Errorf("%s changes the bootstrap, and no Envoy would read it", values)
		}
	}
}

func TestChartMovesToCentralAndAsksBeforeClosingConnections(t *testing.T) {
	t.Parallel()
	i := newInstallation(t)
	i.mustHelm("install", releasedChart)
	front := i.front("")
	i.addPorts(front, rig.TCP("db", 5432))
	i.helm("upgrade", "--reuse-values", "--set=topology=central,accessLog=true")
	i.checkUnchanged("the move to central", front)

	for _, step := range []struct{ values, refusal string }{
		{"sni.enabled=true,portico.image.tag=next", ""}, // revision 3
		{"accessLog=false", "-access-log is removed. To go ahead, add --set central.closeConnectionsAtRevision=4"},
		{"defaults.max-ports=5,defaults.idle-timeout=1h", "because -default=idle-timeout is added."},
		{"sni.port=444", "-envoy-sni-port is changed"},
		{"portico.extraArgs={--downstream-tcp-keepalive-time,7s},central.closeConnectionsAtRevision=4", ""},
		{"portico.extraArgs={--downstream-tcp-keepalive-time,8s}", "-downstream-tcp-keepalive-time is changed"},
		{"portico.extraArgs={-downstream-tcp-keepalive-time=7s}", ""},
	} {
		result := i.tryHelm("upgrade", deployPath("chart"), "--reuse-values", "--set="+step.values)
		if (result.Code != 0) != (step.refusal != "") || !strings.Contains(result.Stderr, step.refusal) {
			t.Errorf("%s: exit code %d and %q, want %q", step.values, result.Code, result.Stderr, step.refusal)
		}
	}
}

// A declared port would keep the new pod off the node for as long as the old one drains.
func TestChartHostNetworkPodsDeclareNoPort(t *testing.T) {
	t.Parallel()
	pod := renderedPod(t, "daemonset.yaml", "topology=hostNetwork,hostNetwork.metricsOnNodeAddress=true")
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		if len(c.Ports) > 0 {
			t.Errorf("%s declares %v", c.Name, c.Ports)
		}
	}
}
