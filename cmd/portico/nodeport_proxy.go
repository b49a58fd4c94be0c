package main

import (
	"context"

	"github.com/portico-proxy/portico/internal/app"
	"github.com/portico-proxy/portico/internal/cli"
	"github.com/portico-proxy/portico/internal/model"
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
	return serveJob(f, o)
}

var updaterProgram = cli.Command{
	Name:     "lb-updater",
	Summary:  "Update the front Service's ports as nodeport-proxy's updater does",
	About:    "Portico under the name of nodeport-proxy's lb-updater. It gives the Service in front of Envoy a port for each exposed one.",
	Examples: []cli.Example{{Why: "For the Services of one namespace", Line: "lb-updater -lb-namespace=tenant -lb-name=front -namespaced=true"}},
	Declare:  declareUpdater,
}

func declareUpdater(f *cli.Flags) cli.Job {
	o, _ := cli.DeclareNodePortProxy(f)
	var front model.Name
	cli.Value(f, &front.Name, "lb-name", "nodeport-lb", cli.ParseServiceName, "NAME: The Service in front of Envoy.")
	cli.Value(f, &front.Namespace, "lb-namespace", "nodeport-proxy", cli.ParseNamespace, "NAMESPACE: The namespace of that Service.")
	namespaced := f.Bool("namespaced", false, "Read only the Services of that namespace.")
	o.Cluster.ServicesOnly = true
	return func(ctx context.Context, c cli.Call) error {
		o.Plan.Fronts = []model.Name{front}
		if *namespaced {
			o.Cluster.Namespaces = []string{front.Namespace}
		}
		// The plan is completed with the manager's default ports as Envoy's own, so
		// that both keep Services off the same ones.
		if err := cli.CompleteServe(o, f.Given()); err != nil {
			return err
		}
		o.XDS = app.Socket{}
		o.Writes = app.WritesFront
		return o.Run(ctx, buildVersion(), c.Stderr)
	}
}
