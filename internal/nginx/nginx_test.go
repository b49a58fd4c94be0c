package nginx

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func importText(tcp, udp string) (Result, error) {
	reader := func(text string) io.Reader {
		if text == "" {
			return nil
		}
		return strings.NewReader(text)
	}
	return Import(reader(tcp), reader(udp))
}

func configMap(name, data string) string {
	return "{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}, data: {" + data + "}}"
}

const (
	tcpData = `53: "sys/dns:53"`
	udpData = `53: "sys/dns:dns"`
)

var both = "kind: List\nitems:\n- " + strings.Join([]string{
	configMap("udp-edge-controller-tcp", tcpData), configMap("controller", "a: b"), configMap("tcp-edge-udp", udpData), "{kind: Secret, data: {1: a/b:1}}",
}, "\n- ")

var forms = map[string][2]string{
	"ConfigMaps":   {configMap("tcp-services", tcpData), configMap("anything", udpData)},
	"JSON":         {`{"kind": "ConfigMap", "data": {"53": "sys/dns:53"}}`, `{"53":"sys/dns:dns"}`},
	"bare data":    {"\uFEFF53: sys/dns:53\r\n", "data:\n  " + udpData},
	"one List":     {both, both},
	"documents":    {configMap("config", "a: b") + "\n---\n" + configMap("ports", tcpData), udpData},
	"chart values": {"controller: {tcp: {annotations: {}}}\nudp: {}\ntcp:\n  " + tcpData, "ingress-nginx:\n  udp:\n    " + udpData},
}

func TestForms(t *testing.T) {
	const want = "kubectl annotate service dns --namespace sys portico/expose='53:53/tcp, 53:dns/udp'\n"
	for name, input := range forms {
		r, err := importText(input[0], input[1])
		if got := r.Commands(); got != want || err != nil || len(r.Skipped)+len(r.Notes) > 0 {
			t.Errorf("%s: got %q, %v, %q, %q", name, got, err, r.Skipped, r.Notes)
		}
	}
}

var entryCases = []struct {
	name, tcp, udp string
	want           string   // the annotations of a/b
	skipped, notes []string // a part of each
}{
	{name: "sorted by number", tcp: "10000: a/b:x\n'0999': ' a/b:080 '", want: "portico/expose='999:80/tcp, 10000:x/tcp'"},
	{name: "from clients", tcp: "1: a/b:1:PROXY", udp: "1: a/b:1", want: "portico/expose='1:1/tcp, 1:1/udp' portico/accept-proxy-protocol='true'"},
	{name: "to pods", tcp: "1: a/b:x::proxy\n2: a/b:x::Proxy\n3: a/b:y", want: "portico/expose='1:x/tcp, 2:x/tcp, 3:y/tcp' portico/proxy-protocol='x=v1'"},
	{name: "both ways", tcp: "1: a/b:5:PROXY:PROXY", want: "portico/expose='1:5/tcp' portico/accept-proxy-protocol='true' portico/proxy-protocol='5=v1'"},
	{name: "not on UDP", udp: "1: a/b:1:PROXY:PROXY", want: "portico/expose='1:1/udp'", notes: []string{"no effect on UDP"}},
	{name: "only some accept", tcp: "1: a/b:1:PROXY:PROXY\n2: a/b:2", want: "portico/expose='2:2/tcp'",
		skipped: []string{`tcp line 1, "1": "a/b:1:PROXY:PROXY": it expects the PROXY protocol from clients and port 2 does not`}},
	{name: "only some send to one port", tcp: "1: a/b:5::PROXY\n2: a/b:5", want: "portico/expose='2:5/tcp'", skipped: []string{"to which port 2 does not"}},
	{name: "perhaps to one port", tcp: "1: a/b:x::PROXY\n2: a/b:5", want: "portico/expose='1:x/tcp, 2:5/tcp' portico/proxy-protocol='x=v1'", notes: []string{"if x and 5 are one port"}},
	{name: "a port twice", tcp: "1: a/c:1\n1: a/b:2", want: "portico/expose='1:2/tcp'", skipped: []string{"line 2 has the same port"}},
	{name: "ports that Portico keeps", tcp: "9: a/b:1\n22: a/b:1\n443: a/b:1\n9001: a/b:1\n30000: a/b:1", want: "portico/expose='22:1/tcp, 443:1/tcp, 9001:1/tcp, 30000:1/tcp'",
		skipped: []string{"placeholder"}, notes: []string{"with -node-name", "ingress-nginx ignores", "Envoy listens", "is reserved"}},
	{name: "mistakes", tcp: "1: a/b:1\nx: a/b:1\n70000: a/b:1\n2: b:1\n3: a/b\n4: a/b:0\n5: a/b:1:PROXI\n6: a/$(id):1\n7: \"a/b:x'y\"\n8: [a]\n10: 'a/b:1:::'", want: "portico/expose='1:1/tcp'",
		skipped: []string{"the key is not", "the key is not", "the value is not", "the value is not", "the Service port", `"PROXI" is neither`, `"$(id)" is not a valid name`, "not a valid name", "the value is not", "the value is not"}},
	{name: "no entries", tcp: "1: a/b:1", udp: "kind: ConfigMap", want: "portico/expose='1:1/tcp'", notes: []string{"the -udp file has no UDP entries"}},
}

