package plan

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// hintedFor gives each endpoint in turn the hints "ZONE[+ZONE][/NODE]".
func hintedFor(list ...string) func(*discoveryv1.EndpointSlice) {
	return func(s *discoveryv1.EndpointSlice) {
		for i, spec := range list {
			h := &discoveryv1.EndpointHints{}
			zones, node, hasNode := strings.Cut(spec, "/")
			for zone := range strings.FieldsFuncSeq(zones, func(r rune) bool { return r == '+' }) {
				h.ForZones = append(h.ForZones, discoveryv1.ForZone{Name: zone})
			}
			if hasNode {
				h.ForNodes = []discoveryv1.ForNode{{Name: node}}
			}
			s.Endpoints[i].Hints = h
		}
	}
}

func threePods(hints ...string) api[*discoveryv1.EndpointSlice] {
	return pods("web", "80", "10.0.0.1", "10.0.0.2", "10.0.0.3").with(hintedFor(hints...))
}

func locatedIn(zone string) func(*Config) {
	return func(c *Config) { c.Locality = Locality{Zone: zone, Node: "n"} }
}

func nodeInZone(zone string) api[*corev1.Node] {
	return node("n", "192.0.2.1").with(func(n *corev1.Node) { n.Labels = map[string]string{corev1.LabelTopologyZone: zone} })
}

func prefersZone(s *corev1.Service) {
	s.Spec.TrafficDistribution = new(corev1.ServiceTrafficDistributionPreferSameZone)
}

func byController(s *discoveryv1.EndpointSlice) {
	s.Labels[discoveryv1.LabelManagedBy] = "endpointslice-controller.k8s.io"
}

func TestHints(t *testing.T) {
	web, inA := svc("web", "80", "expose: 80"), locatedIn("a")
	leadsTo := func(endpoints string) []string {
		return []string{"80/tcp ...", "backend shop/web-80 [" + endpoints + "]", "Claims=..."}
	}
	all := leadsTo("10.0.0.1:80 10.0.0.2:80 10.0.0.3:80")
	noZone := []string{all[0], all[1], "warning SettingIgnored: ...no label topology.kubernetes.io/zone on the Node n...", all[2]}
	secondFirst := leadsTo("10.0.0.2:80 10.0.0.1:80^1 10.0.0.3:80^1")
	runCases(t, []planCase{
		{name: "this zone goes first", config: inA, objects: given(web, threePods("b", "a", "c")), want: secondFirst},
		{name: "a hint for several zones", config: inA, objects: given(web, threePods("b", "b+a", "c")), want: secondFirst},
		{name: "the node, then the zone", config: inA, objects: given(web, threePods("b/x", "a/y", "a/n")), want: leadsTo("10.0.0.3:80 10.0.0.2:80^1 10.0.0.1:80^2")},
		{name: "no pod on this node", config: inA, objects: given(web, threePods("b/x", "a/y", "b/z")), want: secondFirst},
		{name: "one pod lacks a node hint", config: inA, objects: given(web, threePods("b/n", "a/y", "b")), want: secondFirst},
		{name: "nodes without zones", config: locatedIn(AutoZone), objects: given(web, threePods("/x", "/n", "/y")), want: secondFirst},
		{name: "no pod in this zone", config: inA, objects: given(web, threePods("b", "b", "c")), want: all},
		{name: "one pod lacks a hint", config: inA, objects: given(web, threePods("b", "a", "")), want: all},
		{name: "an unready pod needs no hint", config: inA, want: secondFirst,
			objects: given(web, threePods("b", "a", "c"), pods("web#2", "80", "10.0.0.4 unready"))},
		{name: "a ready pod elsewhere beats a terminating one here", config: inA, want: leadsTo("10.0.0.2:80"),
			objects: given(web, pods("web", "80", "10.0.0.1 terminating", "10.0.0.2").with(hintedFor("a", "b")))},
		{name: "terminating pods serve alike", config: inA, want: leadsTo("10.0.0.1:80 10.0.0.2:80"),
			objects: given(web, pods("web", "80", "10.0.0.1 terminating", "10.0.0.2 terminating").with(hintedFor("a", "b")))},
		{name: "the zone of the Node", config: locatedIn(AutoZone), objects: given(web, threePods("b", "a", "c"), nodeInZone("a")), want: secondFirst},
		{name: "the Node is unknown", config: locatedIn(AutoZone), objects: given(web, threePods("b", "auto", "c")), want: noZone},
		{name: "the Node has no zone", config: locatedIn(AutoZone), objects: given(web, threePods("b", "a", "c"), node("n", "192.0.2.1")), want: noZone},
		{name: "nor have the pods", config: locatedIn(AutoZone), objects: given(svc("web", "80", "expose: 80").with(prefersZone), threePods().with(byController)), want: noZone},
		{name: "which is nothing to a Service that does not ask", config: locatedIn(AutoZone), objects: given(web, threePods()), want: all},
		{name: "without the flag", config: locatedIn(""), objects: given(web, threePods("b/x", "a/n", "c/y")), want: all},
		{name: "Local goes before hints", config: func(c *Config) { inA(c); c.NodeName = "n" }, want: leadsTo("10.0.0.1:80 10.0.0.2:80"),
			objects: given(svc("web", "80").with(loadBalancer).with(localTraffic), pods("web", "80", "10.0.0.1 node=n", "10.0.0.2 node=n").with(hintedFor("b", "a")))},
		{name: "another cluster stays behind all zones", config: inA,
			objects: given(svc("web", "80", "expose: 80", "clusters: local > dr"), threePods("b", "a", "c"), &Cluster{Name: "dr", Reach: ReachPod, State: model.Synced},
				svc("web", "80", "export: true").in("dr"), pods("web", "80", "10.9.0.1").with(hintedFor("a")).in("dr")),
			want: []string{"80/tcp ...", "backend shop/web-80 [10.0.0.2:80 10.0.0.1:80^1 10.0.0.3:80^1 10.9.0.1:80^2] ...", "Remotes=true ...", "Claims=..."}},
		{name: "probe keeps its tiers", config: inA, objects: given(svc("web", "80", "expose: 80", "active: probe", "health-check: tcp"), threePods("b", "a", "c")),
			want: []string{"80/tcp ...", "backend shop/web-80 [10.0.0.1:80 10.0.0.2:80 10.0.0.3:80] ...", "Claims=..."}},
	})
}

