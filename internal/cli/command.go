// Package cli is the command line: flags, help, output and exit codes. It fills
// in the options of package app, and starts nothing itself.
package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
)

// The exit codes.
const (
	ExitOK     = 0
	ExitFailed = 1
	ExitUsage  = 2
)

// Program is a binary's commands, in the order of the help, and the commands that
// it runs when it is called by their name.
type Program struct {
	// Name is what users type, and About opens the help.
	Name, About       string
	Commands, Aliases []Command
	// KubectlStyle takes flags as kubectl does: with two dashes, and also before the command.
	KubectlStyle bool
}

// Command is a subcommand, or one of nodeport-proxy's programs.
type Command struct {
	Name string
	// Argument describes the one argument of a command that takes one.
	Argument string
	// Variadic is set for a command that takes any number of them.
	Variadic bool
	Summary  string
	About    string
	Examples []Example
	// Declare adds the command's flags, and returns the job that reads them.
	Declare func(*Flags) Job
}

// Example is a command line for the help, and what it is for.
type Example struct{ Why, Line string }

// Job does a command's work once its flags are parsed.
type Job func(ctx context.Context, c Call) error

// Call is what a job gets from its caller, besides the flags.
type Call struct {
	Arguments      []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

type usageError struct{ error }

// UsageErrorf describes a mistake on the command line.
func UsageErrorf(text string, args ...any) error { return usageError{fmt.Errorf(text, args...)} }

type incompleteError struct{ error }

// Incomplete marks the error of a check that could not read all its inputs, so
// that its exit code differs from that of a check that found a mistake.
func Incomplete(err error) error { return incompleteError{err} }

// ErrReported fails a job that has already said why.
var ErrReported = errors.New("reported")

// Run runs a command line, and returns the exit code.
func (p Program) Run(ctx context.Context, args []string, c Call) int {
	if alias, ok := Find(p.Aliases, filepath.Base(args[0])); ok {
		return p.exitCode(c, alias.Name, alias.run(ctx, alias.Name, args[1:], c))
	}
	if args = args[1:]; p.KubectlStyle {
		args = p.commandFirst(args)
	}
	if len(args) == 0 {
		_, _ = io.WriteString(c.Stderr, p.overview())
		return ExitUsage
	}
	switch strings.TrimLeft(args[0], "-") {
	case "help", "h":
		if len(args) == 1 {
			_, err := io.WriteString(c.Stdout, p.overview())
			return p.exitCode(c, p.Name, err)
		}
		args = []string{args[1], p.helpFlag()}
	case "version":
		args = slices.Concat([]string{"version"}, args[1:])
	}
	cmd, ok := Find(p.Commands, args[0])
	if !ok {
		return p.exitCode(c, p.Name, p.unknownCommand(args[0]))
	}
	title := p.Name + " " + cmd.Name
	return p.exitCode(c, title, cmd.run(ctx, title, args[1:], c))
}

// Find picks a command by its name.
func Find(among []Command, name string) (Command, bool) {
	i := slices.IndexFunc(among, func(c Command) bool { return c.Name == name })
	if i < 0 {
		return Command{}, false
	}
	return among[i], true
}

func (cmd Command) run(ctx context.Context, title string, args []string, c Call) error {
	f := NewFlags()
	do := cmd.Declare(f)
	wanted := 0
	if cmd.Argument != "" {
		wanted = 1
	}
	var err error
	c.Arguments, err = f.ParseAll(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		_, err := io.WriteString(c.Stdout, cmd.help(title, f))
		return err
	case err != nil:
		return usageError{err}
	case cmd.Variadic:
	case len(c.Arguments) < wanted:
		return UsageErrorf("missing argument: %s", cmd.Argument)
	case len(c.Arguments) > wanted:
		return strayArgument(c.Arguments[wanted])
	}
	return do(ctx, c)
}

// exitCode prints err, unless the job has, and gives the code for it.
func (p Program) exitCode(c Call, title string, err error) int {
	switch _, wrong := errors.AsType[usageError](err); {
	case err == nil:
		return ExitOK
	case wrong:
		_, _ = fmt.Fprintf(c.Stderr, "%s: %v\nRun '%[1]s %[3]s' for usage.\n", title, err, p.helpFlag())
		return ExitUsage
	case !errors.Is(err, ErrReported):
		_, _ = fmt.Fprintf(c.Stderr, "%s: %v\n", title, err)
	}
	if _, incomplete := errors.AsType[incompleteError](err); incomplete {
		return ExitUsage
	}
	return ExitFailed
}
