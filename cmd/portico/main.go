// Portico turns Kubernetes Services into Envoy configuration, and serves it.
//
// This package reads the command line and joins the other packages. It decides
// nothing about a Service.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The exit codes.
const (
	exitFine      = 0
	exitFailed    = 1
	exitWrongCall = 2
)

// commands are in the order of the help.
var commands = []command{
	serveCommand, bootstrapCommand, renderCommand, explainCommand, statusCommand, importCommand, versionCommand,
}

// command is a subcommand, or one of nodeport-proxy's programs.
type command struct {
	name string
	// argument describes the one argument of a command that takes one.
	argument string
	summary  string
	about    string
	examples []example
	// declare adds the command's flags, and returns the job that reads them.
	declare func(*flags) job
}

type example struct{ why, call string }

// job does a command's work once its flags are parsed.
type job func(ctx context.Context, c call) error

// call is what a job gets from its caller, besides the flags.
type call struct {
	argument       string
	stdin          io.Reader
	stdout, stderr io.Writer
}

// wrongCall is a mistake on the command line.
type wrongCall struct{ error }

func wrongCallf(format string, args ...any) error { return wrongCall{fmt.Errorf(format, args...)} }

// errReported fails a job that has already said why.
var errReported = errors.New("reported")

func main() {
	os.Exit(run(context.Background(), os.Args, call{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}))
}

func run(ctx context.Context, args []string, c call) int {
	if program, ok := find(oldPrograms, filepath.Base(args[0])); ok {
		return exitCode(c, program.name, program.run(ctx, program.name, args[1:], c))
	}
	args = args[1:]
	if len(args) == 0 {
		_, _ = io.WriteString(c.stderr, overview())
		return exitWrongCall
	}
	switch strings.TrimLeft(args[0], "-") {
	case "help", "h":
		if len(args) == 1 {
			_, err := io.WriteString(c.stdout, overview())
			return exitCode(c, "portico", err)
		}
		args = []string{args[1], "-help"}
	case "version":
		args = slices.Concat([]string{"version"}, args[1:])
	}
	cmd, ok := find(commands, args[0])
	if !ok {
		return exitCode(c, "portico", unknownCommand(args[0]))
	}
	title := "portico " + cmd.name
	return exitCode(c, title, cmd.run(ctx, title, args[1:], c))
}

func find(among []command, name string) (command, bool) {
	i := slices.IndexFunc(among, func(c command) bool { return c.name == name })
	if i < 0 {
		return command{}, false
	}
	return among[i], true
}

func (cmd command) run(ctx context.Context, title string, args []string, c call) error {
	f := newFlags()
	do := cmd.declare(f)
	arguments, err := f.parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		_, err := io.WriteString(c.stdout, cmd.help(title, f))
		return err
	case err != nil:
		return wrongCall{err}
	case cmd.argument == "" && len(arguments) > 0:
		return strayArgument(arguments[0])
	case cmd.argument == "":
	case len(arguments) == 0:
		return wrongCallf("missing argument: %s", cmd.argument)
	case len(arguments) > 1:
		return strayArgument(arguments[1])
	default:
		c.argument = arguments[0]
	}
	return do(ctx, c)
}

// exitCode prints err, if it is still untold, and gives the code for it.
func exitCode(c call, title string, err error) int {
	switch _, wrong := errors.AsType[wrongCall](err); {
	case err == nil:
		return exitFine
	case wrong:
		_, _ = fmt.Fprintf(c.stderr, "%s: %v\nRun '%[1]s -help' for usage.\n", title, err)
		return exitWrongCall
	case !errors.Is(err, errReported):
		_, _ = fmt.Fprintf(c.stderr, "%s: %v\n", title, err)
	}
	return exitFailed
}