func TestEntries(t *testing.T) {
	for _, c := range entryCases {
		t.Run(c.name, func(t *testing.T) {
			r, err := importText(c.tcp, c.udp)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff("kubectl annotate service b --namespace a "+c.want+"\n", r.Commands()); diff != "" {
				t.Error(diff)
			}
			if !slices.EqualFunc(r.Skipped, c.skipped, strings.Contains) || !slices.EqualFunc(r.Notes, c.notes, strings.Contains) {
				t.Errorf("skipped %q, with the notes %q", r.Skipped, r.Notes)
			}
		})
	}
}

func TestUnreadableInput(t *testing.T) {
	for text, want := range map[string]string{
		"1: a/b:1\n2: [":                   "the -tcp file:2: not valid YAML",
		"\n":                               "found no object of kind ConfigMap",
		"kind: Service":                    "found no object of kind ConfigMap",
		"tcp: [a/b:1]":                     "the -tcp file:1: the entries are not a map",
		configMap("udp-services", udpData): "by its name is for -udp",
		configMap("a-tcp", "") + "\n---\n" + configMap("b-tcp", ""): `both "a-tcp" and "b-tcp"`,
		strings.Repeat("1: a\n", maxEntries+1):                      "more than 10000 entries",
	} {
		if _, err := importText(text, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}

func TestPatches(t *testing.T) {
	r, err := importText("2: z/a:1\n1: 123/no:x:PROXY", "")
	if err != nil {
		t.Fatal(err)
	}
	const want = `apiVersion: v1
kind: Service
metadata:
  name: "no"
  namespace: "123"
  annotations:
    portico/expose: "1:x/tcp"
    portico/accept-proxy-protocol: "true"
---
apiVersion: v1
kind: Service
metadata:
  name: "a"
  namespace: "z"
  annotations:
    portico/expose: "2:1/tcp"
`
	if diff := cmp.Diff(want, r.Patches()); diff != "" {
		t.Error(diff)
	}
}

var safeCommands = regexp.MustCompile(`^(kubectl annotate service [a-z0-9][a-z0-9-]* --namespace [a-z0-9][a-z0-9-]*( portico/[a-z-]+='[a-z0-9:/=, -]+')+\n)*$`)

// FuzzImport holds the output to what is safe to pipe into a shell or to commit.
func FuzzImport(f *testing.F) {
	for _, input := range forms {
		f.Add(input[0], input[1])
	}
	for _, c := range entryCases {
		f.Add(c.tcp, c.udp)
	}
	f.Fuzz(func(t *testing.T, tcp, udp string) {
		r, err := importText(tcp, udp)
		if err != nil || len(r.services) == 0 {
			return
		}
		if commands := r.Commands(); !safeCommands.MatchString(commands) {
			t.Errorf("unsafe: %q", commands)
		}
		for i, patch := range strings.Split(r.Patches(), "\n---\n") {
			var s corev1.Service
			if err := yaml.UnmarshalStrict([]byte(patch), &s); err != nil || s.Name != r.services[i].name.Name || len(s.Annotations) != len(r.services[i].annotations) {
				t.Errorf("%v in %s", err, patch)
			}
		}
		for _, line := range slices.Concat(r.Skipped, r.Notes) {
			if strings.ContainsFunc(line, unicode.IsControl) {
				t.Errorf("not one line of text: %q", line)
			}
		}
	})
}
