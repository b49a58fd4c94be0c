package plan

import (
	"slices"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/internal/keyring"
	"github.com/portico-proxy/portico/internal/model"
)

type namedSecret struct {
	name   string
	public model.Secret
}

func (s namedSecret) fact(*Config) (Key, Fact) {
	return SecretFact(model.Name{Namespace: "shop", Name: s.name}, &s.public)
}

func validSecret(name string, hostnames ...string) namedSecret {
	return namedSecret{name, model.Secret{Certificate: &model.CertificateInfo{DNSNames: hostnames}, ClientCA: &model.CertificateInfo{}}}
}

func withKeys(c *Config) { c.Keys = keyring.New() }

func TestTLS(t *testing.T) {
	const claims = "Claims=..."
	good, spoilt := validSecret("a", "*.example.com"), validSecret("a")
	spoilt.public.CertificateError = "is not valid: oops"
	runCases(t, []planCase{
		{"one port", withKeys, given(svc("db", "a=1,b=2", "expose: 1,2", "tls-secret: b=a", "tls-alpn: h2, postgresql"), good),
			[]string{"1/tcp shop/db-1 -> shop/db-1", "2/tcp shop/db-2 -> shop/db-2 tls h2,postgresql", claims}},
		{"a missing Secret keeps the routes, and is reported once", withKeys, given(svc("db", "a=1,b=2", "expose: 1,2", "tls-secret: gone")),
			[]string{"1/tcp ... tls", "2/tcp ... tls", "InvalidSecret: portico/tls-secret: the Secret gone does not exist; ...rejected until this is fixed", claims}},
		{"a port's own Secret outranks the common one", withKeys, given(svc("db", "a=1", "expose: 1", "tls-secret: gone, 1=a"), good),
			[]string{"1/tcp ... tls", claims}},
		{"the last good certificate", withKeys, given(svc("db", "1", "expose: 1", "tls-secret: a"), spoilt),
			[]string{"1/tcp ... tls", "warning InvalidSecret: ... is not valid: oops. The last good certificate stays...", claims}},
		{"a client CA closes what is not covered", withKeys,
			given(svc("db", "a=1,b=2,c=3/udp", "expose: 1,2,3,SNI", "hostnames: b=b.example.com", "tls-secret: a=a", "tls-client-ca: a"), good),
			[]string{"1/tcp ... tls mutual", "6443/tcp sni_listener b.example.com ->",
				"InvalidAnnotation: port 2/tcp (b) is closed: ...", "UnsupportedProtocol: port 3/udp (c) is closed: ...", claims}},
		{"a client CA alone closes everything", withKeys, given(svc("db", "1", "expose: 1,Tunneling", "tls-client-ca: a"), good),
			[]string{"InvalidAnnotation: port 1/tcp is closed: ...", "UnsupportedProtocol: the tunnel to port 1/tcp is closed: ...", claims}},
		{"UDP beside TCP", withKeys, given(svc("db", "a=1,b=1/udp", "expose: 1", "tls-secret: 1=a"), good),
			[]string{"1/tcp ... tls", "1/udp ... idle 1m0s", "warning SettingIgnored: ...1/udp (b) is not encrypted", claims}},
		{"UDP alone", withKeys, given(svc("db", "1/udp", "expose: 1", "tls-secret: a"), good),
			[]string{"UnsupportedProtocol: port 1/udp is closed: ...", claims}},
		{"a nodePort", withKeys, given(svc("db", "1:30001", "expose: true", "tls-secret: a"), good),
			[]string{"30001/tcp ... tls", "warning TLSBypassable: ..."}},
		{"hostnames", withKeys, given(svc("db", "1", "expose: SNI", "hostnames: a.example.com, *.example.com, a.b.example.com", "tls-secret: a"), good),
			[]string{"... tls", "... tls", "... tls", "warning HostnameNotCovered: ... does not cover a.b.example.com, so...", claims}},
		{"xDS is not private", nil, given(svc("db", "1", "expose: 1", "tls-secret: a")),
			[]string{"ModeDisabled: port 1/tcp is closed: private keys ...", claims}},
		{"envoy-manager", func(c *Config) { c.NodePortProxy = true }, given(svc("db", "1:30001", "expose: true", "tls-secret: a")),
			[]string{"ModeDisabled: ... needs `portico serve`..."}},
		{"ALPN alone", withKeys, given(svc("db", "1", "expose: 1", "tls-alpn: h2")),
			[]string{"1/tcp shop/db-1 -> shop/db-1", "warning SettingIgnored: ...", claims}},
	})
}

func TestInvalidTLSAnnotationsCloseTheService(t *testing.T) {
	var cases []planCase
	for annotation, cause := range map[string]string{
		"tls-secret: ":           "the list is empty",
		"tls-secret: other/a":    "has a namespace",
		"tls-secret: nope=a":     "has no port",
		"tls-secret: a, b":       "two Secrets",
		"tls-secret: p=a, 1=b":   "two Secrets",
		"tls-client-ca: a, b":    "not the name of a Secret",
		"tls-client-ca: Upper_A": "not the name of a Secret",
	} {
		cases = append(cases, planCase{annotation, withKeys, given(svc("db", "p=1", "expose: 1", annotation)), []string{"InvalidAnnotation: ..." + cause + "...", "Claims=..."}})
	}
	runCases(t, append(cases, planCase{"too many ports", withKeys, given(withPorts("db", 100, 65, "tcp", "tls-secret: a")),
		[]string{"InvalidAnnotation: ...covers 65 ports...", "Claims=..."}}))
}

func TestOnlyExposedServicesNameSecrets(t *testing.T) {
	config := testConfig()
	withKeys(&config)
	_, exposed := svc("db", "a=1,b=2", "expose: 1", "tls-secret: x, b=y", "tls-client-ca: x").fact(&config)
	if got, want := config.SecretsOf(exposed), []model.Name{{Namespace: "shop", Name: "x"}, {Namespace: "shop", Name: "y"}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if _, idle := svc("db", "1", "tls-secret: x").fact(&config); config.SecretsOf(idle) != nil {
		t.Error("the Secret of a Service that is not exposed is read")
	}
}

func TestTLSCountsAgainstTheBudget(t *testing.T) {
	config := sized(16)
	withKeys(&config)
	for annotation, fits := range map[string]bool{"balance: round-robin": true, "tls-secret: a": false} {
		p := New(config)
		p.Set(withPorts("db", 100, 60, "tcp", annotation).fact(&config))
		p.Flush()
		if got := overBudget(outcomeOf(p, "db")); strings.Contains(got, "not served") == fits {
			t.Errorf("with %s: %q", annotation, got)
		}
	}
}
