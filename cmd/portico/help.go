package main

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/suggest"
)

// helpWidth is where help text wraps.
const helpWidth = 80

func overview() string {
	var b strings.Builder
	b.WriteString("Portico turns Kubernetes Services into Envoy configuration: annotate a Service,\nand a port opens.\n\n")
	b.WriteString("Usage:\n  portico COMMAND [flags]\n\nCommands:\n")
	for _, cmd := range commands {
		fmt.Fprintf(&b, "  %-10s %s\n", cmd.name, cmd.summary)
	}
	b.WriteString("\nRun 'portico COMMAND -help' for a command's flags and examples.\n")
	return b.String()
}

func (cmd command) usage(title string, f *flags) string {
	if len(f.names()) > 0 {
		title += " [flags]"
	}
	return strings.TrimSpace(title + " " + cmd.argument)
}

func (cmd command) help(title string, f *flags) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s\nUsage:\n  %s\n\nExamples:\n", wrap(cmd.about, ""), cmd.usage(title, f))
	for _, e := range cmd.examples {
		fmt.Fprintf(&b, "  # %s\n  %s\n", e.why, e.call)
	}
	for _, s := range f.sections() {
		fmt.Fprintf(&b, "\n%s:\n", s.title)
		for _, fl := range s.flags {
			synopsis, meaning, preset := describe(fl)
			if preset != "" {
				synopsis += "  (default " + preset + ")"
			}
			fmt.Fprintf(&b, "  %s\n%s", synopsis, wrap(meaning, "      "))
		}
	}
	return b.String()
}

// describe splits a flag's usage, which starts with the form of its value and a
// colon unless it is a switch. The default is empty if it goes without saying.
func describe(fl *flag.Flag) (synopsis, meaning, preset string) {
	synopsis, meaning = "-"+fl.Name, fl.Usage
	if !isSwitch(fl) {
		var form string
		form, meaning, _ = strings.Cut(fl.Usage, ": ")
		synopsis += " " + form
	}
	if !slices.Contains([]string{"false", "0", "0s"}, fl.DefValue) {
		preset = fl.DefValue
	}
	return synopsis, meaning, preset
}

func isSwitch(fl *flag.Flag) bool {
	value, ok := fl.Value.(interface{ IsBoolFlag() bool })
	return ok && value.IsBoolFlag()
}

func wrap(text, indent string) string {
	var b strings.Builder
	line := indent
	for _, word := range strings.Fields(text) {
		if line != indent && len(line)+len(word) > helpWidth {
			b.WriteString(strings.TrimRight(line, " ") + "\n")
			line = indent
		}
		line += word + " "
	}
	return b.String() + strings.TrimRight(line, " ") + "\n"
}

func unknownCommand(name string) error {
	if strings.HasPrefix(name, "-") {
		return wrongCallf("the command comes before its flags, as in: portico serve %s", model.Text(name, 80))
	}
	var known []string
	for _, cmd := range commands {
		known = append(known, cmd.name)
	}
	if closest, ok := suggest.Closest(name, known); ok {
		return wrongCallf("unknown command %s; did you mean %q?", model.Quote(name), closest)
	}
	return wrongCallf("unknown command %s; the commands are %s", model.Quote(name), strings.Join(known, ", "))
}

// unknownFlag suggests a flag that is spelt alike, or else the only one that has
// the given words in its name.
func unknownFlag(name string, known []string) error {
	closest, ok := suggest.Closest(name, known)
	holders := slices.DeleteFunc(slices.Clone(known), func(k string) bool { return !strings.Contains("-"+k+"-", "-"+name+"-") })
	if len(holders) == 1 {
		closest, ok = holders[0], true
	}
	if ok {
		return fmt.Errorf("unknown flag -%s; did you mean -%s?", model.Text(name, 80), closest)
	}
	return fmt.Errorf("unknown flag -%s", model.Text(name, 80))
}

func strayArgument(argument string) error {
	if _, err := strconv.ParseBool(argument); err == nil {
		return wrongCallf("unexpected argument %q; a switch takes its value after an equals sign, as in -flag=%[1]s", argument)
	}
	return wrongCallf("unexpected argument %s", model.Quote(argument))
}
