// Command report turns the output of `go test -json` into a short account: a
// line per package, the output of what failed or was skipped, and the totals.
// Plain `go test` says nothing of a skipped test.
//
// It exits with 1 if anything failed or no test ran, and with CI=true also if a
// test was skipped.
package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

// slowest is how many of the longest tests are listed.
const slowest = 5

// event is a line of `go test -json`.
type event struct {
	Action, Package, Test, Output string
	Elapsed                       float64
}

type test struct{ pkg, name string }

func main() {
	if !report(os.Stdin, os.Stdout, os.Getenv("CI") == "true") {
		os.Exit(1)
	}
}

func report(in io.Reader, out io.Writer, strict bool) (ok bool) {
	say := func(format string, args ...any) { _, _ = fmt.Fprintf(out, format, args...) }
	output := map[test][]string{}
	ended := map[string][]event{} // tests, by action
	broken := false

	lines := bufio.NewScanner(in)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		var e event
		if json.Unmarshal(lines.Bytes(), &e) != nil {
			say("%s\n", lines.Text())
		}
		id := test{e.Package, e.Test}
		switch {
		case e.Action == "build-output":
			say("%s", e.Output)
		case e.Action == "output" && !strings.HasPrefix(e.Output, "=== "):
			output[id] = append(output[id], e.Output)
		case e.Action != "pass" && e.Action != "fail" && e.Action != "skip":
		case e.Test != "":
			ended[e.Action] = append(ended[e.Action], e)
			if e.Action != "pass" {
				say("%s", strings.Join(output[id], ""))
			}
			delete(output, id)
		case e.Action == "pass":
			say("ok  \t%s\t%.1fs\n", e.Package, e.Elapsed)
		case e.Action == "fail":
			// After a panic or a timeout, the cause is with a test that never ended.
			broken = true
			for unfinished, text := range output {
				if unfinished.pkg == e.Package {
					say("%s", strings.Join(text, ""))
				}
			}
		}
	}
	if err := lines.Err(); err != nil {
		say("reading the results: %v\n", err)
		return false
	}

	passed, failed, skipped := ended["pass"], ended["fail"], ended["skip"]
	slices.SortFunc(passed, func(a, b event) int { return cmp.Compare(b.Elapsed, a.Elapsed) })
	for _, e := range passed[:min(slowest, len(passed))] {
		say("slow\t%s\t%.1fs\n", e.Test, e.Elapsed)
	}
	for _, e := range skipped {
		say("SKIPPED\t%s\t%s\n", e.Package, e.Test)
	}
	for _, e := range failed {
		say("FAILED\t%s\t%s\n", e.Package, e.Test)
	}
	if strict && len(skipped) > 0 {
		say("In CI every test must run.\n")
		broken = true
	}
	say("%d passed, %d failed, %d skipped\n", len(passed), len(failed), len(skipped))
	return !broken && len(failed) == 0 && len(passed) > 0
}
