package cli

import (
	"errors"
	"math"
	"slices"
	"syscall"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/admin"
	"github.com/portico-proxy/portico/internal/app"
	"github.com/portico-proxy/portico/internal/plan"
)

// DefaultXDSAddress is what serve and bootstrap must agree on.
const DefaultXDSAddress = "127.0.0.1:8001"

// Declare adds the flags that serve, check, render and explain share.
func Declare(f *Flags, o *app.Options) {
	declareSource(f, o)
	declarePlan(f, o)
	declarePolicy(f, &o.Plan)
	declareEnvoy(f, o)
	declareEnvoySize(f, o)
	declareTimeouts(f, o)
	f.Section("Portico's ports")
	Value(f, &o.XDS, "listen-address", DefaultXDSAddress, ParseSocket, "ADDRESS: Where xDS is served, as HOST:PORT or unix:PATH.")
	Value(f, &o.Admin, "admin-address", admin.DefaultAddress, OrNone(ParseSocket),
		"ADDRESS: Where /healthz, /readyz, /metrics and /status are served, as HOST:PORT or unix:PATH. Empty turns them off.")
	Value(f, &o.Admission, "admission-address", "", OrNone(ParseSocket), "ADDRESS: Where the admission webhook is served, as HOST:PORT. Without it, there is none.")
}

func declareSource(f *Flags, o *app.Options) {
	f.Section("Source")
	f.StringVar(&o.Kubeconfig, "kubeconfig", "", "FILE: The kubeconfig to use. By default $KUBECONFIG, then ~/.kube/config, then the pod's service account.")
	list(f, &o.Cluster.Namespaces, "namespace", ParseNamespace, "LIST: Read only these namespaces.")
	f.Func("f", "PATH: Read this manifest file or folder instead of a cluster. May repeat. Except for serve, - is stdin.",
		func(path string) error { return addFile(o, path) })
	Value(f, &o.Plan.BackendsFrom, "backends-from", string(plan.Auto), OneOf(plan.Auto, plan.FromSlices, plan.FromEndpoints, plan.FromPods),
		"KIND: Where to read backends from: endpointslices, endpoints or pods. auto uses the first of these that RBAC allows or, in files, the first that a Service has.")
	Value(f, &o.Cluster.RemoteTTL, "remote-ttl", "5m", parsePositiveDuration, "DURATION: How long the endpoints of an unreachable remote cluster are kept.")
}

func declarePlan(f *Flags, o *app.Options) {
	p := &o.Plan
	f.Section("What is exposed")
	Value(f, &p.Name, "name", "portico", parseInstallation,
		"NAME: The prefix of this installation's expose key, conditions and Leases. A second installation needs its own.")
	list(f, &p.ExposeKeys, "expose-annotation-key", parseKey,
		"LIST: The annotations that expose a Service, in order of precedence. By default NAME/expose, and also nodeport-proxy.k8s.io/expose if -name is portico.")
	f.Var(&p.Reserved, "reserved-ports",
		"LIST: Ports and ranges that Services may not choose or use as LoadBalancer ports. With -node-name the default is "+new(plan.DefaultReserved(true)).String()+".")
	f.Lookup("reserved-ports").DefValue = new(plan.DefaultReserved(false)).String()
	Value(f, &p.AutoPorts, "auto-ports", "", OrNone(parsePortRange), "FIRST-LAST: Turn on portico/expose: auto, which assigns ports from this range.")
	list(f, &p.BackendCIDRs, "backend-cidrs", parseNetwork, "LIST: Let Envoy connect only to endpoints in these networks.")
	f.BoolVar(&p.ExternalNames, "external-names", false, "Serve ExternalName Services, by resolving their names. Needs -backend-cidrs.")
	Value(f, &p.ClusterDomain, "cluster-domain", "cluster.local", parseDomain, "DOMAIN: The cluster's DNS domain. Tunnel names end in it. An ExternalName in this domain is not served.")
	list(f, &p.Fronts, "front-service", parseService,
		"LIST: The Services in front of Envoy, each as NS/NAME. Portico fills them with ports in this order.")
	Value(f, &p.LoadBalancerClass, "load-balancer-class", "", OrNone(parseKey), "CLASS: Serve the LoadBalancer Services of this class, such as portico/envoy.")
	f.BoolVar(&p.DefaultLoadBalancer, "default-load-balancer", false, "Serve the LoadBalancer Services that have no class.")
	Value(f, &p.NodeName, "node-name", "", OrNone(parseDomain), "NODE: The name of this pod's node. Set it only if Envoy runs on the host network.")
	Value(f, &p.Locality.Zone, "zone", "", parseZone,
		"ZONE: Follow topology hints for this zone. auto reads it from the Node in -node-name or $NODE_NAME.")
}

func declarePolicy(f *Flags, p *plan.Config) {
	f.Section("Defaults and limits")
	f.Func("default", "KEY=VALUE: A default for a traffic setting or a namespace limit, such as idle-timeout=1h or max-ports=20. May repeat.", p.Defaults.SetDefault)
	f.BoolVar(&p.NamespacePolicy, "namespace-policy", false, "Read defaults and limits from the annotations of Namespaces. Nothing is served until they can be listed.")
}

