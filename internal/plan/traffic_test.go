package plan

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestSettings(t *testing.T) {
	const listener, claims = "5432/tcp shop/db-5432 -> shop/db-5432", "Claims=..."
	db := func(annotations ...string) api[*corev1.Service] {
		return svc("db", "pg=5432", append(annotations, "expose: 5432")...)
	}
	pod := pods("db", "pg=5432", "10.0.0.1")
	backend := func(rest string) string { return "backend shop/db-5432 [10.0.0.1:5432" + rest }
	closed := func(cause string) []string {
		return []string{"InvalidAnnotation: ..." + cause + "...the Service is closed", claims}
	}
	specRanges := func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = []string{" 10.1.0.0/16"} }
	many := make([]string, 100)
	for i := range many {
		many[i] = fmt.Sprintf("10.0.%d.0/24", i)
	}
	runCases(t, []planCase{
		{name: "every traffic setting", want: []string{listener + " proxy idle 30m0s", backend("] connect 2s max 50 least-connections v2"), claims}, objects: given(
			db("idle-timeout: 30m", "connect-timeout: 2s", "max-connections: 50", "balance: Least-Connections", "proxy-protocol: v1, pg=V2", "accept-proxy-protocol: true"), pod)},
		{name: "a bad one falls back", objects: given(db("idle-timeout: 30"), pod), want: []string{
			listener, backend("]"), `warning InvalidAnnotation: portico/idle-timeout: "30" is not a duration with a unit..."30m"...the default applies`, claims}},
		{name: "session affinity", objects: given(db().with(func(s *corev1.Service) { s.Spec.SessionAffinity = "ClientIP" }), pod),
			want: []string{listener, backend("] source-ip"), claims}},
		{name: "a flag's idle timeout is for its mode alone", config: func(c *Config) { c.TunnelIdleTimeout = time.Hour },
			objects: given(svc("db", "80", "expose: 80, tunneling")), want: []string{"80/tcp ... -> shop/db-80", "8088/tcp ... idle 1h0m0s", claims}},
		{name: "an HTTP check", objects: given(db("health-check: HTTP:8008/Primary; interval=2s;fall=1;"), pod),
			want: []string{listener, backend("?8008] check &{/Primary 2s 1s 1 1 false}"), claims}},
		{name: "a slow check", objects: given(db("health-check: tcp;timeout=4s")), want: closed("timeout")},
		{name: "PROXY for an unknown port", objects: given(db("proxy-protocol: web=v1")), want: closed(`no port "web"`)},
		{name: "PROXY in two versions", objects: given(db("proxy-protocol: v1, v2")), want: closed("both versions")},

		{name: "ranges are masked and distinct", objects: given(db("source-ranges: 10.0.0.9/8, 10.0.0.0/8\n::ffff:192.0.2.1, 2001:db8::/32").with(specRanges)),
			want: []string{listener + " from [10.0.0.0/8 192.0.2.1/32 2001:db8::/32]", "warning SettingIgnored: spec.loadBalancerSourceRanges ...", claims}},
		{name: "ranges from the spec", objects: given(db(corev1.AnnotationLoadBalancerSourceRangesKey + ": 10.2.0.0/16").with(specRanges)), want: []string{listener + " from [10.1.0.0/16]", claims}},
		{name: "ranges from the older key", objects: given(db(corev1.AnnotationLoadBalancerSourceRangesKey + ": 10.2.0.0/16")), want: []string{listener + " from [10.2.0.0/16]", claims}},
		{name: "no good range", objects: given(db("source-ranges: 10.0.0.0/33").with(specRanges)),
			want: []string{`InvalidAnnotation: ..."10.0.0.0/33"...the Service is closed`, "warning SettingIgnored: spec.loadBalancerSourceRanges ...", claims}},
		{name: "too many chains", objects: given(svc("db", "80", "expose: 1000-1099:80", "source-ranges: "+strings.Join(many, ","))), want: closed("the limit is 4096")},
		{name: "ranges that can be bypassed", objects: given(svc("db", "80:30080", "expose: true", "source-ranges: 10.0.0.1"), svc("portico/front", "9, 30080").with(loadBalancer)),
			want: []string{"30080/tcp ...", "warning RangesBypassable: kube-proxy...", "warning RangesBypassable: the front Service..."}},
		{name: "a front that keeps addresses", objects: given(db("source-ranges: 10.0.0.1"), svc("portico/front", "9, 5432").with(loadBalancer).with(localTraffic)),
			want: []string{listener + " from ...", claims}},

		{name: "a UDP port is checked at the target of the TCP port of the same number", want: []string{"53/udp ...", "backend shop/dns-53-udp [10.0.0.1:5354?5353] ...", "Claims=..."},
			objects: given(svc("dns", "t=53, u=53/udp", "expose: 53/udp", "health-check: tcp"), pods("dns", "t=5353, u=5354/udp", "10.0.0.1"))},
		{name: "settings that have no effect on UDP", objects: given(svc("game", "7/udp", "expose: 7", "proxy-protocol: v2", "idle-timeout: 0", "health-check: tcp"), pods("game", "7/udp", "10.0.0.1")),
			want: []string{"7/udp ... idle 1m0s", "backend shop/game-7-udp [10.0.0.1:7] max 4096",
				"warning SettingIgnored: portico/proxy-protocol...", "warning SettingIgnored: portico/idle-timeout...", "warning SettingIgnored: portico/health-check...", claims}},
	})
}

