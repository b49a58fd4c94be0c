package main

import (
	"cmp"
	"context"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/cli"
)

var bootstrapCommand = cli.Command{
	Name:    "bootstrap",
	Summary: "Print the bootstrap that connects Envoy to Portico",
	About: "Prints Envoy's bootstrap configuration. The defaults are for an Envoy in the same pod, and match those of 'portico serve'. " +
		"Paths are as Envoy will see them.",
	Examples: []cli.Example{
		{Why: "For a sidecar", Line: "portico bootstrap -o envoy.yaml && envoy -c envoy.yaml"},
		{Why: "On the host network", Line: "portico bootstrap -xds-address unix:/run/portico/xds -envoy-admin-socket /run/portico/admin"},
		{Why: "For an Envoy in another pod", Line: "portico bootstrap -xds-address portico.portico.svc:8001 -tls-ca /tls/ca.crt -tls-cert /tls/tls.crt -tls-key /tls/tls.key -o /config/envoy.yaml"},
	},
	Declare: declareBootstrap,
}

type bootstrapOptions struct {
	envoy       envoy.BootstrapOptions
	tls         envoy.ClientTLS
	ads, stats  string
	output      string
	descriptors uint32
}

func declareBootstrap(f *cli.Flags) cli.Job {
	o := &bootstrapOptions{}
	e := &o.envoy
	f.StringVar(&o.output, "o", "", "FILE: Write to this file, atomically, instead of stdout.")
	f.StringVar(&e.XDSAddress, "xds-address", cli.DefaultXDSAddress, "ADDRESS: Where Portico serves xDS, as HOST:PORT or unix:PATH.")
	f.StringVar(&e.NodeID, "envoy-node-name", "portico", "ID: Envoy's node id. Envoy's own --service-node overrides it.")
	cli.DeclareEnvoyAdmin(f, &e.AdminPort, &e.AdminSocket)
	cli.Value(f, &o.ads, "ads", "delta", cli.OneOf("delta", "sotw"), "KIND: delta sends Envoy only what changed; sotw sends the state of the world.")
	cli.Value(f, &o.stats, "stats", "lean", cli.OneOf("lean", "full", "nodeport-proxy"),
		"SET: Which stats Envoy keeps: lean for a few per port, full for all, or nodeport-proxy for lean plus what its dashboards read.")
	cli.Value(f, &e.MaxHeap, "max-heap", "", cli.OrNone(cli.ParseBytes), "SIZE: Envoy's heap limit, such as 512Mi. Near it, Envoy rejects new connections.")
	cli.Value(f, &e.MaxConnections, "max-connections", "100000", cli.ParseCount, "COUNT: The most TCP clients of all ports together.")
	cli.DeclareDescriptors(f, &o.descriptors, "It lowers -max-connections to fit. By default this process's hard limit.")
	f.Section("TLS to Portico")
	f.StringVar(&o.tls.CA, "tls-ca", "", "FILE: Turn on TLS, and trust these CAs for Portico's certificate.")
	f.StringVar(&o.tls.Cert, "tls-cert", "", "FILE: Envoy's own certificate.")
	f.StringVar(&o.tls.Key, "tls-key", "", "FILE: The key of -tls-cert.")
	f.StringVar(&o.tls.ServerName, "tls-server-name", "", "NAME: The name or address that Portico's certificate must have. By default the host of -xds-address.")
	f.StringVar(&o.tls.SecretsDir, "tls-sds-dir", "", "FOLDER: Where to write the SDS files that let Envoy reload its certificates. By default the folder of -o.")
	return o.run
}

func (o *bootstrapOptions) run(_ context.Context, c cli.Call) error {
	if o.output == "-" {
		o.output = ""
	}
	o.envoy.StateOfTheWorld = o.ads == "sotw"
	o.envoy.FullStats, o.envoy.LegacyStats = o.stats == "full", o.stats == "nodeport-proxy"
	if o.descriptors > 0 {
		o.envoy.MaxConnections = min(o.envoy.MaxConnections, envoy.ConnectionsWithin(o.descriptors))
	}
	secrets, err := o.completeTLS()
	if err != nil {
		return err
	}
	config, err := envoy.Bootstrap(o.envoy)
	if err != nil {
		return cli.UsageErrorf("%w", err) // It has no input but the flags.
	}
	// The bootstrap comes last, so that whoever waits for it finds the rest.
	for path, secret := range secrets {
		if err := cli.WriteYAML(c, path, secret); err != nil {
			return err
		}
	}
	return cli.WriteYAML(c, o.output, config)
}

// completeTLS returns the SDS files that must be written, by path.
func (o *bootstrapOptions) completeTLS() (map[string]proto.Message, error) {
	switch {
	case o.tls == envoy.ClientTLS{}:
		return nil, nil
	case o.tls.CA == "":
		return nil, cli.UsageErrorf("TLS needs -tls-ca, to verify Portico's certificate")
	case (o.tls.Cert == "") != (o.tls.Key == ""):
		return nil, cli.UsageErrorf("-tls-cert and -tls-key must be given together")
	case o.tls.SecretsDir == "" && o.output == "":
		return nil, cli.UsageErrorf("TLS needs -o FILE or -tls-sds-dir FOLDER: Envoy needs SDS files there to reload its certificates")
	}
	dir, err := filepath.Abs(cmp.Or(o.tls.SecretsDir, filepath.Dir(o.output)))
	if err != nil {
		return nil, err
	}
	o.tls.SecretsDir, o.envoy.TLS = dir, &o.tls
	return o.tls.Secrets()
}
