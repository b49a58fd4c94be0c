package main

import (
	"context"
	"errors"
	"strings"

	"github.com/portico-proxy/portico/internal/app"
	"github.com/portico-proxy/portico/internal/cli"
)

var checkCommand = cli.Command{
	Name:    "check",
	Summary: "Find the mistakes in manifests before they are applied",
	About: "Reports each mistake in the Services of some files, with its file and line: a bad value, a misspelt key, or a port or hostname " +
		"that two Services want. It takes the flags of serve, and skips the checks that depend on a flag that you leave out. " +
		"The exit code is 1 for a mistake, and 2 if an input cannot be read.",
	Examples: []cli.Example{
		{Why: "A folder, in CI", Line: "portico check -f ./services"},
		{Why: "A chart", Line: "helm template ./chart | portico check -f -"},
		{Why: "Against the live Services too", Line: "portico check -f db.yaml -n shop -kubeconfig ~/.kube/config"},
	},
	Declare: func(f *cli.Flags) cli.Job {
		o := &app.Options{}
		var output cli.Format
		var namespace string
		output.Declare(f)
		cli.Value(f, &namespace, "n", "", cli.ParseNamespace, "NAMESPACE: The namespace for Services that have none. By default the kubeconfig's, or default.")
		cli.Declare(f, o)
		f.Lookup("f").Usage = "PATH: A manifest file or folder to check, or - for stdin. May repeat."
		f.Lookup("kubeconfig").Usage = "FILE: Check against the live Services of this cluster too."
		return func(ctx context.Context, c cli.Call) error {
			if err := cli.CompleteCheck(o, f.Given()); err != nil {
				return err
			}
			result, err := o.Check(ctx, f.Given(), namespace, c.Stdin, c.Stderr)
			if err != nil {
				return cli.Incomplete(err)
			}
			switch err := output.Print(c.Stdout, result); {
			case err != nil:
				return cli.Incomplete(err)
			case len(result.Unreadable) > 0:
				return cli.Incomplete(errors.New(strings.Join(result.Unreadable, "\n")))
			case result.Errors() > 0:
				return cli.ErrReported
			}
			return nil
		}
	},
}
