package plan

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestNodePorts(t *testing.T) {
	const open = "30080/tcp shop/web-30080 -> shop/web-30080"
	named := func(c *Config) { c.Name = "edge" }
	legacy := func(c *Config) { c.NodePortProxy = true }
	runCases(t, []planCase{
		{name: "no annotation", objects: given(svc("web", "80:30080"))},
		{name: "false", objects: given(svc("web", "80:30080", "expose: False", "idle-timeout: left over"))},
		{name: "true", objects: given(svc("web", "80:30080", "expose: true")), want: []string{open}},
		{name: "the older key, loosely written", objects: given(svc("web", "80:30080", "nodeport-proxy.k8s.io/expose:  nodePORT,\n")), want: []string{open}},
		{name: "the first key decides", objects: given(svc("web", "80:30080", "expose: false", "nodeport-proxy.k8s.io/expose: true"))},
		{name: "a second installation ignores the first's key", config: named, objects: given(svc("web", "80:30080", "expose: true", "active: elect"))},
		{name: "a second installation has its own", config: named, objects: given(svc("web", "80:30080", "edge/expose: true")), want: []string{open}},
		{name: "an unknown value closes", objects: given(svc("web", "80:30080", "expose: true, yes")),
			want: []string{`InvalidAnnotation: portico/expose: "true, yes": "yes" is neither a mode nor a port; write it like ... the Service is closed`}},
		{name: "the wrong type", objects: given(svc("web", "a=5432, b=8002", "expose: true")),
			want: []string{`NotNodePort: ...ClusterIP... portico/expose: "5432,18002:8002"`}},
		{name: "one port fails and the others serve", objects: given(svc("web", "a=80:30080, b=81, c=82:30082/sctp, d=83:8002", "expose: true")),
			want: []string{open, "NotNodePort: port 81/tcp (b) has no nodePort...", "PortReserved: 8002/tcp...", "UnsupportedProtocol: 30082/sctp..."}},
		{name: "UDP beside TCP", objects: given(svc("dns", "t=53:30053, u=53:30053/udp, game=7:30007/udp", "expose: true")), want: []string{
			"30007/udp shop/dns-30007-udp -> shop/dns-30007-udp idle 1m0s",
			"30053/tcp shop/dns-30053 -> shop/dns-30053",
			"30053/udp shop/dns-30053-udp -> shop/dns-30053-udp idle 5s"}},
		{name: "nodeport-proxy's ports only", config: legacy, objects: given(svc("web", "t=80:30080, u=53:30053/udp", "expose: true, 80")),
			want: []string{open, "ModeDisabled: chosen ports need..."}},
		{name: "the front Service", objects: given(svc("portico/front", "9:30009", "expose: true")), want: []string{"ModeDisabled: ...cannot be exposed..."}},
		{name: "a misspelt key", objects: given(svc("web", "80:30080", "exposed: true")),
			want: []string{`warning UnknownAnnotation: "portico/exposed" is ignored; did you mean portico/expose?`}},
		{name: "a label by mistake", objects: given(svc("web", "80:30080").with(func(s *corev1.Service) { s.Labels = map[string]string{"portico/expose": "true"} })),
			want: []string{"warning UnknownAnnotation: the label portico/expose is ignored..."}},
		{name: "IPv6 binds both families", objects: given(svc("web", "80:30080", "expose: true").with(dualStack)), want: []string{open + " on [::]"}},
		{name: "bind addresses follow the families", config: func(c *Config) { c.BindAddresses = addresses("192.0.2.1, 2001:db8::1") },
			objects: given(svc("web", "80:30080", "expose: true")), want: []string{open + " on [192.0.2.1]"}},
	})
}

