package main

import (
	"strings"
	"testing"
)

func TestReport(t *testing.T) {
	const (
		passed = `{"Action":"output","Package":"p","Test":"A","Output":"chatter\n"}
{"Action":"pass","Package":"p","Test":"A"}
`
		skipped = `{"Action":"skip","Package":"p","Test":"B"}
`
		panicked = `{"Action":"output","Package":"p","Test":"B","Output":"panic: oops\n"}
{"Action":"fail","Package":"p"}
`
		unbuilt = `{"Action":"build-output","Output":"undefined: x\n"}
{"Action":"fail","Package":"q"}
`
	)
	for _, c := range []struct {
		name, in   string
		strict, ok bool
		says       string
	}{
		{"a pass", passed, true, true, "1 passed, 0 failed, 0 skipped\n"},
		{"a skip", passed + skipped, false, true, "SKIPPED\tp\tB"},
		{"a skip in CI", passed + skipped, true, false, "every test must run"},
		{"a panic", passed + panicked, false, false, "panic: oops"},
		{"a build error", passed + unbuilt, false, false, "undefined: x"},
		{"no test", "", false, false, "0 passed"},
	} {
		var out strings.Builder
		ok := report(strings.NewReader(c.in), &out, c.strict)
		if ok != c.ok || !strings.Contains(out.String(), c.says) || strings.Contains(out.String(), "chatter") {
			t.Errorf("%s: got %v and\n%swant %v and %q", c.name, ok, &out, c.ok, c.says)
		}
	}
}
