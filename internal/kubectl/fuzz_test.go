package kubectl

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// Whatever arguments a pod has, its last -name counts, each flag has a value, and the installation's name is printable.
func FuzzPodArguments(f *testing.F) {
	f.Add("-name=a\n--namespace\nshop,bank\n-external-names\n-zone=$(ZONE)", "edge")
	f.Add("--\n-\n-default\nidle-timeout=1h", "\x1b$(ZONE)")
	f.Fuzz(func(t *testing.T, arguments, name string) {
		container := corev1.Container{
			Args: append(strings.Split("serve\n"+arguments, "\n"), "--name="+name), Env: []corev1.EnvVar{{Name: "ZONE", Value: "a"}},
		}
		found := installationsIn([]corev1.Pod{{Spec: corev1.PodSpec{Containers: []corev1.Container{container}}}})
		if len(found) != 1 || found[0].Name != strings.ReplaceAll(name, "$(ZONE)", "a") {
			t.Fatalf("found %v", found)
		}
		if text := found[0].String(); text != model.Text(text, 128) {
			t.Errorf("%q is not printable", text)
		}
		for _, flag := range found[0].Flags() {
			if key, _, hasValue := strings.Cut(flag, "="); key == "" || !hasValue {
				t.Errorf("%q is not NAME=VALUE", flag)
			}
		}
	})
}
