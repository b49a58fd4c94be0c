package cli

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// Flags is a flag set in sections, whose flags may come after arguments.
//
// The usage of a flag that takes a value starts with the value's form, as in
// "PORT: Where to listen."
type Flags struct {
	*flag.FlagSet
	closed []Section
	title  string
	// kubectl replaces the FlagSet in a command of the plugin.
	kubectl *pflag.FlagSet
}

// Section is a titled group of flags in the help.
type Section struct {
	Title string
	Flags []*flag.Flag
}

// NewFlags returns an empty set.
func NewFlags() *Flags {
	f := &Flags{FlagSet: flag.NewFlagSet("", flag.ContinueOnError), title: "Flags"}
	f.SetOutput(io.Discard)
	return f
}

// Section puts the flags that are declared from now on under a title.
func (f *Flags) Section(title string) {
	f.closed, f.title = f.Sections(), title
}

// Sections lists all flags, as the help groups them.
func (f *Flags) Sections() []Section {
	open := Section{Title: f.title}
	f.VisitAll(func(fl *flag.Flag) {
		if !slices.ContainsFunc(f.closed, func(s Section) bool { return slices.Contains(s.Flags, fl) }) {
			open.Flags = append(open.Flags, fl)
		}
	})
	if len(open.Flags) == 0 {
		return f.closed
	}
	return append(slices.Clip(f.closed), open)
}

func (f *Flags) names() (names []string) {
	f.VisitAll(func(fl *flag.Flag) { names = append(names, fl.Name) })
	return names
}

// Given lists the flags that are on the command line.
func (f *Flags) Given() (names []string) {
	f.Visit(func(fl *flag.Flag) { names = append(names, fl.Name) })
	return names
}

// ParseAll sets the flags and returns the arguments among them.
func (f *Flags) ParseAll(args []string) ([]string, error) {
	if f.kubectl != nil {
		return parseKubectlStyle(f.kubectl, args)
	}
	var arguments []string
	for {
		if err := f.Parse(args); err != nil {
			if name, ok := strings.CutPrefix(err.Error(), "flag provided but not defined: -"); ok {
				return nil, unknownFlag(name, f.names())
			}
			return nil, err
		}
		rest := f.Args()
		if used := len(args) - len(rest); len(rest) == 0 || used > 0 && args[used-1] == "--" {
			return append(arguments, rest...), nil
		}
		arguments, args = append(arguments, rest[0]), rest[1:]
	}
}

// Value declares a flag whose text goes through parse, as its default does.
func Value[T any](f *Flags, target *T, name, defaultText string, parse func(string) (T, error), usage string) {
	f.Func(name, usage, func(text string) (err error) {
		*target, err = parse(text)
		return err
	})
	if defaultText != "" {
		f.SetDefault(name, defaultText)
	}
}

// SetDefault gives a flag another default.
func (f *Flags) SetDefault(name, text string) {
	fl := f.Lookup(name)
	if err := fl.Value.Set(text); err != nil {
		panic(fmt.Sprintf("the default of -%s: %v", name, err))
	}
	fl.DefValue = text
}

// list declares a flag that takes a comma list, which is empty by default.
func list[T comparable](f *Flags, target *[]T, name string, parse func(string) (T, error), usage string) {
	Value(f, target, name, "", func(text string) (values []T, err error) {
		items := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(", \t\r\n", r) })
		// An empty list often means "any", which a typo must not lead to.
		if len(items) == 0 && text != "" {
			return nil, errors.New("the list has no entry")
		}
		for _, item := range items {
			v, err := parse(item)
			if err != nil && len(items) > 1 {
				err = fmt.Errorf("%q: %w", item, err)
			}
			if err != nil {
				return nil, err
			}
			if !slices.Contains(values, v) {
				values = append(values, v)
			}
		}
		return values, nil
	}, usage)
}
