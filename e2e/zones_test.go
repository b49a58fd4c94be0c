package e2e

import (
	"encoding/json"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
	"github.com/portico-proxy/portico/internal/report"
)

func inZone(zone string) func(*corev1.Node) {
	return func(n *corev1.Node) { n.Labels[corev1.LabelTopologyZone] = zone }
}

func distribution(value string) rig.ServiceOption {
	return func(s *corev1.Service) { s.Spec.TrafficDistribution = &value }
}

// The real EndpointSlice controller writes the hints.
func TestEnvoysPreferTheirZone(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	nodeA1, nodeA2, nodeB := env.Node("a1", rig.Addr(), inZone("a")), env.Node("a2", rig.Addr(), inZone("a")), env.Node("b", rig.Addr(), inZone("b"))
	a1, a2, b := env.Pod("a1", "web", rig.OnNode(nodeA1.Name)), env.Pod("a2", "web", rig.OnNode(nodeA2.Name)), env.Pod("b", "web", rig.OnNode(nodeB.Name))
	service := func(name, port string, options ...rig.ServiceOption) *rig.Service {
		return env.Service(name, append(options, rig.ClusterIP, rig.Selects("web"), rig.Expose(port))...)
	}
	web := service("web", "80", rig.Ports(rig.TCP("tcp", 80), rig.UDP("udp", 80)))
	service("checked", "81", distribution("PreferSameZone"), rig.Annotate("portico/health-check", "tcp"))
	service("node", "82", distribution("PreferSameNode"))
	probed := service("probed", "83", distribution("PreferSameZone"), rig.Annotate("portico/health-check", "tcp"), rig.Annotate("portico/active", "probe"))

	// One replica reads its zone from its Node, and the other is told it.
	inA := env.Portico(rig.Options{Args: []string{"-zone=auto"}, Env: []string{"NODE_NAME=" + nodeA1.Name}, Rights: rig.WithStatus(rig.Read("nodes"))})
	inB := env.Portico(rig.Options{Args: []string{"-zone=b"}, Rights: rig.WithStatus()})
	inA.Envoy()
	inB.Envoy()
	rig.Reaches(t, inB.At(80), a1, a2, b)
	var held []*rig.Held
	for range 3 {
		held = append(held, rig.Hold(t, inB.At(80)))
	}
	sessions := map[*rig.Conn]string{}
	for range 3 {
		conn, err := inB.At(80).UDP().Dial()
		rig.Must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		pod, err := conn.Ask()
		rig.Must(t, err)
		sessions[conn] = pod.String()
	}

	web.Edit(distribution("PreferSameZone"))
	for _, target := range []func(*rig.Portico) rig.Target{
		func(p *rig.Portico) rig.Target { return p.At(80) },
		func(p *rig.Portico) rig.Target { return p.At(80).UDP() },
		func(p *rig.Portico) rig.Target { return p.At(81) },
	} {
		rig.Reaches(t, target(inA), a1, a2)
		rig.Reaches(t, target(inB), b)
	}
	// An older Envoy ends the sessions of a pod whose priority changes.
	keepsSessions := !rig.EnvoyBefore(t, "1.40")
	for conn, before := range sessions {
		if pod, err := conn.Ask(); err != nil || keepsSessions && pod.String() != before {
			t.Errorf("a UDP session went from %s to %s (%v)", before, pod, err)
		}
	}
	rig.Reaches(t, inA.At(82), a1)
	rig.Reaches(t, inB.At(82), b)
	web.WaitCondition("portico/Exposed", "Serving")
	waitIgnored(t, probed, "spec.trafficDistribution has no effect")
	expectExplainedInUse(t, inB, web, "b")

	// A pod that refuses is still ready, so only Envoy can tell.
	b.Refuse()
	rig.Spread(t, inB.At(80), 10)
	rig.Reaches(t, inB.At(81), a1, a2)
	b.Start()
	rig.Reaches(t, inB.At(81), b)

	a1.SetReady(false)
	rig.Reaches(t, inA.At(82), a2)
	a2.SetReady(false)
	rig.Reaches(t, inA.At(80), b)
	a2.SetReady(true)
	rig.Reaches(t, inA.At(80), a2)

	env.Update(nodeA1, func() { inZone("b")(nodeA1) })
	rig.Reaches(t, inA.At(80), b)
	for _, h := range held {
		h.Check()
	}
}

// expectExplainedInUse checks that explain gives all of a Service's traffic to one pod.
func expectExplainedInUse(t *testing.T, p *rig.Portico, s *rig.Service, pod string) {
	t.Helper()
	var explained report.Explanation
	result := p.Ask("explain", "-o=json", s.String())
	if err := json.Unmarshal([]byte(result.Stdout), &explained); err != nil || len(explained.Services) == 0 || len(explained.Services[0].Backends) == 0 {
		t.Fatalf("explain: %v: %+v", err, result)
	}
	for _, backend := range explained.Services[0].Backends {
		var used []string
		for _, e := range backend.Endpoints {
			if e.Used {
				used = append(used, e.Pod)
			}
		}
		if got, want := fmt.Sprint(used, backend.Members[0].Share), "["+pod+"] 100"; got != want {
			t.Errorf("explain has the pods and share %s, want %s", got, want)
		}
	}
}

// testChartFindsTheZone installs the chart with values that say nothing of zones.
func testChartFindsTheZone(i *installation, readsNodes bool) {
	i.Update(i.node, func() { inZone("a")(i.node) })
	far := i.Node("far", rig.Addr(), inZone("b"))
	i.install("restricted", fmt.Sprint("rbac.nodes=", readsNodes))
	template := i.deployment("").Spec.Template
	if !readsNodes {
		// Kubernetes copies the Node's label from 1.35 on, and the tests' is older.
		template.Labels[corev1.LabelTopologyZone] = "a"
	}
	pod := i.kubelet.Run(i.Env, template, i.node)
	distant := i.Pod("far", "web", rig.OnNode(far.Name))
	near := i.Pod("near", "web", rig.OnNode(i.node.Name))
	web := i.Service("web", rig.ClusterIP, rig.Annotate(i.name+"/expose", "80"))
	i.t.Cleanup(web.Delete)
	rig.Reaches(i.t, rig.At(pod.Addr, 80), near, distant)
	web.Edit(distribution("PreferSameZone"))
	rig.Reaches(i.t, rig.At(pod.Addr, 80), near)
}
