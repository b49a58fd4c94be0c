package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/portico-proxy/portico/internal/cli"
	"github.com/portico-proxy/portico/internal/kubectl"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/report"
)

// kubectlPlugin is the binary under the name kubectl-portico.
var kubectlPlugin = cli.Program{
	Name:     "kubectl portico",
	About:    "Shows the Services that Portico exposes, why one is not served, and the state of Portico's replicas.",
	Commands: []cli.Command{kubectlGet, kubectlExplain, kubectlStatus, versionCommand}, KubectlStyle: true,
}

var kubectlGet = cli.Command{
	Name: "get", Argument: "[NAME...]", Variadic: true,
	Summary: "List exposed Services, with their addresses and state",
	About:   "Lists the Services that ask to be exposed, with the status that Portico has written. It needs only permission to list Services.",
	Examples: []cli.Example{
		{Why: "In the current namespace", Line: "kubectl portico get"},
		{Why: "Everywhere, with the reasons", Line: "kubectl portico get -A -o wide"},
		{Why: "One address, for a script", Line: "kubectl portico get db -o json | jq -r '.items[0].addresses[0]'"},
	},
	Declare: func(f *cli.Flags) cli.Job {
		k := cli.DeclareKubectl(f)
		var list report.List
		var output cli.Format
		k.Output(&output, "wide", "json", "yaml", "name")
		k.BoolVarP(&list.AllNamespaces, "all-namespaces", "A", false, "List the Services of all namespaces.")
		k.BoolVar(&list.NoHeaders, "no-headers", false, "Do not print the column headers.")
		selector := k.StringP("selector", "l", "", "List only the Services with these `labels`.")
		return func(ctx context.Context, c cli.Call) error {
			if len(c.Arguments) > 0 && (list.AllNamespaces || *selector != "") {
				return cli.UsageErrorf("a name cannot be used with --all-namespaces or --selector")
			}
			cluster, err := kubectl.Connect(*k.Kubeconfig, *k.Overrides)
			if err != nil {
				return err
			}
			if list.AllNamespaces {
				cluster.Namespace = ""
			}
			if len(c.Arguments) > 0 {
				list.Items, err = getNamed(ctx, cluster, c.Arguments)
			} else if list.Items, err = cluster.List(ctx, cluster.Namespace, *selector); err == nil && len(list.Items) == 0 && !output.IsData() {
				_, _ = fmt.Fprintf(c.Stderr, "No exposed Services found in %s.\n", kubectl.DescribeNamespace(cluster.Namespace))
			}
			if len(list.Items) == 0 && (err != nil || !output.IsData()) {
				return err
			}
			return errors.Join(printList(c, output, list), err)
		}
	},
}

// getNamed returns what it finds, beside an error for each name that it does not.
func getNamed(ctx context.Context, cluster *kubectl.Cluster, names []string) (all []report.Item, err error) {
	var errs []error
	for _, name := range names {
		name = withoutKind(name)
		items, err := cluster.Get(ctx, model.Name{Namespace: cluster.Namespace, Name: name})
		if err == nil && len(items) == 0 {
			err = fmt.Errorf("the Service %s is not exposed", model.Quote(name))
		}
		all, errs = append(all, items...), append(errs, err)
	}
	return all, errors.Join(errs...)
}

func printList(c cli.Call, output cli.Format, list report.List) error {
	if output != "name" {
		list.Wide, list.Now = output == "wide", time.Now()
		return output.Print(c.Stdout, list)
	}
	for _, item := range slices.CompactFunc(list.Items, func(a, b report.Item) bool { return a.Namespace == b.Namespace && a.Name == b.Name }) {
		if _, err := fmt.Fprintln(c.Stdout, "service/"+item.Name); err != nil {
			return err
		}
	}
	return nil
}

// withoutKind takes a name as kubectl prints it.
func withoutKind(name string) string {
	if kind, rest, ok := strings.Cut(name, "/"); ok && slices.Contains([]string{"svc", "service", "services"}, kind) {
		return rest
	}
	return name
}

