package annotation

import (
	"bytes"
	"flag"
	"os"
	"strings"
	"testing"
	"text/template"

	"github.com/portico-proxy/portico/internal/model"
)

var update = flag.Bool("update", false, "rewrite docs/reference/annotations.md")

func TestAnnotationsPage(t *testing.T) {
	type entry struct {
		Key, Form, Example, Default, Help, Edit, Effect string
		Inherits                                        bool
	}
	page := struct {
		Rows                                                            []entry
		Ports, Hostnames, Ranges, Chains, Entries, ServicePorts, Denied int
	}{nil, MaxChosenPorts, maxHostnames, maxRanges, MaxFilterChains, maxEntries, MaxServicePorts, MaxDeniedRanges}
	for key, r := range table {
		page.Rows = append(page.Rows, entry{Prefix + r.name, strings.ReplaceAll(r.form, "|", `\|`), r.example, r.defaultText, r.help, r.onEdit, string(r.ifInvalid), Key(key).hasDefault()})
	}
	var want bytes.Buffer
	if err := template.Must(template.ParseFiles("testdata/annotations.md.tmpl")).Execute(&want, page); err != nil {
		t.Fatal(err)
	}
	const path = "../../docs/reference/annotations.md"
	if *update {
		if err := os.WriteFile(path, want.Bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want.Bytes()) {
		t.Errorf("docs/reference/annotations.md is stale; run `make update` (%v)", err)
	}
}

func TestEveryKeyHasARowWhoseExampleParses(t *testing.T) {
	for key := range NumKeys {
		r := table[key]
		if r.name == "" || r.parse == nil || r.ifInvalid == "" {
			t.Fatalf("key %d has no complete row", key)
		}
		c := Config{service: model.Name{Namespace: "shop", Name: "x"}}
		if c.set(key, Setting{From: key.String(), Value: r.example}); c.Invalid(key) {
			t.Error(c.Settings[key].Error)
		}
	}
}
