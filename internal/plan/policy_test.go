package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// ns makes a Namespace, with annotations as svc takes them.
func ns(name string, annotations ...string) api[*corev1.Namespace] {
	return api[*corev1.Namespace]{value: &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: svc("", "", annotations...).value.Annotations},
	}}
}

// withPolicy stands for -namespace-policy, and a -default for each argument.
func withPolicy(defaults ...string) func(*Config) {
	return func(c *Config) {
		c.NamespacePolicy = true
		for _, text := range defaults {
			if err := c.Defaults.SetDefault(text); err != nil {
				panic(err)
			}
		}
	}
}

func withoutNamespaces(defaults ...string) func(*Config) {
	return func(c *Config) { withPolicy(defaults...)(c); c.NamespacePolicy = false }
}

func serving(s *corev1.Service) {
	s.Status.Conditions = append(s.Status.Conditions, metav1.Condition{Type: "portico/Exposed", Status: metav1.ConditionTrue, Reason: "Serving"})
}

func TestDefaults(t *testing.T) {
	const listener, backend, claims = "5432/tcp shop/db-5432 -> shop/db-5432", "backend shop/db-5432 [10.0.0.1:5432]", "Claims=..."
	db := func(annotations ...string) api[*corev1.Service] {
		return svc("db", "pg=5432", append(annotations, "expose: 5432")...)
	}
	pod := pods("db", "pg=5432", "10.0.0.1")
	ranges := func(n int) string {
		var all []string
		for i := range n {
			all = append(all, fmt.Sprintf("10.0.%d.0/24", i))
		}
		return strings.Join(all, ",")
	}
	runCases(t, []planCase{
		{name: "the nearest level wins", config: withPolicy("idle-timeout=1h", "connect-timeout=1h", "max-connections=1"),
			objects: given(db("idle-timeout: 3m"), pod, ns("shop", "idle-timeout: 2m", "connect-timeout: 2s"), ns("far", "max-connections: 2")),
			want:    []string{listener + " idle 3m0s", backend + " connect 2s max 1", claims}},
		{name: "the other settings", config: withPolicy(), want: []string{listener + " proxy from [10.0.0.0/8]", backend + " source-ip v2 check ...", claims},
			objects: given(db(), pod, ns("shop", "source-ranges: 10.0.0.0/8", "proxy-protocol: v2, other=v1", "accept-proxy-protocol: true", "balance: source-ip", "health-check: tcp"))},
		{name: "a Service opts out", config: withoutNamespaces("proxy-protocol=v2", "health-check=tcp", "idle-timeout=1h", "accept-proxy-protocol=true"),
			objects: given(db("proxy-protocol: off", "health-check: None", "idle-timeout: 0", "accept-proxy-protocol: false"), pod), want: []string{listener, backend, claims}},
		{name: "a field of the spec is the Service's own", config: withoutNamespaces("balance=least-connections"),
			objects: given(db().with(func(s *corev1.Service) { s.Spec.SessionAffinity = "ClientIP" }), pod), want: []string{listener, backend + " source-ip", claims}},
		{name: "Namespaces count only with the flag", objects: given(db(), ns("shop", "idle-timeout: 2m", "max-ports: 0")), want: []string{listener, claims}},
		{name: "bad values that tune fall to the next level", config: withPolicy("idle-timeout=1h"), objects: given(db("idle-timeout: 3"), ns("shop", "idle-timeout: 2")),
			want: []string{listener + " idle 1h0m0s", `warning InvalidAnnotation: portico/idle-timeout: "3"...`, `warning InvalidAnnotation: portico/idle-timeout of the Namespace shop: "2"...`, claims}},
		{name: "bad source ranges do not", config: withPolicy("source-ranges=0.0.0.0/0"), objects: given(db(), ns("shop", "source-ranges: office")),
			want: []string{"InvalidAnnotation: portico/source-ranges of the Namespace shop: ...the Service is closed", claims}},
		{name: "a bad default that is not used", config: withPolicy(), objects: given(db("source-ranges: 10.0.0.1"), ns("shop", "source-ranges: office")),
			want: []string{listener + " from [10.0.0.1/32]", claims}},
		{name: "defaults on DNS: no warnings, and short sessions", config: withoutNamespaces("idle-timeout=1h", "connect-timeout=2s", "proxy-protocol=v2"),
			objects: given(svc("dns", "a=53/udp, b=54/udp", "expose: 53, 54")), want: []string{"53/udp ... idle 5s", "54/udp ... idle 1h0m0s", claims}},
		{name: "misspelt keys on the Namespace", config: withPolicy(), objects: given(db("max-ports: 9"), ns("shop", "allowed-port: 80", "expose: true")), want: []string{
			listener, `warning UnknownAnnotation: "portico/max-ports" is ignored: it belongs on the Namespace`,
			`warning UnknownAnnotation: "portico/allowed-port" of the Namespace shop is ignored; did you mean portico/allowed-ports?`,
			`warning UnknownAnnotation: "portico/expose" of the Namespace shop is ignored: a Namespace has no such annotation`, claims}},
		{name: "a Service that is not exposed hears nothing", config: withPolicy(), objects: given(svc("db", "80", "expose: false"), ns("shop", "deny-ranges: no"))},

		{name: "a bad source range is left out", objects: given(db("source-ranges: 10.0.0.0/33, 10.0.0.0/8, office")), want: []string{
			listener + " from [10.0.0.0/8]", `warning InvalidAnnotation: portico/source-ranges: "10.0.0.0/33", "office" is not a CIDR or an address. It is left out...`, claims}},
		{name: "also in a default", config: withPolicy(), objects: given(db(), ns("shop", "source-ranges: 10.0.0.0/8, office")),
			want: []string{listener + " from [10.0.0.0/8]", "warning InvalidAnnotation: portico/source-ranges of the Namespace shop: ...left out...", claims}},
		{name: "deny ranges add up", config: withPolicy("deny-ranges=10.0.0.3, 10.0.0.1"), objects: given(db("deny-ranges: ::ffff:10.0.0.1"), ns("shop", "deny-ranges: 10.0.0.2")),
			want: []string{listener + " not from [10.0.0.1/32 10.0.0.2/32 10.0.0.3/32]", claims}},
		{name: "one bad deny range", config: withoutNamespaces("deny-ranges=10.0.0.3"), objects: given(db("deny-ranges: 10.0.0.1, office")),
			want: []string{"InvalidAnnotation: portico/deny-ranges: ...the Service is closed", claims}},
		{name: "one bad deny range on the Namespace", config: withPolicy("deny-ranges=10.0.0.3"), objects: given(db("deny-ranges: 10.0.0.1"), ns("shop", "deny-ranges: office")),
			want: []string{"InvalidAnnotation: portico/deny-ranges of the Namespace shop: ...the Service is closed", claims}},
		{name: "a source range that is denied", objects: given(db("source-ranges: 10.0.0.0/8, 10.1.2.3", "deny-ranges: 10.1.0.0/16")),
			want: []string{listener + " from ...", "warning SettingIgnored: 10.1.2.3/32 in portico/source-ranges admits nobody...", claims}},
		{name: "too many deny ranges", objects: given(svc("db", "80", "expose: 1000-1099:80", "deny-ranges: "+ranges(41))),
			want: []string{"InvalidAnnotation: portico/deny-ranges: ...the limit is 4096...", claims}},
		{name: "too many inherited source ranges", config: withoutNamespaces("source-ranges=" + ranges(41)), objects: given(svc("db", "80", "expose: 1000-1099:80")),
			want: []string{"InvalidAnnotation: -default source-ranges: ...the limit is 4096...", claims}},
		{name: "which closes no other Service", config: withoutNamespaces("source-ranges=" + ranges(41)), objects: given(db(), svc("wide", "80", "expose: 1000-1099:80")),
			want: []string{listener + " from ...", claims}},
		{name: "too many inherited deny ranges", config: withoutNamespaces("deny-ranges=" + ranges(66)), objects: given(svc("db", "80", "expose: 1000-1999:80")),
			want: []string{"InvalidAnnotation: -default deny-ranges: ...the limit is 65536...", claims}},
	})
}