var kubectlExplain = cli.Command{
	Name: "explain", Argument: "NAME | PORT[/udp] | HOSTNAME",
	Summary: "Show how one Service is exposed, or why it is not",
	About: "Shows a Service's conditions, settings, endpoints and Events, and needs no permission outside its namespace. " +
		"If you may port-forward or proxy to Portico's pods, it asks a replica, which adds the defaults and Envoy's view of each endpoint.",
	Examples: []cli.Example{
		{Why: "Why is it not served?", Line: "kubectl portico explain db -n shop"},
		{Why: "Is this client allowed?", Line: "kubectl portico explain db --client 203.0.113.7"},
	},
	Declare: func(f *cli.Flags) cli.Job {
		k := cli.DeclareKubectl(f)
		var output cli.Format
		var client netip.Addr
		k.Output(&output, "wide", "json", "yaml")
		k.Func("client", "Show whether a client with this `address` is allowed, and which range decides that.", func(text string) (err error) {
			client, err = report.ParseClient(text)
			return err
		})
		installation := k.String("installation", "", installationUsage)
		return func(ctx context.Context, c cli.Call) error {
			cluster, err := kubectl.Connect(*k.Kubeconfig, *k.Overrides)
			if err != nil {
				return err
			}
			query, err := report.ParseQueryIn(cluster.Namespace, withoutKind(c.Arguments[0]))
			if err != nil {
				return cli.UsageErrorf("%w", err)
			}
			explanation, err := cluster.Explain(ctx, query, *installation)
			if err != nil {
				return err
			}
			return printExplanation(c, output, explanation, client)
		}
	},
}

const installationUsage = "The installation to use, if there are several: its `name`, or NAMESPACE/NAME."

var kubectlStatus = cli.Command{
	Name:    "status",
	Summary: "Ask every replica, add up the counts, and show where they disagree",
	About: "Finds Portico's pods, in all namespaces unless -n names one, and asks each through the API server. " +
		"It needs permission to list those pods and to port-forward or proxy to them. The exit code is 1 if one did not answer.",
	Examples: []cli.Example{
		{Why: "The whole installation", Line: "kubectl portico status"},
		{Why: "With each replica's own counts", Line: "kubectl portico status -n portico -o wide"},
	},
	Declare: func(f *cli.Flags) cli.Job {
		k := cli.DeclareKubectl(f)
		var output cli.Format
		var search kubectl.Search
		k.Output(&output, "wide", "json", "yaml")
		k.StringVar(&search.Installation, "installation", "", installationUsage)
		k.StringVarP(&search.Selector, "selector", "l", kubectl.PodSelector, "The `labels` of Portico's pods.")
		k.Lookup("namespace").Usage = "The namespace of Portico's pods."
		everywhere := k.BoolP("all-namespaces", "A", false, "Look in all namespaces, as without -n.")
		return func(ctx context.Context, c cli.Call) error {
			cluster, err := kubectl.Connect(*k.Kubeconfig, *k.Overrides)
			if err != nil {
				return err
			}
			if !*everywhere {
				search.Namespace = k.Overrides.Context.Namespace
			}
			installation, err := cluster.Find(ctx, search)
			if errors.Is(err, kubectl.ErrNoInstallation) || errors.Is(err, kubectl.ErrSeveralInstallations) {
				return fmt.Errorf("%w\nGive Portico's namespace with -n, or the installation with --installation. "+
					"For your own Services, use 'kubectl portico get'", err)
			}
			if err != nil {
				return err
			}
			fleet := cluster.Status(ctx, installation)
			fleet.Wide = output == "wide"
			if err := output.Print(c.Stdout, fleet); err != nil {
				return err
			}
			if slices.ContainsFunc(fleet.Replicas, func(r report.Replica) bool { return r.Status == nil }) {
				return cli.ErrReported
			}
			return nil
		}
	},
}
