package bench

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

// figures collects a section's tables, each for a marked part of the page.
type figures struct {
	t     *testing.T
	parts []*table
}

// newFigures must come first in a section, so that it publishes after the
// section's processes have ended.
func newFigures(t *testing.T) *figures {
	f, start, others := &figures{t: t}, time.Now(), othersCPU()
	t.Cleanup(func() {
		if !t.Failed() && !t.Skipped() {
			f.publish(max(0, othersCPU()-others) / time.Since(start).Seconds())
		}
	})
	return f
}

func (f *figures) publish(load float64) {
	page, err := os.ReadFile(docsPath("performance.md"))
	rig.Must(f.t, err)
	text, conditions := string(page), f.conditions(load)
	for i, part := range f.parts {
		content := part.String()
		if i == len(f.parts)-1 {
			content += "\n" + conditions
		}
		f.t.Logf("%s\n%s", part.name, content)
		text = f.replace(text, part.name, content+"\n")
	}
	machine := fmt.Sprintf("The latest run had %.0f GiB of memory, kube-apiserver %s and %s.\n",
		numberAfter("/proc/meminfo", "MemTotal")/(1<<20), rig.Release(f.t, "kube-apiserver"), runtime.Version())
	f.write("performance.md", f.replace(text, "machine", machine))
}

func (f *figures) replace(page, part, content string) string {
	place := regexp.MustCompile(`(?s)(<!-- measured: ` + part + ` -->\n).*?(<!-- end -->)`)
	if !place.MatchString(page) {
		f.t.Fatalf("the page has no part %q", part)
	}
	return place.ReplaceAllString(page, "${1}"+content+"${2}")
}

func (f *figures) conditions(load float64) string {
	text := fmt.Sprintf("`make bench RUN=%s` with Envoy %s, on %d cores of %s.",
		filepath.Base(f.t.Name()), rig.Release(f.t, "envoy"), runtime.NumCPU(), lineAfter("/proc/cpuinfo", "model name"))
	if load >= 0.05 {
		text += fmt.Sprintf(" Other work took %.2f cores.", load)
	}
	return "<sub>" + text + "</sub>\n"
}

func (f *figures) write(name, content string) {
	if *full {
		rig.Must(f.t, os.WriteFile(docsPath(name), []byte(content), 0o644))
	}
}

func docsPath(name string) string { return filepath.Join(rig.Root(), "docs", "reference", name) }

// table is Markdown.
type table struct {
	strings.Builder
	name string
}

func (f *figures) table(name string, headings ...string) *table {
	t := &table{name: name}
	t.row(headings...)
	t.WriteString(strings.Repeat("|---", len(headings)) + "|\n")
	f.parts = append(f.parts, t)
	return t
}

func (t *table) row(cells ...string) { t.WriteString("| " + strings.Join(cells, " | ") + " |\n") }

// figure has three digits, or more if they come before the point.
func figure(v float64) string {
	switch magnitude := math.Abs(v); {
	case magnitude >= 100:
		return count(int(math.Round(v)))
	case magnitude >= 10:
		return fmt.Sprintf("%.1f", v)
	}
	return fmt.Sprintf("%.2f", v)
}

func count(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", count(n/1000), n%1000)
}

func times(ratio float64) string     { return figure(ratio) + "x" }
func mebibytes(bytes float64) string { return figure(bytes/(1<<20)) + " MiB" }
func megabytes(bytes float64) string { return figure(bytes/1e6) + " MB" }

func microseconds(seconds float64) string { return figure(seconds*1e6) + " µs" }

func duration(seconds float64) string {
	if seconds >= 1 {
		return figure(seconds) + " s"
	}
	return figure(seconds*1000) + " ms"
}