func TestLimits(t *testing.T) {
	on := withPolicy()
	db := func(expose string) api[*corev1.Service] { return svc("db", "80", "expose: "+expose) }
	named := func(name, hostnames string) api[*corev1.Service] {
		return svc(name, "443", "expose: SNI", "hostnames: "+hostnames)
	}
	nodePorts := func() api[*corev1.Service] { return svc("db", "a=80:30080, b=81:30081", "expose: true") }
	runCases(t, []planCase{
		{name: "the allowed ports are served", config: on, objects: given(db("80, 81, 7005"), ns("shop", "allowed-ports: 80, 7000-7099")), want: []string{
			"80/tcp ...", "7005/tcp ...", `NotAllowed: 81/tcp is not allowed by portico/allowed-ports of the Namespace shop, which is "80, 7000-7099"; ...`, "Claims=true Held: 80/tcp, 7005/tcp"}},
		{name: "a LoadBalancer's ports", config: on, objects: given(svc("db", "80:30080").with(loadBalancer), ns("shop", "allowed-ports: none")), want: []string{"NotAllowed: 80/tcp ..."}},
		{name: "nodePorts are the API server's to give", config: on, objects: given(nodePorts(), ns("shop", "allowed-ports: none")), want: []string{"30080/tcp ...", "30081/tcp ..."}},
		{name: "a port that is held is taken back", config: on, objects: given(db("81").with(holding("81/tcp")), ns("shop", "allowed-ports: 80")), want: []string{"NotAllowed: 81/tcp ..."}},
		{name: "an absent limit falls to -default", config: withPolicy("allowed-ports=80"), objects: given(db("81"), ns("shop", "max-ports: 5")), want: []string{"NotAllowed: ...-default allowed-ports..."}},
		{name: "the Namespace's replaces it", config: withPolicy("allowed-ports=80"), objects: given(db("81"), ns("shop", "allowed-ports: 81")), want: []string{"81/tcp ...", "Claims=..."}},
		{name: "-default alone", config: withoutNamespaces("max-ports=1"), objects: given(db("80, 81")), want: []string{"80/tcp ...", "NotAllowed: 81/tcp is past the limit of 1 in -default max-ports...", "Claims=..."}},

		{name: "hostnames", config: on, objects: given(
			named("db", "a.db.example.com, *.db.example.com, *.x.db.example.com, db.example.com, xdb.example.com, *.example.com, shop.org, *.shop.org"),
			ns("shop", "allowed-hostnames: *.DB.example.com, shop.org")), want: []string{
			"6443/tcp ... *.db.example.com ...", "6443/tcp ... *.x.db.example.com ...", "6443/tcp ... a.db.example.com ...", "6443/tcp ... shop.org ...",
			"NotAllowed: *.example.com, *.shop.org, db.example.com, xdb.example.com is not allowed by portico/allowed-hostnames...", "Claims=..."}},
		{name: "any hostname", config: withPolicy("allowed-hostnames=none"), objects: given(named("db", "a.org"), ns("shop", "allowed-hostnames: *")), want: []string{"6443/tcp ...", "Claims=..."}},
		{name: "a name that is not allowed is not held", config: withPolicy("allowed-hostnames=none"), want: []string{"6443/tcp ...", "Claims=true Held: a.org"},
			objects: given(named("db", "a.org").with(createdIn(2021)), ns("shop", "allowed-hostnames: a.org"), named("far/db", "a.org").with(createdIn(2020)).with(holding("a.org")), ns("far"))},
		{name: "nor is one that a typo would keep", config: on, objects: given(named("db", "not a name").with(holding("a.org")), ns("shop", "allowed-hostnames: none")),
			want: []string{"InvalidAnnotation: ...", "NotAllowed: a.org ..."}},
		{name: "nor a port past max-ports", config: on, want: []string{"81/tcp ...", "Claims=true Held: 81/tcp"},
			objects: given(db("81").with(createdIn(2021)), ns("shop"), svc("far/db", "80", "expose: 81").with(createdIn(2019)), svc("far/old", "80", "expose: 80").with(createdIn(2018)), ns("far", "max-ports: 1"))},

		{name: "the newest loses", config: on, want: []string{"70/tcp ...", "NotAllowed: 71/tcp is past the limit of 3 in portico/max-ports of the Namespace shop...", "Claims=true Held: 70/tcp"},
			objects: given(db("70, 71").with(createdIn(2021)), svc("old", "t=80, u=80/udp", "expose: 80").with(createdIn(2020)), ns("shop", "max-ports: 3"))},
		{name: "an older Service's new port displaces none", config: on, want: []string{"NotAllowed: 70/tcp ..."},
			objects: given(db("70").with(createdIn(2020)), svc("new", "80", "expose: 80").with(createdIn(2021)).with(holding("80/tcp")), ns("shop", "max-ports: 1"))},
		{name: "nor a nodePort", config: on, want: []string{"NotAllowed: 70/tcp ..."},
			objects: given(db("70").with(createdIn(2020)), svc("new", "80:30080", "expose: true").with(createdIn(2021)).with(serving), ns("shop", "max-ports: 1"))},
		{name: "nodePorts count, and are recorded", config: on, objects: given(nodePorts().with(holding("30081/tcp")).with(serving), ns("shop", "max-ports: 1")),
			want: []string{"30081/tcp ...", "NotAllowed: 30080/tcp ...", "Claims=true Held: 30081/tcp"}},
		{name: "a typo keeps a nodePort's place", config: on, want: []string{"InvalidAnnotation: ...", "Claims=true Held: 30080/tcp"},
			objects: given(svc("db", "80:30080", "expose: ture").with(holding("30080/tcp")), ns("shop", "max-ports: 1", "allowed-ports: none"))},
		{name: "ports that are not allowed, names and tunnels do not count", config: on, want: []string{"81/tcp ...", "6443/tcp ...", "8088/tcp ...", "NotAllowed: 80/tcp is not allowed...", "Claims=..."},
			objects: given(svc("db", "80", "expose: 80, 81, SNI, Tunneling", "hostnames: a.org"), ns("shop", "max-ports: 1", "allowed-ports: 81"))},

		{name: "bad allowed-ports admit nothing new", config: withPolicy("allowed-ports=1-65535"), objects: given(db("80, 81").with(holding("81/tcp")), ns("shop", "allowed-ports: 80, 8l")),
			want: []string{"81/tcp ...", "NotAllowed: 80/tcp is not allowed, because of a mistake in portico/allowed-ports of the Namespace shop: ...admits nothing new", "Claims=true Held: 81/tcp"}},
		{name: "nor empty allowed-hostnames", config: on, objects: given(named("db", "a.org, b.org").with(holding("b.org")), ns("shop", "allowed-hostnames: ")),
			want: []string{"6443/tcp ... b.org ...", "NotAllowed: a.org ...the list is empty...", "Claims=true Held: b.org"}},
		{name: "nor a bad max-ports", config: on, objects: given(nodePorts(), ns("shop", "max-ports: ten")), want: []string{"NotAllowed: 30080/tcp, 30081/tcp ..."}},
		{name: "what is served stays, with a warning", config: on, objects: given(nodePorts().with(serving), ns("shop", "max-ports: ten")),
			want: []string{"30080/tcp ...", "30081/tcp ...", "warning InvalidAnnotation: portico/max-ports of the Namespace shop: ...", "Claims=true Held: 30080/tcp, 30081/tcp"}},

		{name: "a Service waits for its Namespace", config: on, objects: given(db("80, Tunneling")), want: []string{"Pending: Portico has not read the Service's Namespace yet..."}},
		{name: "but not in files", config: func(c *Config) { on(c); c.NamespacesOptional = true }, objects: given(db("80")), want: []string{"80/tcp ...", "Claims=..."}},
	})
}

