package main

import (
	"context"
	"io"
	"slices"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/internal/report"
	"github.com/portico-proxy/portico/reconcile"
)

var renderCommand = command{
	name:    "render",
	summary: "Print one complete static Envoy configuration",
	about: "Plans once, as serve would with the same flags, and prints a configuration that 'envoy -c' runs. " +
		"Problems go to stderr. If a Service was refused, the rest is still printed and the exit code is 1.",
	examples: []example{
		{"Run Envoy with no control plane", "portico render -f ./services > envoy.yaml"},
		{"Check a chart's annotations in CI", "helm template ./chart | portico render -f - > /dev/null"},
	},
	declare: func(f *flags) job {
		o := &options{}
		o.declare(f)
		return func(ctx context.Context, c call) error {
			planner, err := o.planOnce(ctx, f.given(), c)
			if err != nil {
				return err
			}
			return render(o.envoy, planner, c)
		}
	},
}

func render(options envoy.Options, planner *plan.Planner, c call) error {
	outcomes := planner.Outcomes()
	_, _ = io.WriteString(c.stderr, report.ProblemsText(report.Problems(outcomes...), styleOf(c.stderr)))
	config, err := envoy.Static(options, planner.OnNode())
	if err != nil {
		return err
	}
	if err := writeYAML(c, "", config); err != nil {
		return err
	}
	for _, o := range outcomes {
		if slices.ContainsFunc(o.Problems, model.Problem.Refuses) {
			return errReported
		}
	}
	return nil
}

// planOnce reads the source and plans it.
func (o *options) planOnce(ctx context.Context, given []string, c call) (*plan.Planner, error) {
	if err := o.settle(given); err != nil {
		return nil, err
	}
	source, err := o.source(c.stdin)
	if err != nil {
		return nil, err
	}
	return reconcile.Once(ctx, o.plan, source, warningLogger(c.stderr))
}
