package main

import (
	"context"

	"github.com/portico-proxy/portico/internal/cli"
)

var probeCommand = cli.Command{
	Name:     "probe",
	Argument: "/healthz|/readyz",
	Summary:  "Ask a running Portico whether it is alive or ready",
	About: "Exits with 0 if the route answers 200, and otherwise says why not. " +
		"It is for a kubelet's exec probes, which can reach a Unix socket.",
	Examples: []cli.Example{
		{Why: "In a pod that has -handover-socket", Line: "portico probe -admin-address unix:/run/portico/probes.sock /readyz"},
	},
	Declare: func(f *cli.Flags) cli.Job {
		address := declareAdminAddress(f)
		return func(ctx context.Context, c cli.Call) error {
			route := c.Arguments[0]
			if route != "/healthz" && route != "/readyz" {
				return cli.UsageErrorf("%q is not a probe: want /healthz or /readyz", route)
			}
			client, err := clientOf(*address)
			if err != nil {
				return err
			}
			return client.Probe(ctx, route)
		}
	},
}