func TestWarningsOfIgnoredHints(t *testing.T) {
	web := func(annotations ...string) api[*corev1.Service] {
		return svc("web", "80", append(annotations, "expose: 80")...).with(prefersZone)
	}
	warns := func(text string, conditions ...string) []string {
		return append(append([]string{"80/tcp ...", "warning SettingIgnored: " + text}, conditions...), "Claims=...")
	}
	const field = "spec.trafficDistribution has no effect ..."
	inA, quiet := locatedIn("a"), []string{"80/tcp ...", "Claims=..."}
	runCases(t, []planCase{
		{name: "no zone", objects: given(web()), want: warns(field + "-zone...")},
		{name: "no zone, and the annotation", objects: given(svc("web", "80", "expose: 80", corev1.AnnotationTopologyMode+": Auto")),
			want: warns(corev1.AnnotationTopologyMode + " has no effect ...-zone...")},
		{name: "probe", config: inA, objects: given(web("active: probe", "health-check: tcp")), want: warns(field + "portico/active...")},
		{name: "a pool", config: inA, objects: given(web("pool-allow: *")), want: warns(field + "a pool...")},
		{name: "merged clusters", config: inA, objects: given(web("clusters: local, dr")), want: warns(field+"a tier of its own", "Remotes=...")},
		{name: "a slice of the user's without hints", config: inA, objects: given(web(), threePods()), want: warns(field + "no topology hints...")},
		{name: "a slice of the user's with hints", config: inA, objects: given(web(), threePods("a", "b", "c")), want: quiet},
		{name: "the controller has yet to write hints", config: inA, objects: given(web(), threePods().with(byController)), want: quiet},
	})
}

func TestTheZoneChangesNoOutcome(t *testing.T) {
	var planners []*Planner
	for _, zone := range []string{"a", "b"} {
		config := testConfig()
		locatedIn(zone)(&config)
		planners = append(planners, planAll(config, given(svc("web", "80", "expose: 80").with(prefersZone), threePods("b", "a", "c"))))
	}
	if diff := diffOutcomes(planners[0].Outcomes(), planners[1].Outcomes()); diff != "" {
		t.Errorf("the replicas' Outcomes differ:\n%s", diff)
	}
	if diffOutcomes(planners[0].OnNode(), planners[1].OnNode()) == "" {
		t.Error("both zones' Envoys get the same")
	}
}

// The budget leaves each port ten of the sixty pods.
func TestTheSubsetOfPodsHasSomeNearEachEnvoy(t *testing.T) {
	for name, hintOf := range map[string]func(pod int) string{
		"a zone with one pod": func(pod int) string { return []string{"a", "b", "c"}[min(pod, 2)] },
		"a node with one pod": func(pod int) string { return []string{"a/n", "a/x", "a/y", "b/z"}[min(pod, 1+pod%3)] },
	} {
		config := sized(6)
		locatedIn("a")(&config)
		var list, hints []string
		for pod := range 60 {
			list, hints = append(list, fmt.Sprint("10.0.0.", pod+1)), append(hints, hintOf(pod))
		}
		p := planAll(config, given(withPorts("x", 1000, 20, "tcp"), pods("x", numbered("p%[1]d=%[1]d", 1000, 20), list...).with(hintedFor(hints...))))
		for _, b := range p.OnNode()[0].Backends {
			if got := describeEndpoints(b.Endpoints); len(b.Endpoints) != 10 || !strings.HasPrefix(got, fmt.Sprintf("[10.0.0.1:%d ", b.Port.Port.Number)) || b.Endpoints[1].Tier == 0 {
				t.Errorf("%s: %s has %s", name, b.Name, got)
				break
			}
		}
	}
}
