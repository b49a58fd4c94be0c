package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/app"
	"github.com/portico-proxy/portico/internal/cli"
	"github.com/portico-proxy/portico/internal/kubectl"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/report"
)

var explainCommand = cli.Command{
	Name:     "explain",
	Argument: "NS/NAME | PORT[/udp] | HOSTNAME",
	Summary:  "Show how one Service is exposed, or why it is not",
	About: "Shows how a Service is exposed, endpoint by endpoint, or why it is not. For a port or a hostname it shows " +
		"the Service that holds it, and the others that asked for it. It asks the Portico at -admin-address. " +
		"With -f or -kubeconfig it computes the answer itself, and takes the flags of serve. " +
		"With -kubeconfig, a flag that you leave out is read from Portico's pods.",
	Examples: []cli.Example{
		{Why: "Ask the Portico in a pod", Line: "kubectl -n portico exec deploy/portico -c portico -- portico explain shop/db"},
		{Why: "Who has this port?", Line: "portico explain 53/udp"},
		{Why: "Before applying anything", Line: "portico explain db.example.com -f ./services -envoy-sni-port 443"},
	},
	Declare: func(f *cli.Flags) cli.Job {
		o := &app.Options{}
		var output cli.Format
		var client netip.Addr
		output.Declare(f)
		cli.Value(f, &client, "client", "", report.ParseClient, "ADDRESS: Show whether a client with this address is allowed, and which range decides that.")
		cli.Declare(f, o)
		f.Lookup("kubeconfig").Usage = "FILE: Compute the answer from this cluster, instead of asking a running Portico."
		f.Lookup("admin-address").Usage = askUsage
		return func(ctx context.Context, c cli.Call) error {
			query, err := report.ParseQuery(c.Arguments[0])
			if err != nil {
				return cli.UsageErrorf("%w", err)
			}
			explanation, err := explain(ctx, o, query, f, c)
			if err != nil {
				return err
			}
			return printExplanation(c, output, explanation, client)
		}
	},
}

// printExplanation fails for a Service that is refused, or for a client that would not get in.
func printExplanation(c cli.Call, output cli.Format, x report.Explanation, client netip.Addr) error {
	if client.IsValid() {
		x.JudgeClient(client)
	}
	if x.NotFound == "" || output.IsData() {
		if err := output.Print(c.Stdout, x); err != nil {
			return err
		}
	}
	if len(x.Services) == 0 {
		return errors.New(model.Text(x.NotFound, 1024))
	}
	// Only the Service that the query leads to counts, not others that asked for it.
	if s := x.Services[0]; s.Refused || s.Client != nil && s.Client.Verdict != report.Admitted {
		return cli.ErrReported
	}
	return nil
}

// givenBesides returns the flags on the command line that say more than what to print, except some.
func givenBesides(f *cli.Flags, except ...string) []string {
	return slices.DeleteFunc(f.Given(), func(name string) bool { return name == "o" || name == "client" || slices.Contains(except, name) })
}

func explain(ctx context.Context, o *app.Options, query report.Query, f *cli.Flags, c cli.Call) (report.Explanation, error) {
	switch others := givenBesides(f, "admin-address"); {
	case len(o.Files) > 0:
		return planAndExplain(ctx, o, query, f, c)
	case slices.Contains(others, "kubeconfig"):
		return explainInCluster(ctx, o, query, f, c)
	case len(others) > 0:
		return report.Explanation{}, cli.UsageErrorf("-%s needs -f or -kubeconfig: a running Portico uses its own flags. For kubectl's cluster, add -kubeconfig=", others[0])
	}
	client, err := clientOf(o.Admin)
	if err != nil {
		return report.Explanation{}, err
	}
	explanation, err := client.Explain(ctx, query)
	return explanation, withAdvice(err, "or use -f or -kubeconfig, which need none")
}

func planAndExplain(ctx context.Context, o *app.Options, query report.Query, f *cli.Flags, c cli.Call) (report.Explanation, error) {
	if err := cli.Complete(o, f.Given()); err != nil {
		return report.Explanation{}, err
	}
	return o.Explain(ctx, query, c.Stdin, c.Stderr)
}

// explainInCluster plans with the flags of Portico's pods. If those cannot be read and the
// user gave none either, what Portico wrote on the Service counts before a plan by default flags.
func explainInCluster(ctx context.Context, o *app.Options, query report.Query, f *cli.Flags, c cli.Call) (report.Explanation, error) {
	cluster, err := kubectl.Connect(o.Kubeconfig, clientcmd.ConfigOverrides{})
	if err != nil {
		return report.Explanation{}, err
	}
	var name string
	if slices.Contains(f.Given(), "name") {
		name = o.Plan.Name
	}
	flagsFrom := "only the flags given here, since no pod of Portico could be read"
	switch installation, err := cluster.FindFor(ctx, query, name); {
	case err == nil:
		if err := adoptFlags(f, installation.Flags()); err != nil {
			return report.Explanation{}, fmt.Errorf("reading the flags of %s: %w", installation, err)
		}
		o.Cluster.Home, flagsFrom = installation.Namespace, "the flags of the installation "+installation.String()+", and any given here"
	case errors.Is(err, kubectl.ErrSeveralInstallations):
		return report.Explanation{}, fmt.Errorf("%w; choose one with -name, or use kubectl portico explain", err)
	case !errors.Is(err, kubectl.ErrNoInstallation):
		return report.Explanation{}, err
	case len(givenBesides(f, "kubeconfig", "namespace", "name")) == 0:
		recorded, err := cluster.ExplainRecorded(ctx, query, o.Cluster.Namespaces, name)
		if err != nil || slices.ContainsFunc(recorded.Services, func(s report.Service) bool { return len(s.Conditions) > 0 }) {
			return recorded, err
		}
	}
	explanation, err := planAndExplain(ctx, o, query, f, c)
	explanation.Notes = append(explanation.Notes, "Planned with "+flagsFrom+".")
	return explanation, err
}

// adoptFlags sets those of a replica's flags that the user has not given, and that
// explain has. A -default of the user's replaces only the one with the same key.
func adoptFlags(f *cli.Flags, flags []string) error {
	// These say where a process runs.
	kept := append(f.Given(), "kubeconfig", "f", "zone")
	serve := cli.NewFlags()
	serveCommand.Declare(serve)
	for _, flag := range flags {
		switch name, value, _ := strings.Cut(flag, "="); {
		case serve.Lookup(name) == nil:
			return fmt.Errorf("this version has no flag -%s; use the version that the cluster runs", model.Text(name, 80))
		case f.Lookup(name) == nil || name != "default" && slices.Contains(kept, name):
		default:
			if err := f.Set(name, value); err != nil && !errors.Is(err, annotation.ErrGivenTwice) {
				return fmt.Errorf("-%s: %w", model.Text(flag, 120), err)
			}
		}
	}
	return nil
}
