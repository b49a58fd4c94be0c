package annotation

import "testing"

func TestKeyMeantBy(t *testing.T) {
	for _, row := range []struct{ installation, key, want string }{
		{"portico", "portico.io/expose", "portico/expose"},
		{"portico", "portico.io/source-range", "portico/source-ranges"},
		{"portico", "Portico.k8s.io/hostnames", "portico/hostnames"},
		{"portico", "protico/source-range", "portico/source-ranges"},
		{"portico", "portico.dev/source-range", "portico/source-ranges"},
		{"portico", "protico/expose", "portico/expose"},
		{"portico", "porticos/expose", "portico/expose"},
		{"portico", "portico.expose", "portico/expose"},
		{"portico", "portico-idle-timeout", "portico/idle-timeout"},
		{"portico", "portico-internal/source-ranges", "portico/source-ranges"},
		{"portico", "nodeport-proxy.io/expose", "portico/expose"},
		{"portico", "nodeport-proxy.k8s.io/portmapping", portMappingKey},
		{"portico", "nodeport-proxy.k8s.io/source-ranges", "portico/source-ranges"},
		{"edge", "edge/source-ranges", "portico/source-ranges"},
		{"edge", "edge/exposed", "edge/expose"},
		{"edge", "portico.io/expose", "edge/expose"},

		// Keys that are read, by this installation or by another.
		{"portico", "portico/expose", ""},
		{"portico", "nodeport-proxy.k8s.io/expose", ""},
		{"portico", "nodeport-proxy.k8s.io/port-mapping", ""},
		{"portico", "portico-internal/expose", ""},
		{"portico", "portico2/expose-pods", ""},
		{"portico", "edge/expose", ""},
		{"edge", "edge/expose", ""},
		{"edge", "edge/expose-pods", ""},
		{"edge", "portico/expose", ""},
		{"edge", "nodeport-proxy.k8s.io/expose", ""},
		{"east", "west/expose", ""},

		// Other programs' keys.
		{"portico", "nodeport-proxy.k8s.io/expose-namespaced", ""},
		{"portico", "tailscale.com/expose", ""},
		{"portico", "porter.run/expose", ""},
		{"portico", "portico.example.com/cluster", ""},
		{"portico", "portico", ""},
		{"ingress", "ingress.kubernetes.io/proxy-protocol", ""},
		{"edge", "edge/owner", ""},
		{"edge", "edge/port", ""},
	} {
		if got := KeyMeantBy(row.key, row.installation); got != row.want {
			t.Errorf("%s, in the installation %s: got %q, want %q", row.key, row.installation, got, row.want)
		}
	}
}
