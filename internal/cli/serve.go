package cli

import (
	"net/netip"
	"slices"

	"github.com/portico-proxy/portico/internal/app"
)

// DeclareServe adds the flags of serve.
func DeclareServe(f *Flags) *app.ServeOptions {
	o := &app.ServeOptions{}
	Declare(f, &o.Options)
	f.Section("Serving")
	f.StringVar(&o.NodeID, "envoy-node-name", "", "ID: Serve only the Envoys with this node id.")
	f.StringVar(&o.TLS.Cert, "tls-cert", "", "FILE: Serve xDS over TLS with this certificate, which is read again when it changes.")
	f.StringVar(&o.TLS.Key, "tls-key", "", "FILE: The key of -tls-cert.")
	f.StringVar(&o.TLS.ClientCA, "tls-client-ca", "", "FILE: Serve only the Envoys that have a certificate from these CAs.")
	f.StringVar(&o.AdmissionTLS.Cert, "admission-cert", "", "FILE: The certificate of -admission-address, which is read again when it changes.")
	f.StringVar(&o.AdmissionTLS.Key, "admission-key", "", "FILE: The key of -admission-cert.")
	list(f, &o.PublishAddresses, "publish-address", parseHost, "LIST: Publish these addresses or hostnames on Services, instead of those of the nodes or the front Service.")
	Value(f, &o.DrainTimeout, "drain-timeout", "0s", parseDuration,
		"DURATION: When the pod is deleted, drain the Envoy sidecar and wait this long for its connections to end. 0 exits at once, without a drain.")
	Value(f, &o.HandoverSocket, "handover-socket", "", OrNone(parseSocketPath),
		"PATH: On the host network, start beside the pod that this one replaces and take its ports over. The pod's own /healthz and /readyz are served on this Unix socket.")
	DeclareDescriptors(f, &o.Envoy.Descriptors,
		"With -envoy-memory, no single port may use them all. By default this process's hard limit if xDS is on loopback or a Unix socket, and otherwise none.")
	f.Section("Logs")
	f.BoolVar(&o.Logging.Debug, "log-debug", false, "Write debug logs, including those of the Kubernetes libraries, and serve Go's profiles under /debug/pprof/ on the admin address.")
	Value(f, &o.Logging.Format, "log-format", "JSON", OneOf("JSON", "Console"), "FORMAT: JSON or Console, on stderr.")
	return o
}

// CompleteServe is Complete for the flags of serve.
func CompleteServe(o *app.ServeOptions, given []string) error {
	switch {
	case slices.Contains(o.Files, StdinPath):
		return UsageErrorf("-f - is for check, render and explain: serve follows edits, so it needs a file or a folder")
	case (o.TLS.Cert == "") != (o.TLS.Key == ""):
		return UsageErrorf("-tls-cert and -tls-key must be given together")
	case o.TLS.ClientCA != "" && o.TLS.Cert == "":
		return UsageErrorf("-tls-client-ca needs -tls-cert and -tls-key")
	case (o.Admission == app.Socket{}) != (o.AdmissionTLS.Cert == "") || (o.AdmissionTLS.Cert == "") != (o.AdmissionTLS.Key == ""):
		return UsageErrorf("-admission-address, -admission-cert and -admission-key must be given together")
	case len(o.PublishAddresses) > 0 && len(o.Files) > 0:
		return needsCluster("publish-address")
	case o.HandoverSocket != "" && (o.Plan.NodeName == "" || o.Envoy.AdminSocket == "" || o.XDS.Network != "unix" || o.DrainTimeout == 0):
		return UsageErrorf("-handover-socket needs -node-name, -drain-timeout, -envoy-admin-socket and a Unix socket in -listen-address, because two pods share the node")
	case o.HandoverSocket != "" && slices.Contains([]string{o.Envoy.AdminSocket, o.XDS.Address, o.Admin.Address}, o.HandoverSocket):
		return UsageErrorf("-handover-socket and another flag both want %s: change one", o.HandoverSocket)
	}
	// The limit of another host says nothing of Envoy's, and replicas must send the same clusters.
	if !o.XDS.IsLocal() && !slices.Contains(given, "envoy-descriptors") {
		o.Envoy.Descriptors = 0
	}
	o.Envoy.Handover = o.HandoverSocket != ""
	return Complete(&o.Options, given)
}

// DeclareNodePortProxy adds the flags that both of nodeport-proxy's programs have.
func DeclareNodePortProxy(f *Flags) (o *app.ServeOptions, addServeFlags func(names ...string)) {
	all := NewFlags()
	o = DeclareServe(all)
	addServeFlags = func(names ...string) {
		for _, name := range names {
			fl := all.Lookup(name)
			f.Var(fl.Value, name, fl.Usage)
			f.Lookup(name).DefValue = fl.DefValue
		}
	}
	addServeFlags("log-debug", "log-format", "kubeconfig", "expose-annotation-key", "envoy-sni-port", "envoy-tunneling-port")
	f.Lookup("log-debug").Usage = "Write debug logs, including those of the Kubernetes libraries."
	f.SetDefault("expose-annotation-key", "nodeport-proxy.k8s.io/expose")
	f.Lookup("expose-annotation-key").Usage = "KEY: The annotation that exposes a Service."
	// Neither opens a port, or asks for a permission, that the original did not.
	// They run apart, and agree on what is served because they plan alike.
	o.Plan.NodePortProxy, o.Cluster.ReadOnly, o.Admin = true, true, app.Socket{}
	o.Envoy.BindAddresses = []netip.Addr{netip.IPv4Unspecified()}
	return o, addServeFlags
}
