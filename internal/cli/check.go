package cli

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/portico-proxy/portico/internal/app"
	"github.com/portico-proxy/portico/internal/model"
)

// StdinPath stands for stdin where a flag names a file.
const StdinPath = "-"

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

func addFile(o *app.Options, path string) error {
	if path == "" {
		return errors.New("want a file or a folder")
	}
	if !slices.Contains(o.Files, path) {
		o.Files = append(o.Files, path)
	}
	return nil
}

// check rejects flags that contradict each other.
func check(o *app.Options) error {
	switch files := len(o.Files) > 0; {
	case files && o.Kubeconfig != "":
		return needsCluster("kubeconfig")
	case files && len(o.Cluster.Namespaces) > 0:
		return needsCluster("namespace")
	case files && len(o.Plan.Fronts) > 0:
		return needsCluster("front-service")
	case files && o.Admission != app.Socket{}:
		return needsCluster("admission-address")
	case o.Admission != app.Socket{} && o.Admission.Port == 0:
		return UsageErrorf("-admission-address needs a TCP port, as in :8004, since the API server connects to it")
	case o.Plan.ExternalNames && len(o.Plan.BackendCIDRs) == 0:
		return UsageErrorf("-external-names needs -backend-cidrs: without it, whoever writes a Service could send Envoy to any address")
	}
	return cmp.Or(checkPorts(ownPorts(o)), checkSockets(o))
}

func needsCluster(flag string) error {
	return UsageErrorf("-%s is for a cluster, and -f reads files in place of one: drop either", flag)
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
		ports = append(ports, ownPort{flag: "envoy-admin-port", number: e.AdminPort, addresses: []netip.Addr{loopback}})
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
