package plan

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/cost"
	"github.com/portico-proxy/portico/internal/keyring"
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
	// BackendCIDRs are the only networks that Envoy may connect to. Empty allows all.
	BackendCIDRs []netip.Prefix
	// AllowLoopback allows loopback endpoints. It is for files, whose author is trusted.
	AllowLoopback bool
	// ExternalNames serves ExternalName Services from their Answers.
	ExternalNames bool

	BindAddresses []netip.Addr
	AcceptProxy   bool
	ClusterDomain string

	SNIPort, TunnelPort               uint16
	SNIIdleTimeout, TunnelIdleTimeout time.Duration
	// OwnPorts are the other TCP ports of Envoy and Portico.
	OwnPorts []uint16
	// Reserved cannot be used as chosen or LoadBalancer ports.
	Reserved PortRanges
	// AutoPorts are the numbers to assign. Zero turns assigned ports off.
	AutoPorts annotation.PortRange

	// Defaults are the traffic settings and limits of -default.
	Defaults annotation.Policy
	// NamespacePolicy reads defaults and limits from Namespaces. A Service then waits for
	// its Namespace, unless NamespacesOptional is set, as it is for files.
	NamespacePolicy, NamespacesOptional bool

	// Fronts are the Services in front of Envoy, in the order in which they are filled.
	Fronts []model.Name

	LoadBalancerClass   string
	DefaultLoadBalancer bool
	NodeName            string

	// Envoy turns on the budgets, if it has a size.
	Envoy cost.Envoy

	// Keys is where the caller keeps the Secrets that it reads; the planner never looks
	// inside. Nil says that keys cannot reach Envoy safely, which closes the TLS ports.
	Keys *keyring.Ring

	Locality Locality

	// ElectAlone applies each proposed election and assigned port at once, without waiting
	// for its Lease. It is for a process that writes no Leases.
	ElectAlone bool
	// RecordedPortsOnly leaves assigned ports out of ElectAlone. It is for a process that
	// reads a cluster in which another one assigns them, and may give other numbers.
	RecordedPortsOnly bool
}

// Source is the kind of object that a Service's endpoints are read from.
type Source string

// The sources, as -backends-from spells them. Empty means Auto.
const (
	Auto          Source = "auto"
	FromSlices    Source = "endpointslices"
	FromEndpoints Source = "endpoints"
	FromPods      Source = "pods"
)

// Uses reports whether objects of that source are read.
func (c *Config) Uses(source Source) bool {
	return c.BackendsFrom == source || cmp.Or(c.BackendsFrom, Auto) == Auto
}

const defaultName = annotation.DefaultInstallation

// Installation returns the installation's name.
func (c *Config) Installation() string { return cmp.Or(c.Name, defaultName) }

func (c *Config) exposeKeys() []string {
	if len(c.ExposeKeys) > 0 {
		return c.ExposeKeys
	}
	return annotation.ExposeKeysOf(c.Installation())
}

// AssignsPorts reports whether portico/expose: auto is on.
func (c *Config) AssignsPorts() bool { return c.AutoPorts != annotation.PortRange{} }

// isOwnPort reports whether Envoy or Portico needs the port for itself.
func (c *Config) isOwnPort(port model.Port) bool {
	n := port.Number
	return port.Protocol == model.TCP &&
		(n == model.PlaceholderPort || n == c.SNIPort || n == c.TunnelPort || slices.Contains(c.OwnPorts, n))
}

// PortRanges is a set of port numbers, and a flag.Value.
type PortRanges []annotation.PortRange

// DefaultReserved returns the nodePort range and, on a node, the ports of sshd
// and of Kubernetes itself.
func DefaultReserved(onNode bool) PortRanges {
	nodePorts := annotation.PortRange{First: 30000, Last: 32767}
	if onNode {
		return PortRanges{{First: 22, Last: 22}, {First: 2379, Last: 2380}, {First: 6443, Last: 6443}, {First: 10249, Last: 10259}, nodePorts}
	}
	return PortRanges{nodePorts}
}

// Set replaces the ranges by a list such as "22,30000-32767", which may be empty.
func (r *PortRanges) Set(list string) error {
	ranges := PortRanges{}
	for _, item := range annotation.SplitList(list) {
		parsed, err := annotation.ParsePortRange(item)
		if err != nil {
			return err
		}
		ranges = append(ranges, parsed)
	}
	*r = ranges
	return nil
}

func (r *PortRanges) String() string {
	items := make([]string, len(*r))
	for i, each := range *r {
		items[i] = each.String()
	}
	return strings.Join(items, ",")
}

func (r *PortRanges) contains(n uint16) bool {
	return annotation.AllowedPorts(*r).Has(n)
}
