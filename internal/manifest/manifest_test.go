package manifest

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// service is four lines long, so what follows it after a marker starts on line 6.
func service(name, spec string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Service\nmetadata: {name: %s}\nspec: {%s}\n", name, spec)
}

func plain(name string) string {
	return service(name, "selector: {app: "+name+"}, ports: [{port: 80}]")
}

func slice(owner, rest string) string {
	return "apiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\nmetadata: {name: s, labels: {kubernetes.io/service-name: " + owner + "}}\n" + rest + "\n"
}

func core(kind, metadata, rest string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: %s\nmetadata: {%s}\n%s\n", kind, metadata, rest)
}

func documents(texts ...string) string { return strings.Join(texts, "---\n") }

func loadText(text string) (Set, error) { return Load([]string{"-"}, strings.NewReader(text)) }

// names lists a Set's objects, with the kind of all but Services.
func names(set Set) string {
	var out []string
	for _, o := range set.Objects {
		name := o.(apiObject).GetName()
		if kind := o.GetObjectKind().GroupVersionKind().Kind; kind != "Service" {
			name = kind + ":" + name
		}
		out = append(out, name)
	}
	return strings.Join(out, " ")
}

// messages lists the faults, each after its Service's name, and then the warnings.
func messages(set Set) []string {
	var out []string
	for _, name := range slices.SortedFunc(maps.Keys(set.Faults), model.Name.Compare) {
		for _, fault := range set.Faults[name] {
			out = append(out, name.Name+" <- "+fault)
		}
	}
	return append(out, set.Warnings...)
}

