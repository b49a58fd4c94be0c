package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

func companionRights() []rig.Right {
	return []rig.Right{rig.May("create,update,delete", "services"), rig.May("create,update,delete", "endpointslices")}
}

// findService returns nil if there is no such Service.
func findService(env *rig.Env, name string) *corev1.Service {
	var list corev1.ServiceList
	env.List(&list)
	if i := slices.IndexFunc(list.Items, func(s corev1.Service) bool { return s.Name == name }); i >= 0 {
		return &list.Items[i]
	}
	return nil
}

// waitCompanion waits until the slices of a Service list these pods' ports alone.
func waitCompanion(t *testing.T, env *rig.Env, name string, pods ...*rig.Pod) {
	t.Helper()
	var want []string
	for _, pod := range pods {
		want = append(want, netip.AddrPortFrom(pod.Addr, rig.MockPort).String())
	}
	rig.Becomes(t, "what "+name+" points at", strings.Join(want, " "), func() string {
		var list discoveryv1.EndpointSliceList
		env.List(&list)
		var got []string
		for _, slice := range list.Items {
			if slice.Labels[discoveryv1.LabelServiceName] != name {
				continue
			}
			for _, e := range slice.Endpoints {
				for _, port := range slice.Ports {
					got = append(got, fmt.Sprintf("%s:%d", e.Addresses[0], *port.Port))
				}
			}
		}
		return strings.Join(got, " ")
	})
}

func testCompanion(t *testing.T, env *rig.Env, _ replicas) {
	a, b := env.Pod("source-a", "source"), env.Pod("source-b", "source")
	taken := env.Service("taken", rig.ClusterIP)
	source := env.Service("source", rig.ClusterIP, func(s *corev1.Service) { s.Spec.ClusterIP = corev1.ClusterIPNone },
		rig.Ports(rig.TCP("sql", 5432)), rig.Annotate("portico/active", "elect"), rig.Annotate("portico/companion", "taken"))
	rig.Becomes(t, "whether an Event tells of the refusal", true, func() bool {
		return slices.ContainsFunc(source.Events(), func(e corev1.Event) bool { return strings.Contains(e.Message, "with that name already exists") })
	})
	if version := taken.ResourceVersion; taken.Refresh().ResourceVersion != version {
		t.Errorf("the existing Service was edited: %v", taken.Service)
	}

	const name = "source-active"
	exists := func() bool { return findService(env, name) != nil }
	source.Edit(rig.Annotate("portico/companion", name))
	waitCompanion(t, env, name, a)
	made := findService(env, name)
	if spec := made.Spec; !metav1.IsControlledBy(made, source) || spec.Selector != nil || spec.ClusterIP == corev1.ClusterIPNone ||
		len(spec.Ports) != 1 || spec.Ports[0].Name != "sql" || spec.Ports[0].Port != 5432 {
		t.Errorf("the companion is %v", made)
	}
	a.SetReady(false)
	waitCompanion(t, env, name, b)

	env.Delete(made)
	rig.Becomes(t, "whether the companion is back", true, exists)
	waitCompanion(t, env, name, b)
	source.Edit(rig.Unannotate("portico/companion"))
	rig.Becomes(t, "whether the companion exists", false, exists)
	waitCompanion(t, env, name)

	source.Edit(rig.Annotate("portico/companion", name))
	waitCompanion(t, env, name, b)
	source.Delete()
	rig.Becomes(t, "whether the companion outlives its source", false, exists)
	waitCompanion(t, env, name)
}
