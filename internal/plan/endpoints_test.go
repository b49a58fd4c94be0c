package plan

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/portico-proxy/portico/internal/model"
)

func TestEndpoints(t *testing.T) {
	web := func() api[*corev1.Service] { return svc("web", "80:30080", "expose: true") }
	serves := func(endpoints string, more ...string) []string {
		return append([]string{"30080/tcp ...", "backend shop/web-30080 [" + endpoints + "]"}, more...)
	}
	odd := func(edit func(*discoveryv1.EndpointSlice)) []object {
		return given(web(), pods("web", "8080", "10.0.0.1"), pods("web#odd", "8080", "10.0.0.2").with(edit))
	}
	first := serves("10.0.0.1:8080")
	runCases(t, []planCase{
		{name: "sorted, across slices, each once", want: serves("10.0.0.2:8080 10.0.0.9:8081 10.0.0.10:8080"), objects: given(web(),
			pods("web#1", "8080", "10.0.0.10", "10.0.0.2 unready"), pods("web#2", "8080", "10.0.0.2", "10.0.0.10"), pods("web#3", "8081", "10.0.0.9"))},
		{name: "ready ones first", objects: given(web(), pods("web", "8080", "10.0.0.1", "10.0.0.2 terminating", "10.0.0.3 unready")), want: first},
		{name: "else the terminating", objects: given(web(), pods("web", "8080", "10.0.0.1 terminating", "10.0.0.3 unready")), want: first},
		{name: "none keeps the listener", objects: given(web(), pods("web", "8080", "10.0.0.1 unready")), want: serves("", "NoReadyEndpoints: ... for 80/tcp; ...selector...")},
		{name: "only the first address", want: serves("10.0.0.1:8080 10.0.0.2:8080"),
			objects: odd(func(s *discoveryv1.EndpointSlice) { s.Endpoints[0].Addresses = []string{"010.0.0.2", "10.0.0.3"} })},
		{name: "no address", want: first, objects: odd(func(s *discoveryv1.EndpointSlice) { s.Endpoints[0].Addresses = nil })},
		{name: "no port number", want: first, objects: odd(func(s *discoveryv1.EndpointSlice) { s.Ports[0].Port = nil })},
		{name: "another port's name", want: first, objects: odd(func(s *discoveryv1.EndpointSlice) { s.Ports[0].Name = new("other") })},
		{name: "another protocol", want: first, objects: odd(func(s *discoveryv1.EndpointSlice) { s.Ports[0].Protocol = new(corev1.ProtocolUDP) })},
		{name: "FQDN", want: serves("10.0.0.1:8080", "warning SettingIgnored: the EndpointSlice web#odd is ignored: ...FQDN..."),
			objects: odd(func(s *discoveryv1.EndpointSlice) { s.AddressType = discoveryv1.AddressTypeFQDN })},
		{name: "no Service label", want: first, objects: odd(func(s *discoveryv1.EndpointSlice) { s.Labels = nil })},
		{name: "another namespace", want: first, objects: odd(func(s *discoveryv1.EndpointSlice) { s.Namespace = "other" })},
		{name: "another family", want: first, objects: given(web(), pods("web#4", "8080", "10.0.0.1"), pods("web#6", "8080", "fd00::2"))},
		{name: "only another family", objects: given(web(), pods("web#6", "8080", "fd00::2")), want: serves("", "NoReadyEndpoints: ...IP families")},
		{name: "a dual-stack pod counts once", want: serves("10.0.0.1:8080 [fd00::2]:8080"),
			objects: given(web().with(dualStack), pods("web#4", "8080", "10.0.0.1 pod=a"), pods("web#6", "8080", "fd00::1 pod=a", "fd00::2 pod=b"))},
		{name: "never a special address", want: serves("", "NoReadyEndpoints: ...loopback, link-local..."), objects: given(web().with(dualStack),
			pods("web#4", "8080", "127.0.0.1", "169.254.1.1", "224.0.0.1", "0.0.0.0", "255.255.255.255", "::ffff:127.0.0.1"), pods("web#6", "8080", "::1", "fe80::1", "ff02::1", "::"))},
		{name: "files may name loopback", config: func(c *Config) { c.AllowLoopback = true }, want: serves("127.0.0.1:8080"),
			objects: given(web(), pods("web", "8080", "127.0.0.1", "169.254.1.1"))},
		{name: "backend CIDRs", config: func(c *Config) { c.BackendCIDRs = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")} }, want: first,
			objects: given(web(), pods("web", "8080", "10.0.0.1", "10.0.1.1"))},
	})
}

//nolint:staticcheck // Endpoints are deprecated, and still a source.
func TestSourceLeavesNoTrace(t *testing.T) {
	service := svc("web", "http=80:30080", "expose: true").with(func(s *corev1.Service) {
		s.Spec.Selector, s.Spec.Ports[0].TargetPort = map[string]string{"app": "web"}, intstr.FromString("app")
	})
	pod := func(name, app, ip string, ready corev1.ConditionStatus, phase corev1.PodPhase) object {
		p := &corev1.Pod{ObjectMeta: metaOf(name)}
		p.Labels = map[string]string{"app": app}
		p.Spec = corev1.PodSpec{NodeName: "n", Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "app", ContainerPort: 8080}}}}}
		p.Status = corev1.PodStatus{Phase: phase, PodIP: ip, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}}
		return api[*corev1.Pod]{value: p}
	}
	address := func(name, ip string) []corev1.EndpointAddress {
		return []corev1.EndpointAddress{{IP: ip, NodeName: new("n"), TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: name}}}
	}
	objects := given(service,
		pods("web", "http=8080", "10.0.0.1 pod=a node=n", "10.0.0.2 pod=b node=n unready"),
		api[*corev1.Endpoints]{value: &corev1.Endpoints{ObjectMeta: metaOf("web"), Subsets: []corev1.EndpointSubset{{
			Ports: []corev1.EndpointPort{{Name: "http", Port: 8080}}, Addresses: address("a", "10.0.0.1"), NotReadyAddresses: address("b", "10.0.0.2"),
		}}}},
		pod("a", "web", "10.0.0.1", "True", corev1.PodRunning), pod("b", "web", "10.0.0.2", "False", corev1.PodRunning),
		pod("done", "web", "10.0.0.3", "True", corev1.PodSucceeded), pod("new", "web", "", "True", corev1.PodPending),
		pod("unselected", "db", "10.0.0.4", "True", corev1.PodRunning), pod("other/far", "web", "10.0.0.5", "True", corev1.PodRunning))

	want := planAll(Config{}, objects).Outcomes()
	expect(t, want[0], "30080/tcp ...", "backend shop/web-30080 [10.0.0.1:8080]")
	for _, source := range []Source{FromSlices, FromEndpoints, FromPods} {
		if diff := diffOutcomes(want, planAll(Config{BackendsFrom: source}, objects).Outcomes()); diff != "" {
			t.Errorf("from %s:\n%s", source, diff)
		}
	}
}