var loadCases = []struct {
	name, text, objects string
	messages            []string // the start of each
}{
	{"a List", `{"apiVersion": "v1", "items": [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}}], "kind": "List"}`, "Node:n", nil},
	{"a typed list", "apiVersion: v1\nkind: PodList\nitems: [{metadata: {name: p}}]", "Pod:p", nil},
	{"an empty List", "apiVersion: v1\nkind: List\nitems: []", "", nil},
	{"an array", `[{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}}]`, "Pod:p", nil},
	{"nothing, on purpose", "[]", "", nil},
	{"other kinds", documents("apiVersion: serving.knative.dev/v1\nkind: Service\nmetadata: {name: a}\n", plain("a"),
		core("ServiceAccount", "name: a", ""), "apiVersion: example.com/v1\nkind: AllowList\nitems: [a]\n", "kind: Kustomization\nresources: [a]\n"), "a", nil},
	{"near misses", documents(core("service", "name: a", ""), "apiVersion: discovery.k8s.io/v1beta1\nkind: EndpointSlice\n", "apiVersion: v1\nname: chart\n", core("Pod", "generateName: p-", ""), core("Servcie", "name: a", "")), "",
		[]string{`stdin:1: skipped kind "service"`, `stdin:6: skipped kind "EndpointSlice"`, "stdin:9: skipped a document that has no kind", "stdin:12: skipped this Pod", `stdin:17: skipped kind "Servcie"`}},
	{"unknown fields", core("Service", "name: a, app.kubernetes.io/name: a", "spec:\n  ports:\n  - port: 80\n    nodeport: 1"), "a",
		[]string{`stdin:3: Service default/a: unknown field "metadata.app.kubernetes.io/name"`, `stdin:7: Service default/a: unknown field "spec.ports[0].nodeport"`}},
	{"wrong types", documents(core("Service", "name: a", "spec:\n  selector: [a]\n  ports:\n  - port: '80'\n    targetPort: {}\n  - port: 99999999999"), plain("b")), "a b", []string{
		"a <- stdin:5: Service default/a: spec.selector must be a map, not a list",
		`a <- stdin:7: Service default/a: spec.ports[0].port must be a whole number within range, not the text "80"`,
		"a <- stdin:8: Service default/a: spec.ports[0].targetPort must be",
		"a <- stdin:9: Service default/a: spec.ports[1].port must be"}},
	{"a bad time hides no owner", documents(plain("a"), core("Pod", "creationTimestamp: today, name: p, labels: {app: a}", "")), "a",
		[]string{`a <- stdin:8: Pod default/p: metadata.creationTimestamp the text "today" is not valid`}},
	{"ports out of range", service("a", "ports: [{port: 70000, nodePort: -1, targetPort: '80'}]"), "a", []string{
		"a <- stdin:4: Service default/a: spec.ports[0].port 70000 is out of range",
		`a <- stdin:4: Service default/a: spec.ports[0].targetPort "80" is neither`,
		"a <- stdin:4: Service default/a: spec.ports[0].nodePort -1 is out of range"}},
	{"ports alike", service("a", "ports: [{name: a, port: 53}, {name: a, port: 53, protocol: UDP}, {port: 53}]"), "a", []string{
		`a <- stdin:4: Service default/a: spec.ports[1].name "a" is used twice`,
		"a <- stdin:4: Service default/a: spec.ports[2].name is missing",
		"a <- stdin:4: Service default/a: spec.ports[2].port 53 is used twice"}},
	{"words misspelt", service("a", "type: nodeport, ports: [{port: 1, protocol: tcp}]"), "a", []string{
		`a <- stdin:4: Service default/a: spec.type "nodeport" is not one of ClusterIP, NodePort`,
		`a <- stdin:4: Service default/a: spec.ports[0].protocol "tcp" is not one of TCP`}},
	{"no ports", documents(service("a", ""), service("b", "clusterIP: None")), "a b", []string{"a <- stdin:4: Service default/a: spec.ports is missing"}},
	{"a port that is null", slice("a", "addressType: IPv4\nports: [~]"), "EndpointSlice:s", nil},
	{"a mistake in a merged entry", core("Service", "name: a, labels: &m {x: [a]}", "spec: {clusterIP: None, selector: {<<: *m}}"), "a", []string{
		"a <- stdin:3: Service default/a: metadata.labels.x must be text, not a list",
		"a <- stdin:3: Service default/a: spec.selector.x must be text, not a list"}},
	{"an invalid name", service(`"A\nb"`, "ports: [{port: 1}]"), "A b", []string{`A b <- stdin:3: Service default/A b: metadata.name "A\nb" is not a valid name`}},
	{"a key twice", core("Service", "name: a, name: a", "spec:\n  ports: [{port: 1}]\n  ports: [{port: 2}]"), "a",
		[]string{"a <- stdin:6: Service default/a: spec.ports is given twice, first on line 5"}},
	{"a Service twice", documents(plain("a"), plain("b"), plain("a"), core("Service", "name: b, namespace: other", "spec: {clusterIP: None}")), "a b b",
		[]string{"a <- stdin:11: Service default/a is defined twice, first at stdin:1"}},
	{"annotations that are lost", documents(core("Service", "name: a, annotations: [x]", ""), plain("b"), core("Service", "name: b, annotations: {x: z}", "")), "a b", []string{
		"a <- stdin:3: Service default/a: metadata.annotations must be a map", "b <- stdin:11: Service default/b is defined twice",
		"stdin:3: Service default/a: metadata.annotations must be a map", "stdin:11: Service default/b is defined twice"}},
	{"a slice twice", documents(plain("a"), plain("b"), slice("a", "addressType: IPv4"), slice("b", "addressType: IPv4")), "a b EndpointSlice:s",
		[]string{"a <- stdin:16: EndpointSlice default/s is defined twice", "b <- stdin:16: EndpointSlice default/s is defined twice"}},
	{"a slice's addresses", documents(plain("a"), slice("a", "addressType: IPv4\nendpoints:\n- addresses: [127.0.0.1]\n- addresses: [10.0.0.256]\n- addresses: ['::1']"), plain("b")), "a b", []string{
		`a <- stdin:12: EndpointSlice default/s: endpoints[1].addresses[0] "10.0.0.256" is not an IP address`,
		`a <- stdin:13: EndpointSlice default/s: endpoints[2].addresses[0] "::1" is not of the slice's addressType`}},
	{"a slice of names", slice("a", "addressType: FQDN\nendpoints: [{addresses: [example.com]}]"), "EndpointSlice:s", nil},
	{"a slice of no Service", slice(`""`, ""), "", []string{"stdin:3: EndpointSlice default/s: belongs to no Service", "stdin:1: EndpointSlice default/s: addressType is missing"}},
	{"an address in Endpoints", documents(plain("a"), core("Endpoints", "name: a", "subsets: [{notReadyAddresses: [{ip: localhost}]}]")), "a",
		[]string{`a <- stdin:9: Endpoints default/a: subsets[0].notReadyAddresses[0].ip "localhost" is not an IP`}},
	{"a Pod's address", documents(plain("a"), plain("b"), service("c", "ports: [{port: 1}]"), core("Pod", "name: p, labels: {app: b}", "status: {podIP: 010.0.0.1}")), "a b c",
		[]string{`b <- stdin:19: Pod default/p: status.podIP "010.0.0.1" is not an IP`}},
	{"quantities that would take for ever", core("Node", "name: a", "status: {capacity: {cpu: '1e-999999999', pods: 110}}"), "Node:a", nil},
	{"a Pod that nobody selects", documents(plain("a"), core("Pod", "name: p, namespace: other, labels: {app: a}", "status: {podIPs: [{ip: x}]}")), "a",
		[]string{`stdin:9: Pod other/p: status.podIPs[0].ip "x" is not an IP`}},
}

func TestLoad(t *testing.T) {
	for _, c := range loadCases {
		t.Run(c.name, func(t *testing.T) {
			set, err := loadText(c.text)
			if err != nil {
				t.Fatal(err)
			}
			if got := names(set); got != c.objects {
				t.Errorf("objects: got %q, want %q", got, c.objects)
			}
			if got := messages(set); !slices.EqualFunc(got, c.messages, strings.HasPrefix) {
				t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(c.messages, "\n"))
			}
		})
	}
}

