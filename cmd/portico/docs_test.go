package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// generated matches a part of the page that is made from the code.
var generated = regexp.MustCompile(`(?s)(<!-- generated: ([^>]+) -->\n).*?(<!-- end -->)`)

func TestCommandsPage(t *testing.T) {
	const path = root + "/docs/commands.md"
	parts := map[string]string{"commands": commandTable(), "metrics": metricTable(t)}
	for _, cmd := range slices.Concat(commands, oldPrograms) {
		parts[cmd.name] = commandReference(cmd)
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
		table += fmt.Sprintf("| [`%s`](#%s) | %s |\n", titleOf(cmd), strings.ReplaceAll(titleOf(cmd), " ", "-"), cmd.summary)
	}
	return table
}

// commandReference leaves to serve the sections that other commands share with
// it, and names the old programs' flags without repeating their meaning.
func commandReference(cmd command) string {
	var b strings.Builder
	f, serve := flagsOf(cmd), flagsOf(serveCommand)
	fmt.Fprintf(&b, "```sh\n")
	for _, e := range cmd.examples {
		fmt.Fprintf(&b, "# %s\n%s\n", e.why, e.call)
	}
	b.WriteString("```\n")
	for _, s := range f.sections() {
		if cmd.name != serveCommand.name && slices.ContainsFunc(serve.sections(), func(shared section) bool { return shared.title == s.title }) {
			continue
		}
		fmt.Fprintf(&b, "\n| %s | Default | Meaning |\n|---|---|---|\n", s.title)
		var same []string
		for _, fl := range s.flags {
			if titleOf(cmd) == cmd.name && alike(fl, serve.Lookup(fl.Name)) {
				same = append(same, "`-"+fl.Name+"`")
				continue
			}
			synopsis, meaning, preset := describe(fl)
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
