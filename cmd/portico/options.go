package main

import (
	"cmp"
	"io"
	"os"
	"slices"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/reconcile"
)

// The defaults that several commands must agree on.
const (
	defaultXDSAddress   = "127.0.0.1:8001"
	defaultAdminAddress = "127.0.0.1:8003"
)

// options are the flags that serve, render and explain share: whatever goes into
// the plan or into Envoy's resources.
type options struct {
	files      []string
	kubeconfig string
	cluster    reconcile.Cluster
	plan       plan.Config
	envoy      envoy.Options
	// xds and admin are Portico's own sockets.
	xds, admin socket
}

func (o *options) declare(f *flags) {
	o.declareSource(f)
	o.declarePlan(f)
	o.declareEnvoy(f)
	o.declareTimeouts(f)
	f.section("Portico's ports")
	value(f, &o.xds, "listen-address", defaultXDSAddress, parseSocket, "ADDRESS: Where xDS is served, as HOST:PORT or unix:PATH.")
	value(f, &o.admin, "admin-address", defaultAdminAddress, orNone(parseSocket),
		"ADDRESS: Where /healthz, /readyz, /metrics and /status are served, as HOST:PORT or unix:PATH. Empty turns them off.")
}

func (o *options) declareSource(f *flags) {
	f.section("Source")
	f.StringVar(&o.kubeconfig, "kubeconfig", "", "FILE: The cluster. Without it: $KUBECONFIG, ~/.kube/config, then the pod's own account.")
	list(f, &o.cluster.Namespaces, "namespace", parseNamespace, "LIST: The only namespaces to read. Without it, all.")
	f.Func("f", "PATH: A manifest file or folder, in place of a cluster. May repeat. For render and explain, - is stdin.", o.addFile)
	value(f, &o.plan.BackendsFrom, "backends-from", string(plan.Auto), oneOf(plan.Auto, plan.FromSlices, plan.FromEndpoints, plan.FromPods),
		"KIND: endpointslices, endpoints or pods. auto takes the first that it may list or, in files, the first that a Service has.")
	value(f, &o.cluster.RemoteTTL, "remote-ttl", "5m", parsePositiveDuration, "DURATION: How long the endpoints of an unreachable remote cluster are kept.")
}

func (o *options) declarePlan(f *flags) {
	p := &o.plan
	f.section("What is exposed")
	value(f, &p.Name, "name", "portico", parseInstallation,
		"NAME: The prefix of this installation's expose key, conditions and Leases. A second installation needs its own.")
	list(f, &p.ExposeKeys, "expose-annotation-key", parseKey,
		"LIST: The annotations that expose a Service; the first that it has decides. Without it: NAME/expose and, for the name portico, nodeport-proxy.k8s.io/expose.")
	f.Var(&p.Reserved, "reserved-ports",
		"LIST: Ports and ranges that are not open to chosen or LoadBalancer ports. With -node-name the default is "+describePorts(plan.DefaultReserved(true))+".")
	f.Lookup("reserved-ports").DefValue = describePorts(plan.DefaultReserved(false))
	list(f, &p.BackendCIDRs, "backend-cidrs", parseNetwork, "LIST: The only networks that Envoy may be sent to. Without it, any.")
	value(f, &p.ClusterDomain, "cluster-domain", "cluster.local", parseDomain, "DOMAIN: The end of the names that tunnels CONNECT to.")
	value(f, &p.Front, "front-service", "", orNone(parseService), "NS/NAME: The Service in front of Envoy, whose ports Portico keeps in step.")
	value(f, &p.LoadBalancerClass, "load-balancer-class", "", orNone(parseKey), "CLASS: Serve the LoadBalancer Services of this class, such as portico/envoy.")
	f.BoolVar(&p.DefaultLoadBalancer, "default-load-balancer", false, "Serve the LoadBalancer Services that have no class.")
	value(f, &p.NodeName, "node-name", "", orNone(parseDomain), "NODE: The node on whose network Envoy runs.")
}