func declareEnvoy(f *Flags, o *app.Options) {
	e := &o.Envoy
	f.Section("Envoy's ports")
	list(f, &e.BindAddresses, "bind-address", parseBindAddress,
		"LIST: The addresses that Envoy listens on; :: takes both families. By default 0.0.0.0, or :: for a Service with IPv6.")
	DeclareEnvoyAdmin(f, &e.AdminPort, &e.AdminSocket)
	Value(f, &e.StatsPort, "envoy-stats-port", "8002", parsePort, "PORT: Where Envoy serves /healthz, /stats and /stats/prometheus.")
	list(f, &e.StatsAddresses, "envoy-stats-address", parseBindAddress, "LIST: The addresses of the stats port. By default those of -bind-address.")
	Value(f, &e.SNIPort, "envoy-sni-port", "0", parsePortOrOff, "PORT: The port that Services share by TLS server name. 0 is off.")
	Value(f, &e.TunnelPort, "envoy-tunneling-port", "0", parsePortOrOff, "PORT: The port that Services share by HTTP CONNECT. 0 is off.")
	Value(f, &e.PlaceholderPort, "envoy-placeholder-port", "9", parsePort,
		"PORT: The port behind a front Service's placeholder. Envoy accepts and closes connections there, for load balancers' health checks.")
	f.BoolVar(&e.AcceptProxy, "accept-proxy-protocol", false, "Require a PROXY protocol header on all TCP listeners. On the stats port it is optional.")
	f.BoolVar(&e.AccessLog, "access-log", false, "Have Envoy write a JSON line to its stdout for each connection.")
}

// DeclareEnvoyAdmin adds the flags that say where Envoy's admin interface is.
func DeclareEnvoyAdmin(f *Flags, port *uint16, path *string) {
	Value(f, port, "envoy-admin-port", "9001", parsePort, "PORT: The port of Envoy's admin interface, on 127.0.0.1.")
	Value(f, path, "envoy-admin-socket", "", OrNone(parseSocketPath), "PATH: Use this Unix socket for Envoy's admin interface instead of the port.")
}

func declareTimeouts(f *Flags, o *app.Options) {
	f.Section("Timeouts and keepalive (0 or less is Portico's default)")
	Value(f, &o.Plan.SNIIdleTimeout, "sni-listener-idle-timeout", "0s", parseDurationOrUnset,
		"DURATION: Close an SNI connection that is idle for this long, unless its Service sets portico/idle-timeout.")
	Value(f, &o.Plan.TunnelIdleTimeout, "tunneling-stream-idle-timeout", "0s", parseDurationOrUnset,
		"DURATION: Close a tunnel that is idle for this long, unless its Service sets portico/idle-timeout.")
	Value(f, &o.Envoy.TunnelConnectionIdleTimeout, "tunneling-connection-idle-timeout", "0s", parseDurationOrUnset,
		"DURATION: Close a connection to the tunnel port that has had no tunnel for this long.")
	declareKeepalive(f, &o.Envoy.Downstream, "downstream", "a client")
	declareKeepalive(f, &o.Envoy.Upstream, "upstream", "a pod")
}

func declareKeepalive(f *Flags, k *envoy.Keepalive, side, peer string) {
	Value(f, &k.Time, side+"-tcp-keepalive-time", "0s", parseDurationOrUnset, "DURATION: The idle time before "+peer+" is probed.")
	Value(f, &k.Interval, side+"-tcp-keepalive-interval", "0s", parseDurationOrUnset, "DURATION: The time between probes of "+peer+".")
	Value(f, &k.Probes, side+"-tcp-keepalive-probes", "0", parseCountOrUnset, "COUNT: How many unanswered probes close the connection to "+peer+".")
}

func declareEnvoySize(f *Flags, o *app.Options) {
	f.Section("Envoy's size")
	Value(f, &o.Plan.Envoy.Memory, "envoy-memory", "", OrNone(func(text string) (int64, error) {
		bytes, err := ParseBytes(text)
		return int64(bytes), err
	}), "SIZE: Each Envoy's memory limit, such as 1Gi. It limits each Service's share of that memory, and makes Envoy's buffers smaller. Adding or removing it closes open connections.")
	Value(f, &o.Plan.Envoy.Workers, "envoy-workers", "2", func(text string) (int, error) {
		workers, err := ParseCount(text)
		return int(min(workers, math.MaxUint16)), err
	}, "COUNT: Each Envoy's --concurrency, from which -envoy-memory estimates memory use.")
}

// DeclareDescriptors adds the flag for Envoy's limit on file descriptors. Its default is
// this process's hard limit: containers get theirs from the runtime, and Envoy uses it all.
func DeclareDescriptors(f *Flags, descriptors *uint32, use string) {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		*descriptors = uint32(min(limit.Max, math.MaxUint32))
	}
	Value(f, descriptors, "envoy-descriptors", "", ParseCount, "COUNT: Envoy's limit on open files. "+use)
}

func addFile(o *app.Options, path string) error {
	if path == "" {
		return errors.New("want a file or a folder")
	}
	if !slices.Contains(o.Files, path) {
		o.Files = append(o.Files, path)
	}
	return nil
}
