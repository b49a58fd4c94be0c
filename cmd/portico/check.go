package main

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
)

// stdinPath stands for stdin where a flag names a file.
const stdinPath = "-"

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

func (o *options) addFile(path string) error {
	if path == "" {
		return errors.New("want a file or a folder")
	}
	if !slices.Contains(o.files, path) {
		o.files = append(o.files, path)
	}
	return nil
}

// check refuses flags that contradict each other.
func (o *options) check() error {
	if len(o.files) > 0 {
		for _, clusterOnly := range []struct {
			flag string
			set  bool
		}{
			{"kubeconfig", o.kubeconfig != ""},
			{"namespace", len(o.cluster.Namespaces) > 0},
			{"front-service", o.plan.Front != model.Name{}},
		} {
			if clusterOnly.set {
				return needsCluster(clusterOnly.flag)
			}
		}
	}
	return cmp.Or(checkPorts(o.ownPorts()), o.checkSockets())
}

func needsCluster(flag string) error {
	return wrongCallf("-%s is for a cluster, and -f reads files in place of one: drop either", flag)
}

// ownPort is a TCP port that Portico or Envoy takes for itself.
type ownPort struct {
	flag      string
	number    uint16
	addresses []netip.Addr
	// shared is set for the two ports that the planner hands out by name.
	shared bool
}

func (o *options) ownPorts() []ownPort {
	e := o.envoy
	bind := e.BindAddresses
	if len(bind) == 0 {
		bind = []netip.Addr{netip.IPv4Unspecified()}
	}
	stats := e.StatsAddresses
	if len(stats) == 0 {
		stats = bind
	}
	ports := []ownPort{
		o.xds.ownPort("listen-address"),
		o.admin.ownPort("admin-address"),
		{flag: "envoy-stats-port", number: e.StatsPort, addresses: stats},
		{flag: "envoy-sni-port", number: e.SNIPort, addresses: bind, shared: true},
		{flag: "envoy-tunneling-port", number: e.TunnelPort, addresses: bind, shared: true},
	}
	if e.AdminSocket == "" {
		ports = append(ports, ownPort{flag: "envoy-admin-port", number: e.AdminPort, addresses: []netip.Addr{loopback}})
	}
	return slices.DeleteFunc(ports, func(p ownPort) bool { return p.number == 0 })
}

// ownPort takes a host name, like an empty host, for any address.
func (s socket) ownPort(flag string) ownPort {
	address, err := netip.ParseAddr(s.host)
	if err != nil {
		address = netip.IPv6Unspecified()
	}
	return ownPort{flag: flag, number: s.port, addresses: []netip.Addr{address}}
}

func checkPorts(ports []ownPort) error {
	for i, p := range ports {
		if p.shared && p.number == model.PlaceholderPort {
			return wrongCallf("-%s cannot be %d, which is the front Service's placeholder", p.flag, p.number)
		}
		for _, earlier := range ports[:i] {
			if p.clashes(earlier) {
				return wrongCallf("-%s and -%s both want port %d: change one", earlier.flag, p.flag, p.number)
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

func (o *options) checkSockets() error {
	envoyAdmin := socket{network: "unix", address: o.envoy.AdminSocket}
	switch {
	case o.xds.network == "unix" && o.xds == o.admin:
		return wrongCallf("-listen-address and -admin-address both want %s: change one", o.xds)
	case o.xds == envoyAdmin:
		return wrongCallf("-listen-address and -envoy-admin-socket both want %s: change one", o.xds)
	case o.admin == envoyAdmin:
		return wrongCallf("-admin-address and -envoy-admin-socket both want %s: change one", o.admin)
	}
	return nil
}
