package cli

import (
	"cmp"
	"net/netip"
	"os"
	"slices"

	"github.com/portico-proxy/portico/internal/app"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// StdinPath stands for stdin where a flag names a file.
const StdinPath = "-"

// Complete checks the flags against each other, and works out what follows from
// them. given are the names of those on the command line.
func Complete(o *app.Options, given []string) error {
	fromFiles := len(o.Files) > 0
	switch {
	case fromFiles && o.Kubeconfig != "":
		return needsCluster("kubeconfig")
	case fromFiles && len(o.Cluster.Namespaces) > 0:
		return needsCluster("namespace")
	case fromFiles && len(o.Plan.Fronts) > 0:
		return needsCluster("front-service")
	case fromFiles && o.Admission != app.Socket{}:
		return needsCluster("admission-address")
	}
	o.Plan.AllowLoopback, o.Plan.ElectAlone, o.Plan.NamespacesOptional = fromFiles, fromFiles, fromFiles
	return complete(o, given, func(ownPort) bool { return true })
}

// CompleteCheck is Complete for check, whose files are meant for a cluster. It reserves
// only those of Envoy's and Portico's own ports whose flags are given.
func CompleteCheck(o *app.Options, given []string) error {
	if len(o.Files) == 0 {
		return UsageErrorf("name the files to check with -f")
	}
	return complete(o, given, func(own ownPort) bool { return slices.Contains(given, own.flag) })
}

func complete(o *app.Options, given []string, isReserved func(ownPort) bool) error {
	p, e := &o.Plan, &o.Envoy
	if len(p.Fronts) == 0 || p.NodePortProxy {
		e.PlaceholderPort = 0
	}
	p.BindAddresses, p.AcceptProxy, p.SNIPort, p.TunnelPort = e.BindAddresses, e.AcceptProxy, e.SNIPort, e.TunnelPort
	p.Locality.Node = cmp.Or(p.NodeName, os.Getenv("NODE_NAME"))
	if e.SmallBuffers = p.Envoy.Memory > 0; !e.SmallBuffers {
		e.Descriptors = 0 // It would change the bytes of clusters.
	}
	e.ExclusivePorts = p.NodeName != ""
	if !slices.Contains(given, "reserved-ports") {
		p.Reserved = plan.DefaultReserved(p.NodeName != "")
	}
	for _, own := range ownPorts(o) {
		if !own.shared && isReserved(own) {
			p.OwnPorts = append(p.OwnPorts, own.number)
		}
	}
	switch {
	case o.Admission != app.Socket{} && o.Admission.Port == 0:
		return UsageErrorf("-admission-address needs a TCP port, as in :8004, since the API server connects to it")
	case p.ExternalNames && len(p.BackendCIDRs) == 0:
		return UsageErrorf("-external-names needs -backend-cidrs: without it, whoever writes a Service could send Envoy to any address")
	case p.Locality.Zone == plan.AutoZone && p.Locality.Node == "":
		return UsageErrorf("-zone=auto needs a node to read the zone from: set NODE_NAME, or name the zone")
	}
	return cmp.Or(checkPorts(ownPorts(o)), checkSockets(o))
}

func needsCluster(flag string) error {
	return UsageErrorf("-%s is for a cluster, and -f reads files instead: remove one of the two", flag)
}

// ownPort is a TCP port that Portico or Envoy takes for itself.
type ownPort struct {
	flag      string
	number    uint16
	addresses []netip.Addr
	// shared is set for the two ports that the planner hands out by name.
	shared bool
}

func ownPorts(o *app.Options) []ownPort {
	e := o.Envoy
	bind := e.BindAddresses
	if len(bind) == 0 {
		bind = []netip.Addr{netip.IPv4Unspecified()}
	}
	stats := e.StatsAddresses
	if len(stats) == 0 {
		stats = bind
	}
	ports := []ownPort{
		socketPort(o.XDS, "listen-address"),
		socketPort(o.Admin, "admin-address"),
		socketPort(o.Admission, "admission-address"),
		{flag: "envoy-stats-port", number: e.StatsPort, addresses: stats},
		{flag: "envoy-placeholder-port", number: e.PlaceholderPort, addresses: bind},
		{flag: "envoy-sni-port", number: e.SNIPort, addresses: bind, shared: true},
		{flag: "envoy-tunneling-port", number: e.TunnelPort, addresses: bind, shared: true},
	}
	if e.AdminSocket == "" {
		ports = append(ports, ownPort{flag: "envoy-admin-port", number: e.AdminPort, addresses: []netip.Addr{netip.MustParseAddr("127.0.0.1")}})
	}
	return slices.DeleteFunc(ports, func(p ownPort) bool { return p.number == 0 })
}

// socketPort takes a host name, like an empty host, for any address.
func socketPort(s app.Socket, flag string) ownPort {
	address, err := netip.ParseAddr(s.Host)
	if err != nil {
		address = netip.IPv6Unspecified()
	}
	return ownPort{flag: flag, number: s.Port, addresses: []netip.Addr{address}}
}

func checkPorts(ports []ownPort) error {
	for i, p := range ports {
		if p.shared && p.number == model.PlaceholderPort {
			return UsageErrorf("-%s cannot be %d, which is the front Service's placeholder", p.flag, p.number)
		}
		for _, earlier := range ports[:i] {
			if p.clashes(earlier) {
				return UsageErrorf("-%s and -%s both want port %d: change one", earlier.flag, p.flag, p.number)
			}
		}
	}
	return nil
}

func (p ownPort) clashes(other ownPort) bool {
	return p.number == other.number && slices.ContainsFunc(p.addresses, func(a netip.Addr) bool {
		return slices.ContainsFunc(other.addresses, func(b netip.Addr) bool { return model.Covers(a, b) || model.Covers(b, a) })
	})
}

func checkSockets(o *app.Options) error {
	envoyAdmin := app.Socket{Network: "unix", Address: o.Envoy.AdminSocket}
	switch {
	case o.XDS.Network == "unix" && o.XDS == o.Admin:
		return UsageErrorf("-listen-address and -admin-address both want %s: change one", o.XDS)
	case o.XDS == envoyAdmin:
		return UsageErrorf("-listen-address and -envoy-admin-socket both want %s: change one", o.XDS)
	case o.Admin == envoyAdmin:
		return UsageErrorf("-admin-address and -envoy-admin-socket both want %s: change one", o.Admin)
	}
	return nil
}
