package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/portico-proxy/portico/e2e/rig"
)

func TestChartAutoscalingKeepsTheReplicas(t *testing.T) {
	t.Parallel()
	eachApplyMethod(t, func(i *installation, method string) {
		check := func(step string, want int32) {
			i.t.Helper()
			if got := *i.deployment("").Spec.Replicas; got != want {
				i.t.Errorf("%d replicas after %s, want %d", got, step, want)
			}
		}
		i.mustHelm("install", releasedChart, method, "--set=replicas=4")
		i.helm("upgrade", "--set=autoscaling.enabled=true")
		check("enabling autoscaling", 4)
		i.helm("upgrade", "--set=autoscaling.enabled=true")
		check("an upgrade before the autoscaler has acted", 4)

		// The autoscaler writes to the same subresource.
		if result := i.AtHome().Kubectl("scale", "deployment", i.name, "--replicas=7"); result.Code != 0 {
			i.t.Fatal(result.Stderr)
		}
		i.helm("upgrade", "--set=autoscaling.enabled=true")
		check("an upgrade once it has acted", 7)

		// A field that Helm applies on the server conflicts with the autoscaler's next change.
		manifest := rig.Output(i.t, rig.Tool(i.t, "helm"), "get", "manifest", i.name, "--namespace="+i.Home, "--kubeconfig="+i.Admin.Kubeconfig(i.t))
		if method == "--server-side=true" && strings.Contains(manifest, " replicas:") {
			i.t.Error("the release still names the replicas")
		}
	})
}

func TestChartSpreadsPods(t *testing.T) {
	t.Parallel()
	i := newInstallation(t)
	i.helm("install")
	template := i.deployment("").Spec.Template
	rig.Start(t, rig.Command{Path: rig.Tool(t, "kube-scheduler"), Args: []string{
		"--kubeconfig=" + i.Admin.Kubeconfig(t), "--leader-elect=false", "--secure-port=0",
	}})

	// Left to itself, the scheduler prefers the larger of two nodes.
	type node struct{ name, zone, cpus string }
	for group, nodes := range map[string][]node{
		"no-zones": {{"large", "", "64"}, {"small", "", "2"}},
		"one-zone": {{"large", "a", "64"}, {"small", "a", "2"}},
		"zones":    {{"large", "a", "64"}, {"medium", "a", "8"}, {"small", "b", "2"}},
	} {
		selector := map[string]string{corev1.LabelOSStable: "linux", "group": i.name + "-" + group}
		for _, n := range nodes {
			i.Node(group+"-"+n.name, rig.Addr(), func(object *corev1.Node) {
				maps.Copy(object.Labels, selector)
				if n.zone != "" {
					object.Labels[corev1.LabelTopologyZone] = group + "-" + n.zone
				}
				object.Status.Allocatable = corev1.ResourceList{
					"cpu": resource.MustParse(n.cpus), "memory": resource.MustParse(n.cpus + "Gi"), "pods": resource.MustParse("10"),
				}
			})
		}
		// The second revision must spread too, while the pods of the first still run.
		for _, revision := range []string{group + "-old", group + "-new"} {
			var got []string
			for replica := range 2 {
				pod := &corev1.Pod{ObjectMeta: i.AtHome().Meta(fmt.Sprint(revision, replica)), Spec: *template.Spec.DeepCopy()}
				pod.Labels, pod.Spec.NodeSelector = maps.Clone(template.Labels), selector
				pod.Labels["pod-template-hash"] = revision
				i.Create(pod)
				rig.Becomes(t, "whether "+pod.Name+" has a node", true, func() bool { i.Refresh(pod); return pod.Spec.NodeName != "" })
				got = append(got, strings.TrimPrefix(pod.Spec.NodeName, i.name+"-"+group+"-"))
			}
			if spread := got[0] != got[1] && slices.Contains(got, "small"); !spread {
				t.Errorf("%s: the pods are on %v, want one on small and one elsewhere", revision, got)
			}
		}
	}
}

func TestChartKeepsTheUsersAffinity(t *testing.T) {
	t.Parallel()
	const own = "affinity.podAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution[0].podAffinityTerm.topologyKey=rack"
	for values, want := range map[string][]string{
		own: {"rack", corev1.LabelTopologyZone},
		own + ",topologySpreadConstraints[0].topologyKey=row": {"rack"},
	} {
		var got []string
		for _, term := range renderedPod(t, "deployment.yaml", values).Affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution {
			got = append(got, term.PodAffinityTerm.TopologyKey)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: anti-affinity for %v, want %v", values, got, want)
		}
	}
}

// The cluster autoscaler removes a node only if this annotation names each emptyDir of its pods.
func TestChartLetsTheClusterAutoscalerEvict(t *testing.T) {
	t.Parallel()
	i := newInstallation(t)
	i.helm("install", "--set=podAnnotations.team=edge")
	templates := []corev1.PodTemplateSpec{i.deployment("").Spec.Template}
	i.helm("upgrade", "--reuse-values", "--set=topology=central")
	for _, template := range append(templates, i.deployment("").Spec.Template, i.deployment("-xds").Spec.Template) {
		var local []string
		for _, volume := range template.Spec.Volumes {
			if volume.EmptyDir != nil || volume.HostPath != nil {
				local = append(local, volume.Name)
			}
		}
		named := template.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"]
		if named != strings.Join(local, ",") || template.Annotations["team"] != "edge" {
			t.Errorf("a pod with the local volumes %v has the annotations %v", local, template.Annotations)
		}
	}
}

func TestChartReplacesPodsWithoutHandoverOneByOne(t *testing.T) {
	t.Parallel()
	eachApplyMethod(t, func(i *installation, method string) {
		i.mustHelm("install", releasedChart, method, "--set=topology=hostNetwork")
		for _, want := range []int{0, 1} {
			i.helm("upgrade", "--reuse-values")
			d := &appsv1.DaemonSet{ObjectMeta: i.AtHome().Meta(i.name)}
			if i.Refresh(d); d.Spec.UpdateStrategy.RollingUpdate.MaxSurge.IntValue() != want {
				i.t.Errorf("the strategy is %v, want a surge of %d", d.Spec.UpdateStrategy.RollingUpdate, want)
			}
		}
	})
}