func TestLoadBalancers(t *testing.T) {
	const open, claims = "443/tcp shop/web-443 -> shop/web-443", "Claims=true Held: 443/tcp"
	web := func(annotations ...string) api[*corev1.Service] {
		return svc("web", "443:31000", annotations...).with(loadBalancer)
	}
	classless := func(s *corev1.Service) { s.Spec.LoadBalancerClass = nil }
	onNode := func(c *Config) { c.NodeName = "a" }
	runCases(t, []planCase{
		{name: "our class", objects: given(web()), want: []string{open, claims}},
		{name: "another class", objects: given(web().with(func(s *corev1.Service) { s.Spec.LoadBalancerClass = new("other") }))},
		{name: "no class", objects: given(web().with(classless))},
		{name: "no class, by default", config: func(c *Config) { c.DefaultLoadBalancer = true }, objects: given(web().with(classless)), want: []string{open, claims}},
		{name: "a selected node", config: onNode, want: []string{open, claims},
			objects: given(web("node-selector: edge"), node("a", "192.0.2.1").with(func(n *corev1.Node) { n.Labels = map[string]string{"edge": ""} }))},
		{name: "another node", config: onNode, objects: given(web("node-selector: edge"), node("a", "192.0.2.1")), want: []string{claims}},
		{name: "local pods", config: onNode, want: []string{open, "backend shop/web-443 [10.0.0.1:443]", claims},
			objects: given(web().with(localTraffic), pods("web", "443", "10.0.0.1 node=a", "10.0.0.2 node=b", "10.0.0.3 node=a terminating"))},
		{name: "local terminating pods", config: onNode, want: []string{open, "backend shop/web-443 [10.0.0.3:443]", claims},
			objects: given(web().with(localTraffic), pods("web", "443", "10.0.0.2 node=b", "10.0.0.3 node=a terminating"))},
		{name: "every address that may be listed is bound", config: func(c *Config) { c.NodeName, c.BindAddresses = "a", addresses("192.0.2.1") },
			objects: given(web(), node("a", "192.0.2.1").with(func(n *corev1.Node) { n.Annotations = map[string]string{"portico/address": "203.0.113.1"} })),
			want:    []string{open + " on [192.0.2.1]", "443/tcp shop/web-443@203.0.113.1 -> shop/web-443 on [203.0.113.1]", claims}},
		{name: "nodePorts on a node", config: onNode, objects: given(svc("web", "80:30080", "expose: true")), want: []string{"30080/tcp ...", "warning NodePortCaptured: ..."}},
	})
}
