package main

import (
	"context"
	"slices"
	"time"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/writeback"
)

var serveCommand = command{
	name:    "serve",
	summary: "Run the control plane, on a cluster or on files",
	about: "Watches Services, in a cluster or in files, and serves Envoy the configuration for those that ask to be exposed. " +
		"Start Envoy with the output of 'portico bootstrap'.",
	examples: []example{
		{"On the cluster of your kubeconfig", "portico serve"},
		{"On a folder, following edits", "portico serve -f ./services -log-format console"},
		{"Behind a LoadBalancer Service, with a shared TLS port", "portico serve -front-service portico/portico -envoy-sni-port 443 -drain-timeout 5m"},
	},
	declare: func(f *flags) job {
		o := &serveOptions{}
		o.declare(f)
		return func(ctx context.Context, c call) error {
			if err := o.settle(f.given()); err != nil {
				return err
			}
			o.writes = o.writersFor(writeback.FixedPort{Name: "placeholder", Number: model.PlaceholderPort})
			return o.run(ctx, c)
		}
	},
}

// serveOptions describe a long-running process.
type serveOptions struct {
	options
	logging          logOptions
	nodeID           string
	tls              struct{ cert, key, clientCA string }
	publishAddresses []string
	drainTimeout     time.Duration
	// writes is nil for a process that writes nothing, whatever it may.
	writes *writeback.Config
}

func (o *serveOptions) declare(f *flags) {
	o.options.declare(f)
	f.section("Serving")
	f.StringVar(&o.nodeID, "envoy-node-name", "", "ID: Serve only the Envoys with this node id. Without it, any.")
	f.StringVar(&o.tls.cert, "tls-cert", "", "FILE: Serve xDS over TLS with this certificate, which is read again when it changes.")
	f.StringVar(&o.tls.key, "tls-key", "", "FILE: The key of -tls-cert.")
	f.StringVar(&o.tls.clientCA, "tls-client-ca", "", "FILE: Serve only the Envoys that have a certificate from these authorities.")
	list(f, &o.publishAddresses, "publish-address", parseHost, "LIST: The addresses or host names to publish for LoadBalancer Services, in place of the nodes'.")
	value(f, &o.drainTimeout, "drain-timeout", "0s", parseDuration,
		"DURATION: On SIGTERM, fail the sidecar's /healthz and wait up to so long for its connections. 0 stops at once and leaves Envoy alone.")
	o.logging.declare(f)
}

func (o *serveOptions) settle(given []string) error {
	switch {
	case slices.Contains(o.files, stdinPath):
		return wrongCallf("-f - is for render and explain: serve follows edits, so it needs a file or a folder")
	case (o.tls.cert == "") != (o.tls.key == ""):
		return wrongCallf("-tls-cert and -tls-key go together")
	case o.tls.clientCA != "" && o.tls.cert == "":
		return wrongCallf("-tls-client-ca needs -tls-cert and -tls-key")
	case len(o.publishAddresses) > 0 && len(o.files) > 0:
		return needsCluster("publish-address")
	case len(o.publishAddresses) > 0 && !o.loadBalancers():
		return wrongCallf("-publish-address is for LoadBalancer Services: add -load-balancer-class or -default-load-balancer")
	}
	return o.options.settle(given)
}

func (o *serveOptions) loadBalancers() bool {
	return o.plan.LoadBalancerClass != "" || o.plan.DefaultLoadBalancer
}

// writersFor gives the writers what the flags say. The front Service always has
// the port first, since the API refuses a Service without any.
func (o *serveOptions) writersFor(first writeback.FixedPort) *writeback.Config {
	fixed := []writeback.FixedPort{first, {Name: "sni-listener", Number: o.plan.SNIPort}, {Name: "tunneling-listener", Number: o.plan.TunnelPort}}
	return &writeback.Config{
		Name:             o.plan.Name,
		Namespaces:       o.cluster.Namespaces,
		Front:            o.plan.Front,
		FixedPorts:       slices.DeleteFunc(fixed, func(p writeback.FixedPort) bool { return p.Number == 0 }),
		NodeName:         o.plan.NodeName,
		LoadBalancers:    o.loadBalancers(),
		PublishAddresses: o.publishAddresses,
	}
}