func TestWhatAPolicyReplans(t *testing.T) {
	config := testConfig()
	withPolicy()(&config)
	port := func(name, expose string, year int) object {
		return svc(name, "80", "expose: "+expose).with(createdIn(year))
	}
	p := planAll(config, given(ns("shop"), ns("far"), port("a", "80", 2020), port("b", "81", 2021), port("c", "82", 2022), port("far/a", "90", 2020), svc("idle", "80")))
	for _, step := range []struct {
		name   string
		object object
		want   []string
	}{
		{"another annotation of the Namespace", ns("shop", "example.com/team: x"), nil},
		{"a Service", port("a", "79", 2020), []string{"shop/a"}},
		{"a limit", ns("shop", "max-ports: 2"), []string{"shop/a", "shop/b", "shop/c"}},
		{"a Service under the limit", port("a", "78", 2020), []string{"shop/a"}},
		{"a slice", pods("a", "80", "10.0.0.1"), []string{"shop/a"}},
		{"a Service that makes room", port("a", "false", 2020), []string{"shop/a", "shop/c"}},
	} {
		p.Set(step.object.fact(&config))
		p.recountPorts()
		var got []string
		for _, id := range slices.SortedFunc(maps.Keys(p.dirty), Key.compare) {
			got = append(got, id.name)
		}
		if p.Flush(); !slices.Equal(got, step.want) {
			t.Errorf("%s replans %v, want %v", step.name, got, step.want)
		}
	}
}

