package e2e

import (
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/portico-proxy/portico/e2e/rig"
)

// backendSources are the values of -backends-from, which are also the resources
// that each reads.
var backendSources = []string{"endpointslices", "endpoints", "pods"}

func TestTrafficFollowsReadyPods(t *testing.T) {
	t.Parallel()
	for _, source := range backendSources {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			env := rig.New(t)
			a, b := env.Pod("a", "web"), env.Pod("b", "web", rig.Unready)
			env.Pod("stranger", "other")
			web := env.Service("web", rig.Expose("true"))
			// The default, auto, has to find the one source that it may read.
			portico := env.Portico(rig.Options{Rights: []rig.Right{rig.Read("services"), rig.Read(source)}})
			envoy := portico.Envoy()
			port := portico.At(web.NodePort())
			rig.Reaches(t, port, a)
			held := rig.Hold(t, port)

			b.SetReady(true)
			rig.Reaches(t, port, a, b)
			a.SetReady(false)
			rig.Reaches(t, port, b)

			// With no pod the port stays open, and so do its connections.
			b.Delete()
			rig.Denied(t, port)
			envoy.WaitDrained()
			held.Check()

			rig.Reaches(t, port, env.Pod("c", "web"))
			held.Check()
		})
	}
}

func TestTerminatingPodsAreTheLastResort(t *testing.T) {
	t.Parallel()
	// Endpoints do not list terminating pods.
	for _, source := range []string{"endpointslices", "pods"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			env := rig.New(t)
			old, fresh := env.Pod("old", "web"), env.Pod("fresh", "web")
			web := env.Service("web", rig.Expose("true"))
			portico := env.Portico(rig.Options{Args: []string{"-backends-from", source}, Rights: rig.ReadOnly(rig.Read("pods"))})
			portico.Envoy()
			port := portico.At(web.NodePort())
			rig.Reaches(t, port, old, fresh)

			old.Terminate()
			rig.Reaches(t, port, fresh)
			fresh.SetReady(false)
			rig.Reaches(t, port, old)
			old.SetReady(false)
			rig.Denied(t, port)
		})
	}
}

func TestTheSourceOfBackendsLeavesNoTrace(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	a, b, unready := env.Pod("a", "web"), env.Pod("b", "web"), env.Pod("c", "web", rig.Unready)
	byName := corev1.ServicePort{Name: "tls", Port: 443, TargetPort: intstr.FromString("tls")}
	env.Service("web", rig.Expose("true"), rig.Ports(rig.TCP("plain", 80), byName))
	env.Service("dual", rig.Expose("true"), rig.Selects("web"), rig.Families(corev1.IPv4Protocol, corev1.IPv6Protocol))
	render := func(source string) string {
		kubeconfig := env.Account(rig.Read("services"), rig.Read(source)).Kubeconfig(t)
		command := rig.Command{Path: rig.Binary(t), Args: []string{"render", "-kubeconfig", kubeconfig, "-namespace", env.Namespace, "-backends-from", source}}
		return rig.Run(t, command).Stdout
	}

	want := render("pods")
	if !strings.Contains(want, a.String()) || !strings.Contains(want, b.String()) || strings.Contains(want, unready.String()+"\n") {
		t.Fatalf("want the pods %s and %s, and not %s:\n%s", a, b, unready, want)
	}
	// The controllers take a moment.
	for _, source := range []string{"endpointslices", "endpoints"} {
		rig.Becomes(t, "the configuration from "+source, want, func() string { return render(source) })
	}
}

func TestEachPortLeadsToItsTarget(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	pod := env.Pod("a", "web")
	pod.Listen(9090)
	metrics := corev1.ServicePort{Name: "metrics", Port: 90, TargetPort: intstr.FromInt32(9090)}
	web := env.Service("web", rig.Annotate("nodeport-proxy.k8s.io/expose", "true"), rig.Ports(rig.TCP("http", 80), metrics))
	portico := env.Portico(rig.Options{})
	portico.Envoy()

	for _, port := range web.Spec.Ports {
		to := portico.At(uint16(port.NodePort))
		rig.Reaches(t, to, pod)
		if got, want := rig.Hold(t, to).Pod, netip.AddrPortFrom(pod.Addr, uint16(port.TargetPort.IntVal)); got != want {
			t.Errorf("port %s leads to %s, want %s", port.Name, got, want)
		}
	}
}

func TestClosingOnePortHarmsNoOther(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	pod := env.Pod("a", "web")
	env.Service("wrong-type", rig.Expose("true"), rig.Selects("web"), rig.ClusterIP)
	env.Service("misspelt", rig.Expose("ture"), rig.Selects("web"))
	quiet := env.Service("not-annotated", rig.Selects("web"))
	bystander := env.Service("web", rig.Expose("true"))
	portico := env.Portico(rig.Options{})
	envoy := portico.Envoy()
	other := portico.At(bystander.NodePort())
	rig.Reaches(t, other, pod)
	rig.Closed(t, portico.At(quiet.NodePort()))
	held, traffic := rig.Hold(t, other), rig.Steady(t, other)

	for name, withdraw := range map[string]func(*rig.Service){
		"unannotated": func(s *rig.Service) { s.Edit(rig.Unannotate("portico/expose")) },
		"opted-out":   func(s *rig.Service) { s.Edit(rig.Expose("false")) },
		"retyped":     func(s *rig.Service) { s.Edit(rig.ClusterIP) },
		"deleted":     (*rig.Service).Delete,
	} {
		t.Log(name)
		service := env.Service(name, rig.Expose("true"), rig.Selects("web"))
		port := portico.At(service.NodePort())
		rig.Reaches(t, port, pod)
		withdraw(service)
		rig.Closed(t, port)
	}

	envoy.WaitDrained()
	held.Check()
	traffic.Check()
	// Nothing is left but the bystander and the stats.
	rig.Becomes(t, "the number of clusters", 2, func() int { return len(envoy.Clusters()) })
	if got := len(envoy.Listeners()); got != 2 {
		t.Errorf("Envoy has %d listeners, want 2", got)
	}
	portico.WaitLog("wrong-type", "NodePort")
	portico.WaitLog("misspelt", "ture")
}

func TestBackendCIDRsKeepEnvoyFromOtherAddresses(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	inside, outside := rig.NewMock(t), rig.NewMock(t)
	web := env.Service("web", rig.Expose("true"), rig.Selectorless)
	slice := web.Slice(inside.Addr, outside.Addr)
	portico := env.Portico(rig.Options{Args: []string{"-backend-cidrs", inside.String() + "/32"}})
	portico.Envoy()
	port := portico.At(web.NodePort())
	rig.Reaches(t, port, inside)

	slice.Set(outside.Addr)
	rig.Denied(t, port)
	if n := outside.Accepted(); n != 0 {
		t.Errorf("the address outside got %d connections", n)
	}
}