func TestChosenPorts(t *testing.T) {
	runCases(t, []planCase{
		{name: "the port of that number, in every protocol", objects: given(svc("dns", "t=53, u=53/udp, m=9153", "expose: 53")), want: []string{
			"53/tcp shop/dns-53 -> shop/dns-53", "53/udp shop/dns-53-udp -> shop/dns-53-udp idle 5s", "Claims=true Held: 53/tcp, 53/udp"}},
		{name: "else the only one", objects: given(svc("git", "22", "expose: 2222")), want: []string{"2222/tcp shop/git-22:2222 -> shop/git-22", "Claims=..."}},
		{name: "else a problem that lists them", objects: given(svc("git", "ssh=22, web=80", "expose: 2222")),
			want: []string{"InvalidAnnotation: ...no Service port fits 2222; the Service has 22/tcp (ssh), 80/tcp (web)..."}},
		{name: "by name and by protocol", objects: given(svc("mix", "ssh=22, t=53, u=53/udp", "expose: 2222:SSH, 53/UDP")), want: []string{
			"53/udp shop/mix-53-udp -> ...", "2222/tcp shop/mix-22:2222 -> shop/mix-22", "Claims=true Held: 53/udp, 2222/tcp"}},
		{name: "a range with a gap", objects: given(svc("rtp", "a=7000, b=7002", "expose: 7000-7002")), want: []string{
			"7000/tcp shop/rtp-7000 -> shop/rtp-7000", "7002/tcp shop/rtp-7002 -> shop/rtp-7002", "InvalidAnnotation: ...fits 7001;...", "Claims=..."}},
		{name: "one cluster for all modes", objects: given(svc("web", "80:30080", "expose: true, 80, tunneling")), want: []string{
			"80/tcp shop/web-30080:80 -> shop/web-30080",
			"8088/tcp tunneling_listener web.shop.svc.cluster.local:80 -> shop/web-30080",
			"30080/tcp shop/web-30080 -> shop/web-30080", "backend shop/web-30080 []", "NoReadyEndpoints: ...", "Claims=true Held: 80/tcp"}},
		{name: "reserved ports", objects: given(svc("web", "80", "expose: 9, 6443, 31000")),
			want: []string{"PortReserved: 9/tcp, 6443/tcp is used by Envoy...", "PortReserved: 31000/tcp is reserved; choose a number outside 30000-32767"}},
		{name: "one number to two ports", objects: given(svc("web", "a=80, b=81", "expose: 8080:a, 8080:b")),
			want: []string{"InvalidAnnotation: ...maps 8080/tcp to both...", "Claims=..."}},
		{name: "too many", objects: given(svc("web", "80", "expose: 1-65535")), want: []string{"InvalidAnnotation: ...the limit is 1024..."}},
	})
}

func TestHostnames(t *testing.T) {
	const mapping = "nodeport-proxy.k8s.io/port-mapping: "
	const tunnel = "8088/tcp tunneling_listener ... -> shop/api-443"
	runCases(t, []planCase{
		{name: "without case, sorted", objects: given(svc("api", "443", "expose: SNI", "hostnames: B.example.com., *.example.com, b.example.com")), want: []string{
			"6443/tcp sni_listener *.example.com -> shop/api-443", "6443/tcp sni_listener b.example.com -> shop/api-443",
			"Claims=true Held: *.example.com, b.example.com"}},
		{name: "the port mapping", objects: given(svc("api", "443", "expose: SNI", mapping+`{"": "a.example.com"}`)),
			want: []string{"6443/tcp sni_listener a.example.com -> shop/api-443", "Claims=..."}},
		{name: "a bad name closes only SNI", objects: given(svc("api", "443", "expose: SNI,Tunneling", mapping+`{"": "a*b.example.com"}`)),
			want: []string{tunnel, `InvalidAnnotation: ..."a*b.example.com" is not a hostname...SNI is closed`}},
		{name: "an unknown port keeps the name, without a backend", objects: given(svc("api", "443", "expose: SNI", mapping+`{"tls": "a.example.com"}`)),
			want: []string{"6443/tcp sni_listener a.example.com ->", `InvalidAnnotation: ..."tls" is not a TCP port...`, "Claims=..."}},
		{name: "one name on two ports", objects: given(svc("api", "a=443, b=444", "expose: SNI", "hostnames: a=x.example.com, 444=x.example.com")),
			want: []string{"6443/tcp sni_listener x.example.com ->", "InvalidAnnotation: ...is on two ports...", "Claims=..."}},
		{name: "a short wildcard", objects: given(svc("api", "443", "expose: SNI", "hostnames: *.com")), want: []string{"InvalidAnnotation: ...two labels..."}},
		{name: "no name", objects: given(svc("api", "443", "expose: SNI")), want: []string{"InvalidAnnotation: SNI needs a name..."}},
		{name: "modes that are off", config: func(c *Config) { c.SNIPort, c.TunnelPort = 0, 0 },
			objects: given(svc("api", "443", "expose: SNI, Tunneling", "hostnames: a.example.com")),
			want:    []string{"ModeDisabled: SNI is off...", "ModeDisabled: Tunneling is off..."}},
	})
}

