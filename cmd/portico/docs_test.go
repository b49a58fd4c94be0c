package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/internal/cli"
)

// generated matches a part of the page that is made from the code.
var generated = regexp.MustCompile(`(?s)(<!-- generated: ([^>]+) -->\n).*?(<!-- end -->)`)

func TestCommandsPage(t *testing.T) {
	const path = root + "/docs/reference/commands.md"
	parts := map[string]string{"commands": commandTable(), "metrics": metricTable(t)}
	for _, cmd := range slices.Concat(commands, oldPrograms) {
		parts[cmd.Name] = commandReference(cmd)
	}
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	fresh := generated.ReplaceAllStringFunc(string(page), func(old string) string {
		m := generated.FindStringSubmatch(old)
		defer delete(parts, m[2])
		return m[1] + parts[m[2]] + m[3]
	})
	for name := range parts {
		t.Errorf("the page has no part %q", name)
	}
	golden(t, path, fresh)
}

func commandTable() string {
	table := "| Command | Job |\n|---|---|\n"
	for _, cmd := range slices.Concat(commands, oldPrograms) {
		table += fmt.Sprintf("| [`%s`](#%s) | %s |\n", titleOf(cmd), strings.ReplaceAll(titleOf(cmd), " ", "-"), cmd.Summary)
	}
	return table
}

// commandReference leaves to serve the sections that other commands share with
// it, and names the old programs' flags without repeating their meaning.
func commandReference(cmd cli.Command) string {
	var b strings.Builder
	f, serve := flagsOf(cmd), flagsOf(serveCommand)
	fmt.Fprintf(&b, "```sh\n")
	for _, e := range cmd.Examples {
		fmt.Fprintf(&b, "# %s\n%s\n", e.Why, e.Line)
	}
	b.WriteString("```\n")
	for _, s := range f.Sections() {
		if cmd.Name != serveCommand.Name && slices.ContainsFunc(serve.Sections(), func(shared cli.Section) bool { return shared.Title == s.Title }) {
			continue
		}
		fmt.Fprintf(&b, "\n| %s | Default | Meaning |\n|---|---|---|\n", s.Title)
		var same []string
		for _, fl := range s.Flags {
			if titleOf(cmd) == cmd.Name && alike(fl, serve.Lookup(fl.Name)) {
				same = append(same, "`-"+fl.Name+"`")
				continue
			}
			synopsis, meaning, preset := cli.Describe(fl)
			if preset != "" {
				preset = "`" + preset + "`"
			}
			fmt.Fprintf(&b, "| `%s` | %s | %s |\n", synopsis, preset, meaning)
		}
		if len(same) > 0 {
			fmt.Fprintf(&b, "\nAs in `serve`: %s.\n", strings.Join(same, ", "))
		}
	}
	return b.String()
}

func alike(a, b *flag.Flag) bool { return b != nil && a.Usage == b.Usage && a.DefValue == b.DefValue }

func metricTable(t *testing.T) string {
	table := "| Metric | Type | Meaning |\n|---|---|---|\n"
	for _, family := range ownMetrics(t) {
		table += fmt.Sprintf("| `%s` | %s | %s |\n", metricName(family), strings.ToLower(family.GetType().String()), family.GetHelp())
	}
	return table
}