func TestAPodReplansOnlyTheServicesThatMaySelectIt(t *testing.T) {
	config := Config{BackendsFrom: FromPods}
	labelsOf := func(n int) map[string]string { return map[string]string{"app": "postgres", "instance": fmt.Sprint(n)} }
	pod := func(name, ip string, instance int) object {
		p := &corev1.Pod{ObjectMeta: metaOf(name)}
		p.Labels = labelsOf(instance)
		p.Status = corev1.PodStatus{PodIP: ip, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
		return api[*corev1.Pod]{value: p}
	}
	var objects []object
	for n := range 10 {
		objects = append(objects, pod(fmt.Sprint("pod-", n), fmt.Sprint("10.0.0.", n+1), n),
			svc(fmt.Sprint("db-", n), fmt.Sprint("80:3000", n), "expose: true").with(func(s *corev1.Service) { s.Spec.Selector = labelsOf(n) }))
	}
	p := planAll(config, objects)
	for _, step := range []struct {
		what     string
		pod      object
		services int
	}{
		{"a new pod", pod("new", "10.0.1.1", 3), 1},
		{"a new address", pod("new", "10.0.1.2", 3), 1},
		{"a new label", pod("new", "10.0.1.2", 4), 2},
		{"a pod that nobody selects", pod("other", "10.0.1.3", 99), 0},
	} {
		p.Set(step.pod.fact(&config))
		replanned := len(p.dirty)
		if changes, _ := p.Flush(); replanned != step.services || len(changes) != step.services {
			t.Errorf("%s replanned %d Services and changed %d, want %d", step.what, replanned, len(changes), step.services)
		}
	}
}

func planAll(config Config, objects []object) *Planner {
	p := New(config)
	for _, o := range objects {
		p.Set(o.fact(&config))
	}
	p.Flush()
	return p
}

func diffOutcomes(want, got []*model.Outcome) string {
	return cmp.Diff(want, got, cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netip.Prefix{}))
}
