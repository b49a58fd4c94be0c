package plan

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

// Config holds the flags that planning depends on.
type Config struct {
	// Name is the installation's. Empty means "portico".
	Name string
	// ExposeKeys are the expose annotations; the first that a Service has
	// decides. Empty means the default for Name.
	ExposeKeys []string
	// NodePortProxy opens only the ports that nodeport-proxy would: no UDP and
	// no chosen ports.
	NodePortProxy bool

	BackendsFrom Source
	// BackendCIDRs are the only networks that Envoy may be sent to. Empty is any.
	BackendCIDRs []netip.Prefix
	// AllowLoopback is for files, whose writer runs the machine.
	AllowLoopback bool

	BindAddresses []netip.Addr
	AcceptProxy   bool
	ClusterDomain string

	SNIPort, TunnelPort               uint16
	SNIIdleTimeout, TunnelIdleTimeout time.Duration
	// OwnPorts are the other TCP ports of Envoy and Portico.
	OwnPorts []uint16
	// Reserved are not open to chosen and LoadBalancer ports.
	Reserved PortRanges

	Front               model.Name
	LoadBalancerClass   string
	DefaultLoadBalancer bool
	NodeName            string

	// ElectAlone takes each proposed election as recorded. It is for where no
	// Lease is written.
	ElectAlone bool
}

// Source is the kind of object that tells of a Service's pods.
type Source string

// The sources, as -backends-from spells them. Empty means Auto.
const (
	Auto          Source = "auto"
	FromSlices    Source = "endpointslices"
	FromEndpoints Source = "endpoints"
	FromPods      Source = "pods"
)

// Uses reports whether objects of that source may count.
func (c *Config) Uses(source Source) bool {
	return c.BackendsFrom == source || cmp.Or(c.BackendsFrom, Auto) == Auto
}

const defaultName = "portico"

// Installation returns the installation's name.
func (c *Config) Installation() string { return cmp.Or(c.Name, defaultName) }

func (c *Config) exposeKeys() []string {
	switch {
	case len(c.ExposeKeys) > 0:
		return c.ExposeKeys
	case c.Installation() == defaultName:
		return defaultExposeKeys
	}
	return []string{c.Name + "/expose"}
}

var defaultExposeKeys = []string{prefix + "expose", "nodeport-proxy.k8s.io/expose"}

// owns reports whether Envoy or Portico needs the port for itself.
func (c *Config) owns(port model.Port) bool {
	n := port.Number
	return port.Protocol == model.TCP &&
		(n == model.PlaceholderPort || n == c.SNIPort || n == c.TunnelPort || slices.Contains(c.OwnPorts, n))
}
