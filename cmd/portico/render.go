package main

import (
	"context"
	"io"
	"slices"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/app"
	"github.com/portico-proxy/portico/internal/cli"
	"github.com/portico-proxy/portico/internal/keyring"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/internal/report"
	"github.com/portico-proxy/portico/internal/sds"
)

var renderCommand = cli.Command{
	Name:    "render",
	Summary: "Print one complete static Envoy configuration",
	About: "Prints what serve would serve with the same flags, as a file for 'envoy -c'. " +
		"Problems go to stderr. If a Service was refused, the rest is still printed and the exit code is 1.",
	Examples: []cli.Example{
		{Why: "Run Envoy with no control plane", Line: "portico render -f ./services > envoy.yaml"},
	},
	Declare: func(f *cli.Flags) cli.Job {
		o := &app.Options{}
		includeKeys := f.Bool("include-keys", false, "Print the private keys of the Services that terminate TLS. Without it, their ports reject every client.")
		cli.Declare(f, o)
		return func(ctx context.Context, c cli.Call) error {
			if err := cli.Complete(o, f.Given()); err != nil {
				return err
			}
			planner, err := o.PlanOnce(ctx, c.Stdin, c.Stderr)
			if err != nil {
				return err
			}
			var keys *keyring.Ring
			if *includeKeys {
				keys = o.Plan.Keys
			}
			return render(o.Envoy, planner, keys, c)
		}
	},
}

func render(options envoy.Options, planner *plan.Planner, keys *keyring.Ring, c cli.Call) error {
	outcomes := planner.OnNode()
	var problems []report.Problem
	for _, o := range outcomes {
		problems = append(problems, report.ProblemsOf(o.Service.String(), o.Problems)...)
	}
	_, _ = io.WriteString(c.Stderr, report.ProblemsText(problems, cli.StyleOf(c.Stderr)))
	config, err := envoy.Static(options, outcomes)
	if err != nil {
		return err
	}
	config.StaticResources.Secrets = sds.Static(outcomes, keys)
	if keys == nil && config.StaticResources.Secrets != nil {
		_, _ = io.WriteString(c.Stderr, "warning: private keys are left out, so the ports that terminate TLS reject every client; -include-keys prints them\n")
	}
	if err := cli.WriteYAML(c, "", config); err != nil {
		return err
	}
	if slices.ContainsFunc(problems, report.Problem.Blocks) {
		return cli.ErrReported
	}
	return nil
}