func TestExplainNamesTheLevel(t *testing.T) {
	config := testConfig()
	withPolicy("deny-ranges=10.0.0.3", "idle-timeout=1h", "max-ports=5", "balance=source-ip")(&config)
	p := planAll(config, given(svc("dns", "53/udp", "expose: 53", "deny-ranges: 10.0.0.1", "max-connections: 9"),
		ns("shop", "deny-ranges: 10.0.0.2", "balance: round-robin", "max-connections: 5", "allowed-hostnames: ?")))
	e, _ := p.Explain(model.Name{Namespace: "shop", Name: "dns"})
	var got []string
	for _, s := range filter(e.Settings, func(s model.Setting) bool { return s.From != "default" }) {
		got = append(got, s.Name+" | "+s.Value+" | "+s.From)
	}
	if diff := cmp.Diff([]string{
		"expose | 53 | portico/expose",
		"deny-ranges | 10.0.0.1 | portico/deny-ranges",
		"deny-ranges | 10.0.0.2 | portico/deny-ranges of the Namespace shop",
		"deny-ranges | 10.0.0.3 | -default deny-ranges",
		"idle-timeout | 1h; 5s for UDP on Service port 53 | -default idle-timeout",
		"max-connections | 9 | portico/max-connections",
		"balance | round-robin | portico/balance of the Namespace shop",
		"allowed-hostnames | ? | portico/allowed-hostnames of the Namespace shop, invalid",
		"max-ports | 5 | -default max-ports",
	}, got); diff != "" {
		t.Error(diff)
	}
}
