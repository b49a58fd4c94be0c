package main

import (
	"context"

	"github.com/portico-proxy/portico/internal/app"
	"github.com/portico-proxy/portico/internal/cli"
)

var serveCommand = cli.Command{
	Name:    "serve",
	Summary: "Run the control plane, on a cluster or on files",
	About: "Watches Services, in a cluster or in files, and serves Envoy the configuration for those that ask to be exposed. " +
		"Start Envoy with the output of 'portico bootstrap'.",
	Examples: []cli.Example{
		{Why: "On the cluster of your kubeconfig", Line: "portico serve"},
		{Why: "On a folder, following edits", Line: "portico serve -f ./services -log-format console"},
		{Why: "Behind a LoadBalancer Service, with a shared TLS port", Line: "portico serve -front-service portico/portico -envoy-sni-port 443 -drain-timeout 5m"},
	},
	Declare: func(f *cli.Flags) cli.Job {
		o := cli.DeclareServe(f)
		o.Writes = app.WritesAll
		return serveJob(f, o)
	},
}

func serveJob(f *cli.Flags, o *app.ServeOptions) cli.Job {
	return func(ctx context.Context, c cli.Call) error {
		if err := cli.CompleteServe(o, f.Given()); err != nil {
			return err
		}
		return o.Run(ctx, buildVersion(), c.Stderr)
	}
}
