package main

import (
	"context"
	"net/netip"

	"github.com/portico-proxy/portico/internal/writeback"
)

// oldPrograms are those of Kubermatic's nodeport-proxy. Under either name the
// binary is serve with fewer flags and other defaults.
var oldPrograms = []command{
	{
		name:     "envoy-manager",
		summary:  "Serve xDS as nodeport-proxy's manager does",
		about:    "Portico under the name of nodeport-proxy's envoy-manager. It serves xDS, and only reads the cluster.",
		examples: []example{{"With both shared ports", "envoy-manager -listen-address=:8001 -envoy-sni-port=6443 -envoy-tunneling-port=8088"}},
		declare:  declareManager,
	},
	{
		name:     "lb-updater",
		summary:  "Keep the front Service's ports as nodeport-proxy's updater does",
		about:    "Portico under the name of nodeport-proxy's lb-updater. It keeps the ports of the Service in front of Envoy in step with the exposed Services.",
		examples: []example{{"For the Services of one namespace", "lb-updater -lb-namespace=tenant -lb-name=front -namespaced=true"}},
		declare:  declareUpdater,
	},
}

func declareManager(f *flags) job {
	o, borrow := declareOld(f)
	borrow("listen-address", "envoy-node-name", "envoy-admin-port", "envoy-stats-port", "namespace",
		"sni-listener-idle-timeout", "tunneling-connection-idle-timeout", "tunneling-stream-idle-timeout",
		"downstream-tcp-keepalive-time", "downstream-tcp-keepalive-interval", "downstream-tcp-keepalive-probes",
		"upstream-tcp-keepalive-time", "upstream-tcp-keepalive-interval", "upstream-tcp-keepalive-probes")
	f.preset("listen-address", ":8001")
	f.preset("envoy-node-name", "kube")
	f.Lookup("envoy-node-name").Usage = "ID: Serve only the Envoys with this node id."
	o.envoy.LegacyStats, o.envoy.SharedAccessLog = true, true
	return func(ctx context.Context, c call) error {
		if err := o.settle(f.given()); err != nil {
			return err
		}
		return o.run(ctx, c)
	}
}

func declareUpdater(f *flags) job {
	o, _ := declareOld(f)
	value(f, &o.plan.Front.Name, "lb-name", "nodeport-lb", parseServiceName, "NAME: The Service in front of Envoy.")
	value(f, &o.plan.Front.Namespace, "lb-namespace", "nodeport-proxy", parseNamespace, "NAMESPACE: The namespace of that Service.")
	namespaced := f.Bool("namespaced", false, "Read only the Services of that namespace.")
	o.cluster.ServicesOnly = true
	return func(ctx context.Context, c call) error {
		if *namespaced {
			o.cluster.Namespaces = []string{o.plan.Front.Namespace}
		}
		// The plan is settled with the manager's default ports as Envoy's own, so
		// that both keep Services off the same ones.
		if err := o.settle(f.given()); err != nil {
			return err
		}
		o.xds = socket{}
		o.writes = o.writersFor(writeback.FixedPort{Name: "healthz", Number: o.envoy.StatsPort})
		o.writes.FrontOnly = true
		return o.run(ctx, c)
	}
}

// declareOld adds the flags that both programs have. borrow adds more of serve's.
func declareOld(f *flags) (o *serveOptions, borrow func(names ...string)) {
	o = &serveOptions{}
	all := newFlags()
	o.declare(all)
	borrow = func(names ...string) {
		for _, name := range names {
			fl := all.Lookup(name)
			f.Var(fl.Value, name, fl.Usage)
			f.Lookup(name).DefValue = fl.DefValue
		}
	}
	borrow("log-debug", "log-format", "kubeconfig", "expose-annotation-key", "envoy-sni-port", "envoy-tunneling-port")
	f.Lookup("log-debug").Usage = "Log details, the Kubernetes libraries' too."
	f.preset("expose-annotation-key", "nodeport-proxy.k8s.io/expose")
	f.Lookup("expose-annotation-key").Usage = "KEY: The annotation that exposes a Service."
	// Neither opens a port, or asks for a permission, that the original did not.
	// They run apart, and agree on what is served because they plan alike.
	o.plan.NodePortProxy, o.cluster.ReadOnly, o.admin = true, true, socket{}
	o.envoy.BindAddresses = []netip.Addr{netip.IPv4Unspecified()}
	return o, borrow
}
