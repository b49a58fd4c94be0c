package main

import (
	"context"

	"github.com/portico-proxy/portico/internal/cli"
)

var managerProgram = cli.Command{
	Name:     "envoy-manager",
	Summary:  "Serve xDS as nodeport-proxy's manager does",
	About:    "Portico under the name of nodeport-proxy's envoy-manager. It serves xDS, and only reads the cluster.",
	Examples: []cli.Example{{Why: "With both shared ports", Line: "envoy-manager -listen-address=:8001 -envoy-sni-port=6443 -envoy-tunneling-port=8088"}},
	Declare:  declareManager,
}

func declareManager(f *cli.Flags) cli.Job {
	o, addServeFlags := cli.DeclareNodePortProxy(f)
	addServeFlags("listen-address", "envoy-node-name", "envoy-admin-port", "envoy-stats-port", "namespace",
		"sni-listener-idle-timeout", "tunneling-connection-idle-timeout", "tunneling-stream-idle-timeout",
		"downstream-tcp-keepalive-time", "downstream-tcp-keepalive-interval", "downstream-tcp-keepalive-probes",
		"upstream-tcp-keepalive-time", "upstream-tcp-keepalive-interval", "upstream-tcp-keepalive-probes")
	f.SetDefault("listen-address", ":8001")
	f.SetDefault("envoy-node-name", "kube")
	f.Lookup("envoy-node-name").Usage = "ID: Serve only the Envoys with this node id."
	o.Envoy.LegacyStats, o.Envoy.SharedAccessLog = true, true
	return func(ctx context.Context, c cli.Call) error {
		if err := cli.CompleteServe(o, f.Given()); err != nil {
			return err
		}
		return o.Run(ctx, buildVersion(), c.Stderr)
	}
}
