package tree

import (
	"encoding/json"
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// asJSON gives each document as "line:JSON".
func asJSON(data string) (string, error) {
	text, err := ReadText("f", strings.NewReader(data))
	if err != nil {
		return "", err
	}
	var out []string
	err = EachDocument("f", text, func(n *Node) error {
		out = append(out, fmt.Sprintf("%d:%s", n.Line, toJSON(n)))
		return nil
	})
	return strings.Join(out, " "), err
}

func toJSON(n *Node) string {
	quote := func(s string) string {
		quoted, _ := json.Marshal(s)
		return string(quoted)
	}
	switch n.Kind {
	case Null:
		return "null"
	case String:
		return quote(n.Text)
	case Bool, Number:
		return n.Literal
	}
	var entries []string
	for _, child := range n.Children {
		if child.Parent != n {
			return "a child with the wrong parent"
		}
		if n.Kind == Map {
			entries = append(entries, quote(child.Key)+":"+toJSON(child))
		} else {
			entries = append(entries, toJSON(child))
		}
	}
	return n.Literal[:1] + strings.Join(entries, ",") + n.Literal[1:]
}

func utf16(order unicode.Endianness, mark unicode.BOMPolicy, text string) string {
	encoded, _ := unicode.UTF16(order, mark).NewEncoder().String(text)
	return encoded
}

var readable = []struct{ name, text, want string }{
	{"documents", "---\na: 1\n--- # b\n\n# nothing\n---\nb: 2\n...\n--- {c: 3}", `2:{"a":1} 7:{"b":2} 9:{"c":3}`},
	{"a directive", "%YAML 1.2\n---\na: 1\n", `3:{"a":1}`},
	{"a marker within a block", "a: |\n  ---\n  b\n", `1:{"a":"---\nb\n"}`},
	{"nothing", " \n# a comment\n", ""},
	{"CRLF", "a: |\r\n  b\r\n---\r\nc: 1\r\n", `1:{"a":"b\n"} 4:{"c":1}`},
	{"CR", "a: 1\r---\rb: 1\r", `1:{"a":1} 3:{"b":1}`},
	{"marks, also after cat", "\uFEFFa: 1\n\uFEFF---\nb: 2", `1:{"a":1} 3:{"b":2}`},
	{"UTF-16 from PowerShell", utf16(unicode.LittleEndian, unicode.UseBOM, "a: é\r\n"), `1:{"a":"é"}`},
	{"UTF-16BE", utf16(unicode.BigEndian, unicode.UseBOM, `{"a": 1}`), `1:{"a":1}`},
	{"Latin-1 in a comment", "# caf\xe9\na: 1", `2:{"a":1}`},
	{"Latin-1 after a mark", "\uFEFF# caf\xe9\na: 1", `2:{"a":1}`},
	{"JSON strings that look like other values", `{"<<": ["yes", "null", "1", "<nil>", null, true, 1E2]}`, `1:{"\u003c\u003c":["yes","null","1","\u003cnil\u003e",null,true,100]}`},
	{"JSON, concatenated", "{\"a\": 1}{\n\t\"b\": \"\\ud83d\\ude00\"}\n[{\"c\": 80.0}]", `1:{"a":1} 1:{"b":"😀"} 3:[{"c":80}]`},
	{"JSON between markers", "{\"a\": null}\n---\n{\"b\": true}", `1:{"a":null} 3:{"b":true}`},
	{"flow style", `{"a": [b, c,], d: 1} # end`, `1:{"a":["b","c"],"d":1}`},
	{"scalars as kubectl reads them", `[yes, "yes", Off, 0644, 0x50, 1_000, 1.5, ~, 2026-01-01, 1:20, .inf, !!str 5]`, `1:[true,"yes",false,420,80,1000,1.5,null,"2026-01-01","1:20",".inf","5"]`},
	{"aliases and merges", "a: &a {p: 1, q: 1}\nb: {<<: [*a, {p: 3, r: 3}], q: 2}", `1:{"a":{"p":1,"q":1},"b":{"q":2,"p":1,"r":3}}`},
}

func TestDocuments(t *testing.T) {
	for _, c := range readable {
		if got, err := asJSON(c.text); got != c.want || err != nil {
			t.Errorf("%s: got %s, %v; want %s", c.name, got, err, c.want)
		}
	}
}

var broken = []struct{ name, text, want string }{
	{"indentation, in a later document", "a: 1\n---\nb:\n  c: 1\n  d:\n    e: 1\n   f: 1\ng: 1\n", "f:7: not valid YAML"},
	{"a tab", "a:\n  b: 1\n\tc: secret\n", `f:3: not valid YAML: found a tab character that violates indentation, in the line that starts with "\tc"`},
	{"a no-break space", "---\na:\u00a01\nb: 1\n", `f:3: not valid YAML: mapping values are not allowed in this context, in the line that starts with "b"; line 2 has a no-break space`},
	{"a fence", "```yaml\na: 1\n```\n", "f:1: not valid YAML: found character that cannot start any token, in the line that starts with \"```\""},
	{"a line of a key", "a:\n  b: 1\n\tMIGHAgEA\n", `f:3: not valid YAML: found a tab character that violates indentation, in the line that starts with "\t"`},
	{"in a long document", "a: 1\n---\nb: " + strings.Repeat("x", maxReparsed) + "\nc: d: e\n", "f:4: not valid YAML: mapping values"},
	{"on the first line", "a: b: c\nd: 1\n", "f:1: not valid YAML"},
	{"an open quote", "a: 1\nb: \"c\nd: 1\n", "f:2: not valid YAML"},
	{"an unknown alias", "a: &a 1\n---\nb: 1\nc: *a\nd: 1", "f:4: not valid YAML: unknown anchor"},
	{"a template", "a:\n  b: {{ .Values.b }}\n", "f:2: a key is not text"},
	{"a merge of text", "a: 1\n<<: b", "f:2: not valid YAML: << takes a map"},
	{"JSON cut short", "{\"a\": 1}\n{\n\"b\": [1,\n", "not valid JSON: it is truncated"},
	{"JSON without a comma", "{\n\"a\": \"b\"\n\"c\": 1\n}", "f:3: not valid JSON"},
	{"a control character", "a: 1\nb: \x1b\nc: 1", "f:2: not valid YAML: control characters"},
	{"binary", "a: 1\nb: \x00\x00", "f:2: the text has a NUL byte"},
	{"UTF-16LE without a mark", utf16(unicode.LittleEndian, unicode.IgnoreBOM, "a: 1"), "f:1: the text has a NUL byte, as UTF-16 without a byte-order mark does: save it as UTF-8"},
	{"UTF-16BE without a mark", utf16(unicode.BigEndian, unicode.IgnoreBOM, "a: 1"), "f:1: the text has a NUL byte"},
}

func TestErrorsNameTheLine(t *testing.T) {
	for _, c := range broken {
		if _, err := asJSON(c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %s", c.name, err, c.want)
		}
	}
}

func aliasBomb() string {
	text := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		text += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 8))
	}
	return text
}

