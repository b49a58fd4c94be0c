package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// testEdits holds Envoy to what docs/reference/annotations.md says of each edit.
func testEdits(t *testing.T, e edge) {
	set := func(key, value string) rig.ServiceOption { return rig.Annotate("portico/"+key, value) }
	add := func(key, more string) rig.ServiceOption {
		return func(s *corev1.Service) { s.Annotations["portico/"+key] += ", " + more }
	}
	everyone := set("source-ranges", rig.Network.String())
	nodePort := func(s *corev1.Service) { s.Spec.Type = corev1.ServiceTypeNodePort }
	edits := []struct {
		name       string
		from, edit rig.ServiceOption
		cuts       string

		ways ways
		held []*rig.Held
	}{
		{name: "one-more-port", edit: add("expose", fmt.Sprint(rig.Port(), ":tcp"))},
		{name: "fewer-modes", edit: set("expose", "Tunneling"), cuts: "tcp sni udp"},
		{name: "one-more-name", edit: add("hostnames", "tls=one-more.example.com")},
		{name: "other-name", edit: set("hostnames", "tls=other.example.com"), cuts: "sni"},
		{name: "first-range", edit: everyone, cuts: "tcp sni udp"},
		{name: "one-more-range", from: everyone, edit: add("source-ranges", "192.0.2.0/24"), cuts: "udp"},
		{name: "deny-range", edit: set("deny-ranges", "192.0.2.0/24"), cuts: "udp"},
		{name: "no-ranges", from: everyone, edit: rig.Unannotate("portico/source-ranges"), cuts: "tcp sni udp"},
		{name: "proxy-protocol", edit: set("proxy-protocol", "v2")},
		{name: "accept-proxy", edit: set("accept-proxy-protocol", "true"), cuts: "tcp"},
		{name: "idle-timeout", edit: set("idle-timeout", "1h"), cuts: "tcp sni udp"},
		{name: "connect-timeout", edit: set("connect-timeout", "2s")},
		{name: "first-cap", edit: set("max-connections", "100"), cuts: "udp"},
		{name: "least-connections", edit: set("balance", "least-connections")},
		{name: "source-ip", edit: set("balance", "source-ip"), cuts: "udp"},
		{name: "health-check", edit: set("health-check", "tcp:8080;interval=1m;timeout=3s"), cuts: "udp"},
		{name: "pool-allow", edit: set("pool-allow", "*")},
		{name: "clusters", edit: set("clusters", "local > *")},
		{name: "active", edit: set("active", "elect"), cuts: "udp"},
		{name: "export", edit: set("export", "true")},
		{name: "bad-tuning", edit: set("balance", "fastest")},
		{name: "bad-guard", edit: set("proxy-protocol", "v3"), cuts: "tcp sni udp"},
		{name: "type", edit: nodePort, cuts: "tcp sni udp"},
		{name: "families", edit: rig.Families(corev1.IPv4Protocol, corev1.IPv6Protocol), cuts: "tcp udp"},
	}
	pod := e.Pod("edited", "edited")
	// settle returns once Envoy has acted on every earlier change of a Service.
	settle := func(name string) {
		reachesAll(t, e.everyWay(name, rig.Selects("edited")).all(), pod)
		e.envoy.WaitStat("cluster_manager.warming_clusters", 0)
		e.envoy.WaitDrained()
	}
	for i := range edits {
		c := &edits[i]
		options := []rig.ServiceOption{rig.Selects("edited"), set("idle-timeout", "10m")}
		if c.from != nil {
			options = append(options, c.from)
		}
		c.ways = e.everyWay("edit-"+c.name, options...)
	}
	for i := range edits {
		c := &edits[i]
		for _, to := range c.ways.all() {
			rig.Eventually(t, func() error { _, err := to.Greeting(); return err })
			c.held = append(c.held, rig.Hold(t, to))
		}
	}
	for _, c := range edits {
		c.ways.Edit(c.edit)
	}
	settle("after-edits")

	for _, c := range edits {
		var cut []string
		for i, mode := range []string{"tcp", "sni", "tunnel"} {
			if c.held[i].Ping() != nil {
				cut = append(cut, mode)
			}
		}
		// A session that has ended leaves a line in the access log, after a moment.
		ended := []string{`"protocol":"udp"`, c.held[3].LocalAddr().String() + `"`, c.ways.String() + `"`}
		if strings.Contains(c.cuts, "udp") {
			e.envoy.WaitLog(ended...)
		}
		if len(e.envoy.Lines(ended...)) > 0 {
			cut = append(cut, "udp")
		}
		if got := strings.Join(cut, " "); got != c.cuts {
			t.Errorf("%s cuts %q, want %q", c.name, got, c.cuts)
		}
	}
}
