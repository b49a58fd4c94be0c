// Package envoy turns the planner's values into Envoy's configuration: xDS
// resources that follow each change, the bootstrap that asks for them, or one
// static configuration.
//
// It does no I/O, reads no clock, and knows neither Kubernetes nor how resources
// reach an Envoy. The same values always give the same bytes, and those bytes
// matter: Envoy closes the connections of a listener or filter chain that
// differs from the one that it has. So whatever a user may edit is kept in the
// cluster, wherever Envoy lets it be there.
//
// The output is for Envoy 1.36 and later, on Linux.
package envoy

import (
	"cmp"
	"net/netip"
	"time"
)

// Options are the settings that hold for every Service. A zero duration, count,
// StatsPort or AdminPort means Portico's default.
type Options struct {
	// BindAddresses are those of the shared listeners. Empty means 0.0.0.0.
	BindAddresses []netip.Addr
	// StatsAddresses are those of the stats listener. Empty means BindAddresses.
	StatsAddresses []netip.Addr
	StatsPort      uint16
	// Envoy's admin interface is on AdminSocket if that is set, and otherwise on
	// AdminPort of 127.0.0.1.
	AdminPort   uint16
	AdminSocket string
	// SNIPort and TunnelPort are the shared ports. Zero is off.
	SNIPort, TunnelPort uint16
	// PlaceholderPort accepts connections and closes them, for a load balancer's health
	// check. Zero is off.
	PlaceholderPort uint16
	// AcceptProxy makes the shared listeners require a PROXY protocol header,
	// and the stats listener allow one. Other listeners follow their Frontend.
	AcceptProxy bool
	// AccessLog logs every Service's connections to Envoy's stdout, and
	// SharedAccessLog only those on the two shared listeners.
	AccessLog, SharedAccessLog bool
	// LegacyStats names a cluster's stats as nodeport-proxy does: after the
	// port's name, not its number.
	LegacyStats bool
	// ExclusivePorts makes Envoy fail to bind a port that another process holds, even
	// one that is willing to share. Envoy then rejects every UDP listener unless
	// it runs with one worker.
	ExclusivePorts bool
	// SmallBuffers makes connections hold less memory, and closes those whose reader
	// has stalled for minutes. It changes every TCP listener and cluster.
	SmallBuffers bool
	// Descriptors is Envoy's limit on open files, if it should cap each port's connections.
	Descriptors uint32
	// Handover is for an Envoy that closes its TCP listeners before it stops, and keeps
	// its connections. It needs AdminSocket.
	Handover bool
	// TunnelConnectionIdleTimeout ends a connection to the tunnel port that has
	// carried no tunnel for so long.
	TunnelConnectionIdleTimeout time.Duration
	// Downstream is towards clients, and Upstream towards pods.
	Downstream, Upstream Keepalive
}

// Keepalive is the TCP keepalive of one side of the proxy.
type Keepalive struct {
	Time     time.Duration // of quiet before the first probe
	Interval time.Duration // between probes
	Probes   uint32        // unanswered, after which the connection is dead
}

const (
	defaultStatsPort = 8002
	defaultAdminPort = 9001
)

func (o Options) withDefaults() Options {
	if len(o.BindAddresses) == 0 {
		o.BindAddresses = []netip.Addr{netip.IPv4Unspecified()}
	}
	if len(o.StatsAddresses) == 0 {
		o.StatsAddresses = o.BindAddresses
	}
	o.StatsPort = cmp.Or(o.StatsPort, defaultStatsPort)
	o.TunnelConnectionIdleTimeout = positiveOr(o.TunnelConnectionIdleTimeout, 5*time.Minute)
	return o
}

// LocalStatsAddress is where the stats listener is reached from Envoy's own network.
func (o Options) LocalStatsAddress() netip.AddrPort {
	o = o.withDefaults()
	addr := withoutOverlap(o.StatsAddresses)[0]
	if addr.IsUnspecified() {
		addr = loopback // "::" takes IPv4 too, and a host may lack ::1
	}
	return netip.AddrPortFrom(addr, o.StatsPort)
}

// inSeconds gives the values for the kernel, within the limits beyond which
// Linux rejects the socket options. By default a probe goes out before a cloud load balancer
// forgets a quiet connection, and a dead peer is dropped in five minutes.
func (k Keepalive) inSeconds() (quiet, interval, probes uint32) {
	seconds := func(d time.Duration) uint32 {
		return uint32((min(d, 32767*time.Second) + time.Second - 1) / time.Second)
	}
	return seconds(positiveOr(k.Time, time.Minute)), seconds(positiveOr(k.Interval, 30*time.Second)), min(cmp.Or(k.Probes, 8), 127)
}

func positiveOr(d, fallback time.Duration) time.Duration { return cmp.Or(max(d, 0), fallback) }