func (o *options) declareEnvoy(f *flags) {
	e := &o.envoy
	f.section("Envoy's ports")
	list(f, &e.BindAddresses, "bind-address", parseBindAddress,
		"LIST: Where Envoy's listeners bind; :: takes both families. Without it: 0.0.0.0, and :: for a Service with IPv6.")
	declareEnvoyAdmin(f, &e.AdminPort, &e.AdminSocket)
	value(f, &e.StatsPort, "envoy-stats-port", "8002", parsePort, "PORT: Where Envoy serves /healthz, /stats and /stats/prometheus.")
	list(f, &e.StatsAddresses, "envoy-stats-address", parseBindAddress, "LIST: Where the stats port binds. Without it, the bind address.")
	value(f, &e.SNIPort, "envoy-sni-port", "0", parsePortOrOff, "PORT: The port that Services share by TLS server name. 0 is off.")
	value(f, &e.TunnelPort, "envoy-tunneling-port", "0", parsePortOrOff, "PORT: The port that Services share by HTTP CONNECT. 0 is off.")
	f.BoolVar(&e.AcceptProxy, "accept-proxy-protocol", false, "Require a PROXY protocol header on all TCP listeners. On the stats port it is optional.")
	f.BoolVar(&e.AccessLog, "access-log", false, "Have Envoy write a JSON line to its stdout for each connection.")
}

func declareEnvoyAdmin(f *flags, port *uint16, path *string) {
	value(f, port, "envoy-admin-port", "9001", parsePort, "PORT: The port of Envoy's admin interface, on 127.0.0.1.")
	value(f, path, "envoy-admin-socket", "", orNone(parseSocketPath), "PATH: The Unix socket of Envoy's admin interface, in place of the port.")
}

func (o *options) declareTimeouts(f *flags) {
	f.section("Timeouts and keepalive (0 or less is Portico's default)")
	value(f, &o.plan.SNIIdleTimeout, "sni-listener-idle-timeout", "0s", parseDurationOrUnset,
		"DURATION: Close an SNI connection after so much silence, unless its Service sets portico/idle-timeout.")
	value(f, &o.plan.TunnelIdleTimeout, "tunneling-stream-idle-timeout", "0s", parseDurationOrUnset,
		"DURATION: Close a tunnel after so much silence, unless its Service sets portico/idle-timeout.")
	value(f, &o.envoy.TunnelConnectionIdleTimeout, "tunneling-connection-idle-timeout", "0s", parseDurationOrUnset,
		"DURATION: Close a connection to the tunnel port that has had no tunnel for so long.")
	declareKeepalive(f, &o.envoy.Downstream, "downstream", "a client")
	declareKeepalive(f, &o.envoy.Upstream, "upstream", "a pod")
}

func declareKeepalive(f *flags, k *envoy.Keepalive, side, peer string) {
	value(f, &k.Time, side+"-tcp-keepalive-time", "0s", parseDurationOrUnset, "DURATION: The silence after which "+peer+" is probed.")
	value(f, &k.Interval, side+"-tcp-keepalive-interval", "0s", parseDurationOrUnset, "DURATION: The time between probes of "+peer+".")
	value(f, &k.Probes, side+"-tcp-keepalive-probes", "0", parseCountOrUnset, "COUNT: How many unanswered probes close the connection to "+peer+".")
}

func describePorts(ports plan.PortRanges) string { return ports.String() }

// settle checks the flags against each other, and works out what follows from
// them. given are the names of those on the command line.
func (o *options) settle(given []string) error {
	if err := o.check(); err != nil {
		return err
	}
	p, e := &o.plan, &o.envoy
	p.BindAddresses, p.AcceptProxy, p.SNIPort, p.TunnelPort = e.BindAddresses, e.AcceptProxy, e.SNIPort, e.TunnelPort
	p.AllowLoopback, p.ElectAlone = len(o.files) > 0, len(o.files) > 0
	e.ExclusivePorts = p.NodeName != ""
	if !slices.Contains(given, "reserved-ports") {
		p.Reserved = plan.DefaultReserved(p.NodeName != "")
	}
	for _, own := range o.ownPorts() {
		if !own.shared {
			p.OwnPorts = append(p.OwnPorts, own.number)
		}
	}
	return nil
}

// source opens the files or the cluster. Only then is o.cluster complete.
func (o *options) source(stdin io.Reader) (reconcile.Source, error) {
	if len(o.files) > 0 {
		return reconcile.Files(o.files, stdin), nil
	}
	client, err := kube.Connect(o.kubeconfig)
	if err != nil {
		return nil, err
	}
	o.cluster.Client, o.cluster.Home = client, cmp.Or(os.Getenv("POD_NAMESPACE"), client.Namespace)
	return o.cluster, nil
}
