package sidecar

import (
	"context"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// HealthFlags are Envoy's reasons to avoid a host, such as "failed_active_hc".
// A healthy host has none.
type HealthFlags []string

// Hosts are the endpoints of one cluster, as Envoy sees them.
type Hosts map[netip.AddrPort]HealthFlags

// Passes reports whether the host has passed its cluster's health check. That
// is true of every host of a cluster that has none.
func (f HealthFlags) Passes() bool {
	return !slices.Contains(f, "failed_active_hc") && !slices.Contains(f, "pending_active_hc")
}

// maxFiltered is how many clusters a request names. Envoy rejects a regular
// expression that is too large, so for more it is asked for all.
const maxFiltered = 8

// Hosts returns the hosts of the named clusters. A cluster that Envoy does not
// know has none.
func (a *Admin) Hosts(ctx context.Context, clusters []string) (map[string]Hosts, error) {
	if len(clusters) == 0 {
		return nil, nil
	}
	hosts := make(map[string]Hosts, len(clusters))
	for _, name := range clusters {
		hosts[name] = Hosts{}
	}
	// The filter only saves work: older Envoys ignore it.
	err := a.call(ctx, http.MethodGet, "/clusters"+clusterFilter(clusters), func(line string) {
		if cluster, address, flags := parseHost(line); address.IsValid() && hosts[cluster] != nil {
			hosts[cluster][address] = flags
		}
	})
	if err != nil {
		return nil, err
	}
	return hosts, nil
}

// Passing returns, for each of the named clusters that has any, the hosts that
// pass their health check, sorted by address.
func (a *Admin) Passing(ctx context.Context, clusters []string) (map[string][]netip.AddrPort, error) {
	hosts, err := a.Hosts(ctx, clusters)
	if err != nil {
		return nil, err
	}
	passing := map[string][]netip.AddrPort{}
	for cluster, health := range hosts {
		for _, address := range slices.SortedFunc(maps.Keys(health), netip.AddrPort.Compare) {
			if health[address].Passes() {
				passing[cluster] = append(passing[cluster], address)
			}
		}
	}
	return passing, nil
}

func clusterFilter(clusters []string) string {
	if len(clusters) > maxFiltered {
		return ""
	}
	quoted := make([]string, len(clusters))
	for i, name := range clusters {
		quoted[i] = regexp.QuoteMeta(name)
	}
	return "?filter=" + url.QueryEscape("^("+strings.Join(quoted, "|")+")$")
}

// parseHost reads a line such as "shop/db-5432::[fd00::1]:5432::health_flags::/a/b".
// For any other line the address is not valid.
func parseHost(line string) (cluster string, address netip.AddrPort, flags HealthFlags) {
	line, health, ok := strings.Cut(line, "::health_flags::")
	if !ok {
		return "", netip.AddrPort{}, nil
	}
	cluster, host, _ := strings.Cut(line, "::")
	address, _ = netip.ParseAddrPort(host)
	if health != "healthy" {
		flags = strings.Split(strings.TrimPrefix(health, "/"), "/")
	}
	return cluster, address, flags
}
