package plan

import (
	"bytes"
	"flag"
	"os"
	"strings"
	"testing"
	"text/template"
	"unicode/utf8"
)

var update = flag.Bool("update", false, "rewrite docs/annotations.md")

func TestAnnotationsPage(t *testing.T) {
	type row struct{ Key, Form, Example, Default, Help, Edit, Effect string }
	page := struct {
		Rows                                                    []row
		Ports, Hostnames, Ranges, Chains, Entries, ServicePorts int
	}{nil, maxChosenPorts, maxHostnames, maxRanges, maxChains, maxEntries, maxServicePorts}
	for _, a := range annotations {
		page.Rows = append(page.Rows, row{prefix + a.name, strings.ReplaceAll(a.form, "|", `\|`), a.example, a.fallback, a.help, a.edit, string(a.effect)})
	}
	var want bytes.Buffer
	if err := template.Must(template.ParseFiles("testdata/annotations.md.tmpl")).Execute(&want, page); err != nil {
		t.Fatal(err)
	}
	const path = "../../docs/annotations.md"
	if *update {
		if err := os.WriteFile(path, want.Bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want.Bytes()) {
		t.Errorf("docs/annotations.md is stale; run `make update` (%v)", err)
	}
}

const examplePorts = "https=443:30443, ssh=22:30022, dns=53:30053/udp"

func TestExamplesParse(t *testing.T) {
	for _, a := range annotations {
		if err := a.parse(&wish{}, input{a.example, prefix + a.name, parsed(svc("x", examplePorts))}); err != nil {
			t.Errorf("%s: %v", a.name, err)
		}
	}
}

func parsed(o object) *service {
	_, fact := o.fact(&Config{})
	return fact.(*service)
}

// Whatever two annotations hold, planning ends, gives nothing out twice, and says
// what it has to say in short, printable lines.
func FuzzAnnotations(f *testing.F) {
	keys := AnnotationKeys()
	for i := range keys {
		for _, a := range annotations {
			f.Add(uint8(i), a.example, uint8(i+1), "\x00\xff,;=>/:*-\n")
		}
	}
	f.Fuzz(func(t *testing.T, key1 uint8, value1 string, key2 uint8, value2 string) {
		p := planAll(testConfig(), cast(pods("x", examplePorts, "10.0.0.1"),
			svc("x", examplePorts, "expose: true, SNI, Tunneling", keys[int(key1)%len(keys)]+": "+value1, keys[int(key2)%len(keys)]+": "+value2)))
		if err := checkDistinct(p.Outcomes()); err != nil {
			t.Error(err)
		}
		for _, o := range p.Outcomes() {
			for _, problem := range o.Problems {
				if m := problem.Message; len(m) > 4096 || !utf8.ValidString(m) || strings.ContainsFunc(m, func(r rune) bool { return r < ' ' }) {
					t.Errorf("the message %q is not one short line", m)
				}
			}
		}
	})
}
