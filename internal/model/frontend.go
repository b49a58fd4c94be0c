package model

import (
	"net/netip"
	"slices"
	"time"
)

// Mode is the way in which clients reach a Service.
type Mode string

// The modes. The last two share one port among all Services.
const (
	NodePort     Mode = "NodePort"
	ChosenPort   Mode = "ChosenPort"
	AssignedPort Mode = "AssignedPort"
	PodPort      Mode = "PodPort"
	LoadBalancer Mode = "LoadBalancer"
	SNI          Mode = "SNI"
	Tunneling    Mode = "Tunneling"
)

// Shared reports whether all Services of this mode are behind one listener.
func (m Mode) Shared() bool { return m == SNI || m == Tunneling }

// The names of the listeners that belong to no one Service.
const (
	StatsListener       = "service_stats"
	SNIListener         = "sni_listener"
	TunnelingListener   = "tunneling_listener"
	PlaceholderListener = "placeholder_listener"
	HandoverListener    = "handover_listener"
)

// Frontend is a listening port with its routes. In a shared mode it is one
// Service's part of the shared listener, and only Name, Mode, Port and Routes
// are set.
type Frontend struct {
	Name string // of the listener
	Mode Mode
	Port Port
	// Addresses are where the listener binds. "::" takes both families.
	Addresses []netip.Addr
	// Freebind is set for an address that may be on none of the host's
	// interfaces, such as a node's address behind NAT.
	Freebind bool
	// AcceptProxy requires a PROXY protocol header from clients. TCP only.
	AcceptProxy bool
	// Routes has exactly one entry unless the mode is shared.
	Routes []Route
}

// Route leads the clients of a Frontend to a Backend.
type Route struct {
	// Host is a TLS server name in lower case, perhaps "*.example.com", or a
	// CONNECT authority with its port. It is empty unless the mode is shared.
	Host string
	// Backend is the name of one of the same Service's Backends. It is empty
	// for a server name that its Service holds while closed: clients are
	// rejected, and do not fall to somebody else's wildcard.
	Backend string
	// Sources are the only clients let in: masked, sorted and distinct. Nil
	// lets everyone in. It is never empty otherwise.
	Sources []netip.Prefix
	// Denied are the clients kept out even if Sources has them: masked, sorted and distinct.
	Denied []netip.Prefix
	// IdleTimeout ends a connection or UDP session that has been quiet for so
	// long. Zero, which a UDP route never has, is no timeout.
	IdleTimeout time.Duration
	TLS         Termination
}

// Denies reports whether all of a range is inside one of the denied ones.
func (r Route) Denies(source netip.Prefix) bool {
	return slices.ContainsFunc(r.Denied, func(denied netip.Prefix) bool {
		return denied.Bits() <= source.Bits() && denied.Contains(source.Addr())
	})
}

// Admitted returns the Sources that are not denied whole.
func (r Route) Admitted() []netip.Prefix { return slices.DeleteFunc(slices.Clone(r.Sources), r.Denies) }

// Covers reports whether a socket that is bound to one address takes the port on
// another as well. "::" takes both families.
func Covers(bound, other netip.Addr) bool {
	return bound == other || bound == netip.IPv6Unspecified() || bound == netip.IPv4Unspecified() && other.Is4()
}
