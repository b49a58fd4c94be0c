package traffic

import (
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

// Stat is one thing that Envoy counts for a cluster or a listener.
type Stat uint8

// The stats. Healthy and Active are gauges, and the others are counters.
const (
	Healthy      Stat = iota // pods
	Active                   // TCP connections or UDP sessions
	Attempts                 // to connect to a pod
	Connected                // attempts that succeeded
	Failed                   // attempts that did not, and datagrams that a pod refused
	TimedOut                 // those of Failed that got no answer
	GaveUp                   // clients whose every attempt failed
	NoHost                   // clients for which there was no healthy pod
	Overflow                 // clients over portico/max-connections
	Dropped                  // datagrams
	Denied                   // clients or datagrams from outside the source ranges
	BadHandshake             // clients whose TLS handshake with Envoy failed
	numStats
)

// statsBySuffix has Envoy's names. An Envoy with the bootstrap of the first release
// lacks those of Connected, TimedOut, GaveUp, Dropped and BadHandshake.
var statsBySuffix = map[string]Stat{
	"membership_healthy":                    Healthy,
	"upstream_cx_active":                    Active,
	"downstream_cx_active":                  Active,
	"downstream_sess_active":                Active,
	"upstream_cx_total":                     Attempts,
	"upstream_rq_total":                     Connected,
	"upstream_cx_connect_fail":              Failed,
	"udp.sess_rx_errors":                    Failed,
	"upstream_cx_connect_timeout":           TimedOut,
	"upstream_cx_connect_attempts_exceeded": GaveUp,
	"upstream_rq_retry_limit_exceeded":      GaveUp, // for tunnels
	"upstream_cx_none_healthy":              NoHost,
	"upstream_cx_overflow":                  Overflow,
	"udp.sess_rx_datagrams_dropped":         Dropped,
	"udp.downstream_rx_datagram_dropped":    Dropped,
	"downstream_sess_tx_errors":             Dropped,
	"no_filter_chain_match":                 Denied,
	"downstream_sess_no_route":              Denied,
	"ssl.connection_error":                  BadHandshake,
	"ssl.fail_verify_no_cert":               BadHandshake,
	"ssl.fail_verify_error":                 BadHandshake,
	"ssl.fail_verify_cert_hash":             BadHandshake,
}

// shedStats count the clients that an Envoy rejected at its limit of
// connections or of heap.
var shedStats = []string{
	"overload.envoy.resource_monitors.global_downstream_max_connections.failed_updates",
	"overload.envoy.load_shed_points.tcp_listener_accept.shed_load_count",
}

// Counts are the stats of one cluster or listener.
type Counts [numStats]uint64

// since returns how far the counters have risen. One that fell has been reset.
func (c Counts) since(earlier Counts) Counts {
	for stat := Attempts; stat < numStats; stat++ {
		if c[stat] >= earlier[stat] {
			c[stat] -= earlier[stat]
		}
	}
	return c
}

// Stats are those of one Envoy, or of several together, at one moment. One that
// is absent is zero: Envoy makes many of them only at their first use.
type Stats struct {
	query               query // that they answer
	clusters, listeners map[string]Counts
	shed                uint64
}

// ParseStats sorts Envoy's stats by the cluster or listener that they belong to.
func ParseStats(byName map[string]uint64) Stats {
	s := Stats{clusters: map[string]Counts{}, listeners: map[string]Counts{}}
	for name, value := range byName {
		scope, rest, _ := strings.Cut(name, ".")
		resource, suffix, _ := strings.Cut(rest, ".")
		table := s.listeners
		if scope == "cluster" {
			table = s.clusters
		}
		if stat, known := statsBySuffix[suffix]; known {
			counts := table[statName(resource)]
			counts[stat] += value
			table[statName(resource)] = counts
		} else if slices.Contains(shedStats, name) {
			s.shed += value
		}
	}
	return s
}

// statName replaces colons, as Envoy does in some of its names and not in others.
func statName(name string) string { return strings.ReplaceAll(name, ":", "_") }

// services lists the owner of each cluster and listener that has any stat.
func (s Stats) services() (names []model.Name) {
	for _, table := range []map[string]Counts{s.clusters, s.listeners} {
		for resource := range table {
			if name, _, ok := model.Owner(strings.ReplaceAll(resource, "_", ":")); ok {
				names = append(names, name)
			}
		}
	}
	return names
}

// Cluster returns the counts of a Backend, over all its Frontends.
func (s Stats) Cluster(b *model.Backend) Counts { return s.clusters[statName(b.Name)] }

// Listener returns the counts of a Frontend. Those of a shared one are all its Services'.
func (s Stats) Listener(f model.Frontend) Counts { return s.listeners[statName(f.Name)] }

// Open counts the connections or sessions from a Frontend to a Backend. A shared
// port cannot tell Services apart, so there they are all of the Backend's.
func (s Stats) Open(f model.Frontend, b *model.Backend) uint64 {
	if f.Mode.Shared() {
		return s.Cluster(b)[Active]
	}
	return s.Listener(f)[Active]
}

// sum adds up the stats of several Envoys. They have the same pods, so of Healthy
// it takes the least.
func sum(all []Stats) Stats {
	total := ParseStats(nil)
	for _, s := range all {
		addTo(total.clusters, s.clusters)
		addTo(total.listeners, s.listeners)
	}
	for name, counts := range total.clusters {
		for _, s := range all {
			counts[Healthy] = min(counts[Healthy], s.clusters[name][Healthy])
		}
		total.clusters[name] = counts
	}
	return total
}

func addTo(total, more map[string]Counts) {
	for name, counts := range more {
		for stat, value := range total[name] {
			counts[stat] += value
		}
		total[name] = counts
	}
}