func TestLimits(t *testing.T) {
	nested := func(open, end string, depth int) string {
		return strings.Repeat(open, depth) + "1" + strings.Repeat(end, depth)
	}
	if _, err := asJSON(nested("[", "]", maxDepth) + "\n---\n" + nested(`{"a":`, "}", maxDepth)); err != nil {
		t.Errorf("at the limit on depth: %v", err)
	}
	for _, c := range []struct{ name, text, want string }{
		{"aliases of aliases", aliasBomb(), "aliases expand to more than 16 MiB"},
		{"aliases of a long text", "a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a,", 300) + "]", "aliases expand"},
		{"an alias within itself", "a: &a [*a]", "nested more than 200"},
		{"a merge of itself", "a: &a {<<: *a}", "nested more than 200"},
		{"deep YAML", nested("[", "]", maxDepth+1), "nested more than 200"},
		{"deep JSON", nested(`{"a":`, "}", maxDepth+1), "nested more than 200"},
		{"too deep for the parser", strings.Repeat("- ", 20_000), "f:1: not valid YAML: exceeded max depth"},
		{"entries", "[" + strings.Repeat("1,", maxEntries) + "]", "more than 1000000 entries"},
		{"documents", strings.Repeat("---\n", maxDocuments+1), "more than 100000 documents"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := asJSON(c.text)
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %s", c.name, err, c.want)
		}
		if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; allocated > 32 {
			t.Errorf("%s: refusing it took %d MiB", c.name, allocated)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestReadTextStopsAtTheLimit(t *testing.T) {
	if _, err := ReadText("f", endless{}); err == nil || !strings.Contains(err.Error(), "f: larger than 32 MiB") {
		t.Errorf("got %v", err)
	}
}

func FuzzDocuments(f *testing.F) {
	for _, c := range append(readable, broken...) {
		if len(c.text) < 1000 {
			f.Add(c.text)
		}
	}
	position := regexp.MustCompile(`^f:[1-9][0-9]*: `)
	f.Fuzz(func(t *testing.T, data string) {
		text, err := ReadText("f", strings.NewReader(data))
		if err == nil {
			err = EachDocument("f", text, func(n *Node) error {
				if text := toJSON(n); !json.Valid([]byte(text)) || n.Line < 1 {
					t.Errorf("line %d: %s", n.Line, text)
				}
				return nil
			})
		}
		if err != nil && !position.MatchString(err.Error()) {
			t.Errorf("no line in %v", err)
		}
	})
}
