package main

import (
	"context"
	"errors"
	"slices"

	"github.com/portico-proxy/portico/internal/app"
	"github.com/portico-proxy/portico/internal/cli"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/report"
)

var explainCommand = cli.Command{
	Name:     "explain",
	Argument: "NS/NAME | PORT[/udp] | HOSTNAME",
	Summary:  "Show how one Service is exposed, or why it is not",
	About: "Shows how a Service is exposed, endpoint by endpoint, or why it is not. For a port or a hostname it shows " +
		"the Service that has it, and those that asked for it in vain. It asks the process at -admin-address; " +
		"with -f or -kubeconfig it plans by itself, and then takes the flags that serve has.",
	Examples: []cli.Example{
		{Why: "Ask the Portico in a pod", Line: "kubectl -n portico exec deploy/portico -c portico -- portico explain shop/db"},
		{Why: "Who has this port?", Line: "portico explain 53/udp"},
		{Why: "Before applying anything", Line: "portico explain db.example.com -f ./services -envoy-sni-port 443"},
	},
	Declare: func(f *cli.Flags) cli.Job {
		o := &app.Options{}
		var output cli.Format
		output.Declare(f)
		cli.Declare(f, o)
		f.Lookup("kubeconfig").Usage = "FILE: Plan from this cluster, and ask no process."
		f.Lookup("admin-address").Usage = askUsage
		return func(ctx context.Context, c cli.Call) error {
			query, err := report.ParseQuery(c.Argument)
			if err != nil {
				return cli.UsageErrorf("%w", err)
			}
			explanation, err := explain(ctx, o, query, f.Given(), c)
			if err != nil {
				return err
			}
			if explanation.NotFound == "" || output == "json" {
				if err := output.Print(c.Stdout, explanation); err != nil {
					return err
				}
			}
			if len(explanation.Services) == 0 {
				return errors.New(model.Text(explanation.NotFound, 1024))
			}
			// Only the Service that the query leads to counts, not others that asked for it.
			if explanation.Services[0].Refused {
				return cli.ErrReported
			}
			return nil
		}
	},
}

func explain(ctx context.Context, o *app.Options, query report.Query, given []string, c cli.Call) (report.Explanation, error) {
	if len(o.Files) == 0 && !slices.Contains(given, "kubeconfig") {
		if i := slices.IndexFunc(given, func(name string) bool { return name != "o" && name != "admin-address" }); i >= 0 {
			return report.Explanation{}, cli.UsageErrorf("-%s needs -f or -kubeconfig: a running Portico answers by its own flags", given[i])
		}
		client, err := clientOf(o.Admin)
		if err != nil {
			return report.Explanation{}, err
		}
		explanation, err := client.Explain(ctx, query)
		return explanation, withAdvice(err, "or plan without one by -f or -kubeconfig")
	}

	if err := cli.Complete(o, given); err != nil {
		return report.Explanation{}, err
	}
	return o.Explain(ctx, query, c.Stdin, c.Stderr)
}
