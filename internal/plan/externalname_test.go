package plan

import (
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// fact makes every Answer of these tests that of shop/db.
func (a *Answer) fact(*Config) (Key, Fact) { return AnswerKey(Key{serviceObject, "", "shop/db"}), a }

func answer(list, failure string) *Answer {
	return &Answer{Name: "db.example.com", Addresses: addresses(list), Failure: failure}
}

func aliasOf(name string) func(*corev1.Service) {
	return func(s *corev1.Service) { s.Spec.Type, s.Spec.ExternalName = corev1.ServiceTypeExternalName, name }
}

func externalNamesIn(cidrs ...string) func(*Config) {
	return func(c *Config) {
		c.ExternalNames = true
		for _, cidr := range cidrs {
			c.BackendCIDRs = append(c.BackendCIDRs, netip.MustParsePrefix(cidr))
		}
	}
}

func TestExternalNames(t *testing.T) {
	named := func(name string) api[*corev1.Service] { return svc("db", "80", "expose: 80").with(aliasOf(name)) }
	db, on := named("db.example.com"), externalNamesIn("192.0.2.0/24", "2001:db8::/32")
	leadsTo := func(endpoints string, problems ...string) []string {
		return append(append([]string{"80/tcp ...", "backend shop/db-80 [" + endpoints + "]"}, problems...), "Claims=...")
	}
	nowhere := func(why string) []string { return leadsTo("", "NoReadyEndpoints: ..."+why+"...") }
	target := func(port intstr.IntOrString) func(*corev1.Service) {
		return func(s *corev1.Service) { s.Spec.Ports[0].TargetPort = port }
	}
	many := answer("10.0.0.1", "")
	for ip := netip.MustParseAddr("192.0.2.1"); len(many.Addresses) < 2*maxAnswers; ip = ip.Next() {
		many.Addresses = append(many.Addresses, ip)
	}
	runCases(t, []planCase{
		{name: "both families", config: on, objects: given(db, answer("192.0.2.1,2001:db8::1", "")), want: leadsTo("192.0.2.1:80 [2001:db8::1]:80")},
		{name: "it listens on IPv6 where Envoy has that", config: on, objects: given(db), want: []string{"80/tcp ... on [::]", "Claims=..."}},
		{name: "and not elsewhere", config: externalNamesIn("192.0.2.0/24"), objects: given(db), want: []string{"80/tcp shop/db-80 -> shop/db-80", "Claims=..."}},
		{name: "it listens on every bind address", config: func(c *Config) {
			externalNamesIn("192.0.2.0/24")(c)
			c.BindAddresses = addresses("198.51.100.1, 2001:db8::1")
		}, objects: given(db), want: []string{"80/tcp ... on [198.51.100.1 2001:db8::1]", "Claims=..."}},
		{name: "a targetPort", config: on, objects: given(named("db.example.com.").with(target(intstr.FromInt32(81))), answer("192.0.2.1", "")), want: leadsTo("192.0.2.1:81")},
		{name: "a named targetPort", config: on, objects: given(named("db.example.com").with(target(intstr.FromString("sql"))), answer("192.0.2.1", "")), want: leadsTo("192.0.2.1:80")},
		{name: "its slices do not count", config: on, objects: given(db, pods("db", "80", "192.0.2.9")), want: nowhere("first look-up")},
		{name: "only the allowed addresses", config: on, objects: given(db, answer("10.0.0.1,192.0.2.1", "")), want: leadsTo("192.0.2.1:80")},
		{name: "no allowed address", config: on, objects: given(db, answer("10.0.0.1", "")), want: nowhere("outside -backend-cidrs")},
		{name: "never loopback or link-local, even from files", config: func(c *Config) { externalNamesIn("0.0.0.0/0", "::/0")(c); c.AllowLoopback = true },
			objects: given(db, answer("0.0.0.0,127.0.0.1,169.254.7.7,224.0.0.1,::1,fe80::1", "")), want: nowhere("loopback")},
		{name: "an address as the name", config: on, objects: given(named("192.0.2.1")), want: leadsTo("192.0.2.1:80")},
		{name: "loopback as the name", config: externalNamesIn("0.0.0.0/0"), objects: given(named("127.0.0.1")), want: nowhere("loopback")},
		{name: "a failure keeps the answer", config: on, objects: given(db, answer("192.0.2.1", "no reply")),
			want: leadsTo("192.0.2.1:80", "warning LookupFailed: cannot look up db.example.com: no reply; its last known ...")},
		{name: "a failure with no answer", config: on, objects: given(db, answer("", "no reply")), want: nowhere("cannot look up db.example.com: no reply")},
		{name: "too many addresses", config: on, objects: given(db, many), want: leadsTo("192.0.2.1:80 ... 192.0.2.100:80", "warning SettingIgnored: ...more than 100...")},
		{name: "the cluster's domain", config: on, objects: given(named("db.bank.svc.cluster.local."), answer("192.0.2.1", "")), want: nowhere("own domain")},
		{name: "another cluster domain", config: func(c *Config) { on(c); c.ClusterDomain = "k8s.example.com" }, objects: given(named("db.bank.svc.k8s.example.com")), want: nowhere("own domain")},
		{name: "a name that only ends alike", config: on, objects: given(named("mycluster.local"), answer("192.0.2.1", "")), want: leadsTo("192.0.2.1:80")},
		{name: "no host name", config: on, objects: given(named("db.bank.svc.CLUSTER.local"), answer("192.0.2.1", "")), want: nowhere("must be a host name")},
		{name: "without the flag", objects: given(db, answer("192.0.2.1", "")), want: nowhere("-external-names")},
		{name: "a pool's member", config: on, objects: given(svc("pool", "80", "expose: 80", "pool-allow: *"), svc("db", "80", "join: shop/pool").with(aliasOf("db.example.com")), answer("192.0.2.1", "")),
			want: []string{"80/tcp ...", "backend shop/pool-80 [192.0.2.1:80]", "Claims=..."}},
		{name: "a member is told of a refusal", objects: given(svc("db", "80", "join: shop/pool").with(aliasOf("db.example.com")), svc("pool", "80", "pool-allow: *")),
			want: []string{"warning LookupFailed: ...-external-names...", "PoolMember=true ..."}},
	})
}

func TestWhichNamesAreLookedUp(t *testing.T) {
	config := testConfig()
	externalNamesIn("192.0.2.0/24")(&config)
	for _, c := range []struct {
		service api[*corev1.Service]
		want    string
	}{
		{svc("db", "80", "expose: 80").with(aliasOf("db.example.com.")), "db.example.com"},
		{svc("db", "80", "join: shop/pool").with(aliasOf("db.example.com")), "db.example.com"},
		{svc("db", "80").with(aliasOf("db.example.com")), ""},
		{svc("db", "80", "expose: false").with(aliasOf("db.example.com")), ""},
		{svc("db", "80", "expose: 80").with(aliasOf("db.bank.svc.cluster.local")), ""},
		{svc("db", "80", "expose: 80").with(aliasOf("192.0.2.1")), ""},
		{svc("db", "80", "expose: 80", "export: true").with(aliasOf("db.example.com")).in("east"), ""},
	} {
		if _, fact := c.service.fact(&config); NameToLookUp(fact) != c.want {
			t.Errorf("%v with %s: %q is looked up, want %q", c.service.value.Annotations, c.service.value.Spec.ExternalName, NameToLookUp(fact), c.want)
		}
	}
}
