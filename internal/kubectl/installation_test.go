package kubectl

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestInstallationsAreFoundInPods(t *testing.T) {
	pod := func(namespace, args string, created int64, phase corev1.PodPhase) corev1.Pod {
		return corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, CreationTimestamp: metav1.NewTime(time.Unix(created, 0))},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "mesh"}, {Args: strings.Fields(args), Env: []corev1.EnvVar{
				{Name: "HOST_IP", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.hostIP"}}},
				{Name: "HIDDEN", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{}}},
			}}}},
			Status: corev1.PodStatus{Phase: phase, HostIP: "192.0.2.1"},
		}
	}
	found := installationsIn([]corev1.Pod{
		pod("home", "serve -log-debug", 1, corev1.PodRunning),
		pod("home", "serve --access-log -envoy-sni-port -1 -admin-address=[$(HOST_IP)]:9 -default max-ports=3 -namespace a,b -zone=$(HIDDEN)", 2, corev1.PodRunning),
		pod("home", "serve -typo", 3, corev1.PodPending),
		pod("home", "serve -name=portico -name edge", 1, corev1.PodRunning),
		pod("home", "-c sleep", 1, corev1.PodRunning),
		pod("evicted", "serve", 1, corev1.PodFailed),
		pod("other", "serve", 1, corev1.PodRunning),
	})
	if got := fmt.Sprint(found); got != "[home/portico home/edge other/portico]" {
		t.Fatalf("found %s", got)
	}
	want := []string{"access-log=true", "envoy-sni-port=-1", "admin-address=[192.0.2.1]:9", "default=max-ports=3", "namespace=a,b", "zone=$(HIDDEN)"}
	if got := found[0].Flags(); !slices.Equal(got, want) {
		t.Errorf("the flags are %q, want %q", got, want)
	}
	if !found[0].watches("b") || found[0].watches("c") || !found[1].watches("c") {
		t.Error("-namespace does not decide what is watched")
	}
}