func TestLoadErrors(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing\n":                      "stdin:1: is empty",
		plain("a") + "---\na: [":           "stdin:6: not valid YAML",
		plain("a") + plain("b"):            "stdin:6: kind is given twice",
		plain("a") + "---\napiVer":         `stdin:6: "apiVer" is not a Kubernetes object`,
		"apiVersion: v1\nitems:\n- {}\n":   "stdin:1: an object has no kind",
		"apiVersion: v1\nkind: Ser":        `stdin:1: kind "Ser" is not known`,
		"apiVersion: v1\nkind: Service\n":  "stdin:1: this Service has no metadata.name",
		"kind: Pod\nmetadata: {name: a}\n": "stdin:1: this Pod has no apiVersion",
		"kind: List\nitems: a":             "stdin:2: items is not a list",
	} {
		if _, err := loadText(text); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestLimits(t *testing.T) {
	_, err := loadText(service("a", "ports: ["+strings.Repeat("a,", maxObjectValues)+"]"))
	if err == nil || !strings.Contains(err.Error(), "stdin:1: an object has more than 100000 values") {
		t.Errorf("got %v", err)
	}
	full := finder{values: maxFileValues}
	err = full.find("f", plain("a"))
	if err == nil || !strings.Contains(err.Error(), "split the file") {
		t.Errorf("got %v", err)
	}
	set, err := loadText(service("a", "ports: ["+strings.Repeat("{name: 1, port: a},", 2*maxWarnings)+"]"))
	if got := len(messages(set)); err != nil || got != maxFaults+maxWarnings+1 {
		t.Errorf("got %d messages and %v", got, err)
	}
}

func TestUnquotedTextIsReadAsWritten(t *testing.T) {
	set, err := loadText(core("Service", "name: a, annotations: {a: true, b: 05432, c: 1.10, d: no}", "spec: {ports: [{port: 80, targetPort: 81}]}"))
	if err != nil {
		t.Fatal(err)
	}
	s := set.Objects[0].(*corev1.Service)
	if diff := cmp.Diff(map[string]string{"a": "true", "b": "05432", "c": "1.10", "d": "no"}, s.Annotations); diff != "" {
		t.Error(diff)
	}
	const want = `stdin:3: Service default/a: metadata.annotations.a: read as "true"; put it in quotes`
	if got := messages(set); len(got) != 4 || !strings.HasPrefix(got[0], want) || s.Spec.Ports[0].TargetPort.IntVal != 81 {
		t.Errorf("got %q and %v", got, s.Spec.Ports)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o644))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestLoadFolders(t *testing.T) {
	t.Chdir(t.TempDir())
	for path, text := range map[string]string{
		"d/a.yaml": plain("a"), "d/b.YML": plain("b"), "d/sub/deep/c.json": plain("c"), "named.txt": plain("named"),
		"d/..2026/m.yaml": plain("mounted"), "d/empty.yaml": "", "none/README.md": "[",
		"d/a.yaml~": "[", "d/.a.yaml.swp": "[", "d/#a.yaml#": "[", "d/a.yaml.orig": "[", "d/._a.yaml": "[", "d/.git/x.json": "[",
	} {
		write(t, path, text)
	}
	for link, target := range map[string]string{"d/..data": "..2026", "d/m.yaml": "..data/m.yaml", "d/z.yaml": "a.yaml", "d/sub/loop": "..", "d/.#a.yaml": "nowhere"} {
		must(t, os.Symlink(target, link))
	}
	must(t, os.Link("d/b.YML", "d/hard.yaml"))

	set, err := Load([]string{"d", "-", "d/sub", "./d/a.yaml", "named.txt", "-", "none"}, strings.NewReader(plain("piped")))
	must(t, err)
	if got, want := names(set), "piped a b mounted c named"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if diff := cmp.Diff([]string{"none: holds no *.yaml, *.yml or *.json file", "d/empty.yaml: is empty"}, messages(set)); diff != "" {
		t.Error(diff)
	}

	write(t, "d/a.yaml", "a: [")
	must(t, os.Symlink("nowhere", "d/dangling.yaml"))
	_, err = Load([]string{"d", "missing"}, nil)
	for _, want := range []string{"d/a.yaml:1: ", "d/dangling.yaml", "missing"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s in it", err, want)
		}
	}
}

// FuzzLoad holds whatever is read to what later stages rely on.
func FuzzLoad(f *testing.F) {
	for _, c := range loadCases {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		set, err := loadText(text)
		lines := messages(set)
		if err != nil {
			lines = append(lines, err.Error())
		}
		for _, line := range lines {
			if !strings.Contains(line, "stdin:") || strings.ContainsFunc(line, unicode.IsControl) || len(line) > 2000 {
				t.Errorf("not one short line that names its place: %q", line)
			}
		}
		for _, o := range set.Objects {
			switch v := o.(type) {
			case *corev1.Service:
				for _, p := range v.Spec.Ports {
					if (p.Port < 1 || p.Port > 65535 || p.Protocol == "") && set.Faults[model.Name{Namespace: v.Namespace, Name: v.Name}] == nil {
						t.Errorf("no fault for %v", p)
					}
				}
			case *discoveryv1.EndpointSlice:
				for _, e := range v.Endpoints {
					if v.AddressType != discoveryv1.AddressTypeFQDN {
						netip.MustParseAddr(e.Addresses[0])
					}
				}
			}
		}
	})
}