func TestClaims(t *testing.T) {
	wins := []string{"5432/tcp shop/a-5432 -> shop/a-5432", "Claims=true Held: 5432/tcp"}
	loses := []string{"PortInUse: 5432/tcp is held by shop/b;..."}
	db := func(name string, more ...string) api[*corev1.Service] {
		return svc(name, "5432", append([]string{"expose: 5432"}, more...)...)
	}
	site := func(name string, more ...string) api[*corev1.Service] {
		return svc(name, "443", append([]string{"expose: SNI", "hostnames: x.example.com"}, more...)...)
	}
	runCases(t, []planCase{
		{name: "the lower UID", objects: given(db("a"), db("b")), want: wins},
		{name: "age beats UID", objects: given(db("a").with(createdIn(2021)), db("b").with(createdIn(2020))), want: loses},
		{name: "the holder beats age", objects: given(db("a").with(createdIn(2020)), db("b").with(createdIn(2021)).with(holding("5432/tcp"))), want: loses},
		{name: "a nodePort beats the holder", objects: given(db("a").with(holding("5432/tcp")), svc("b", "80:5432", "expose: true")), want: loses},
		{name: "a holder that no longer asks", objects: given(db("a"), svc("b", "80", "expose: 80").with(holding("5432/tcp"))), want: wins},
		{name: "a closed Service keeps its port", objects: given(db("a"), db("b", "source-ranges: all").with(holding("5432/tcp"))), want: loses},
		{name: "a typo releases no claim", objects: given(db("a"), svc("b", "5432", "expose: 5432x").with(holding("5432/tcp"))), want: loses},
		{name: "nor does a Service port that is not found", objects: given(db("a"), svc("b", "pg=5432", "expose: 5432:gp").with(holding("5432/tcp"))), want: loses},
		{name: "but only the number that is still asked for is kept", objects: given(db("a"), svc("b", "pg=5432", "expose: 5433:gp, 5432:gp/udp").with(holding("5432/tcp"))), want: wins},
		{name: "losing one withdraws no other", objects: given(svc("c", "a=5432, b=80", "expose: 5432, 80"), db("b")),
			want: []string{"80/tcp ...", loses[0], "Claims=true Held: 80/tcp"}},
		{name: "a hostname", objects: given(site("c"), site("b")), want: []string{"HostnameInUse: x.example.com is held by shop/b;..."}},
		{name: "a closed Service's name has no backend", objects: given(site("a", "source-ranges: ")),
			want: []string{"6443/tcp sni_listener x.example.com ->", "InvalidAnnotation: ...the list is empty...", "Claims=true Held: x.example.com"}},
		{name: "only a valid name is kept through a typo", objects: given(site("a", "hostnames: x..com").with(holding("a*b.com, x.example.com"))),
			want: []string{"6443/tcp sni_listener x.example.com ->", "InvalidAnnotation: ...", "Claims=true Held: x.example.com"}},
	})
}
