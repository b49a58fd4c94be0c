package cli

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

func (p Program) overview() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s\nUsage:\n  %s COMMAND [flags]\n\nCommands:\n", wrap(p.About, ""), p.Name)
	for _, cmd := range p.Commands {
		fmt.Fprintf(&b, "  %-10s %s\n", cmd.Name, cmd.Summary)
	}
	fmt.Fprintf(&b, "\nRun '%s COMMAND %s' for a command's flags and examples.\n", p.Name, p.helpFlag())
	return b.String()
}

func (p Program) helpFlag() string {
	if p.KubectlStyle {
		return "--help"
	}
	return "-help"
}

func (cmd Command) help(title string, f *Flags) string {
	if len(f.names()) > 0 || f.kubectl != nil {
		title += " [flags]"
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%s\nUsage:\n  %s\n\nExamples:\n", wrap(cmd.About, ""), strings.TrimSpace(title+" "+cmd.Argument))
	for _, e := range cmd.Examples {
		fmt.Fprintf(&b, "  # %s\n  %s\n", e.Why, e.Line)
	}
	for _, s := range f.Sections() {
		fmt.Fprintf(&b, "\n%s:\n", s.Title)
		for _, fl := range s.Flags {
			synopsis, meaning, defaultText := Describe(fl)
			if defaultText != "" {
				synopsis += "  (default " + defaultText + ")"
			}
			fmt.Fprintf(&b, "  %s\n%s", synopsis, wrap(meaning, "      "))
		}
	}
	if f.kubectl != nil {
		b.WriteString("\nFlags:\n" + f.kubectl.FlagUsagesWrapped(helpWidth) + "\n" + wrap(kubectlFlagsNote, ""))
	}
	return b.String()
}

// Describe splits a flag's usage, which starts with the form of its value and a
// colon unless it is a switch. The default is empty if it goes without saying.
func Describe(fl *flag.Flag) (synopsis, meaning, defaultText string) {
	synopsis, meaning = "-"+fl.Name, fl.Usage
	if value, ok := fl.Value.(interface{ IsBoolFlag() bool }); !ok || !value.IsBoolFlag() {
		var form string
		form, meaning, _ = strings.Cut(fl.Usage, ": ")
		synopsis += " " + form
	}
	if !slices.Contains([]string{"false", "0", "0s"}, fl.DefValue) {
		defaultText = fl.DefValue
	}
	return synopsis, meaning, defaultText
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

func (p Program) unknownCommand(name string) error {
	if strings.HasPrefix(name, "-") {
		return UsageErrorf("the command comes before its flags, as in: %s %s %s", p.Name, p.Commands[0].Name, model.Text(name, 80))
	}
	var known []string
	for _, cmd := range p.Commands {
		known = append(known, cmd.Name)
	}
	if closest, ok := suggest.Closest(name, known); ok {
		return UsageErrorf("unknown command %s; did you mean %q?", model.Quote(name), closest)
	}
	return UsageErrorf("unknown command %s; the commands are %s", model.Quote(name), strings.Join(known, ", "))
}

// unknownFlag suggests a flag that is spelt alike, or else the only one that has
// the given words in its name.
func unknownFlag(name string, known []string) error {
	closest, ok := suggest.Closest(name, known)
	containing := slices.DeleteFunc(slices.Clone(known), func(k string) bool { return !strings.Contains("-"+k+"-", "-"+name+"-") })
	if len(containing) == 1 {
		closest, ok = containing[0], true
	}
	if ok {
		return fmt.Errorf("unknown flag -%s; did you mean -%s?", model.Text(name, 80), closest)
	}
	return fmt.Errorf("unknown flag -%s", model.Text(name, 80))
}

func strayArgument(argument string) error {
	if _, err := strconv.ParseBool(argument); err == nil {
		return UsageErrorf("unexpected argument %q; a boolean flag takes its value after an equals sign, as in -flag=%[1]s", argument)
	}
	return UsageErrorf("unexpected argument %s", model.Quote(argument))
}
