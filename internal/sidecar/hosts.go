package sidecar

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// Host is an endpoint as Envoy sees it.
type Host struct {
	Address netip.AddrPort
	// Flags are Envoy's reasons to avoid the host, such as "failed_active_hc".
	// A healthy host has none.
	Flags []string
}

// Passes reports whether the host has passed its cluster's health check. That
// is true of every host of a cluster that has none.
func (h Host) Passes() bool {
	return !slices.Contains(h.Flags, "failed_active_hc") && !slices.Contains(h.Flags, "pending_active_hc")
}

// maxFiltered is how many clusters a request names. Envoy rejects a regular
// expression that is too large, so for more it is asked for all.
const maxFiltered = 8

// Hosts returns the hosts of the named clusters, sorted by address. A cluster
// that has none, or that Envoy does not know, is absent.
func (a *Admin) Hosts(ctx context.Context, clusters []string) (map[string][]Host, error) {
	hosts := map[string][]Host{}
	if len(clusters) == 0 {
		return hosts, nil
	}
	wanted := make(map[string]bool, len(clusters))
	for _, name := range clusters {
		wanted[name] = true
	}
	// The filter only saves work: older Envoys ignore it.
	err := a.call(ctx, http.MethodGet, "/clusters"+clusterFilter(clusters), func(line string) {
		if cluster, host, ok := parseHost(line); ok && wanted[cluster] {
			hosts[cluster] = append(hosts[cluster], host)
		}
	})
	if err != nil {
		return nil, err
	}
	for _, list := range hosts {
		slices.SortFunc(list, func(a, b Host) int { return a.Address.Compare(b.Address) })
	}
	return hosts, nil
}

// Passing returns, for each of the named clusters that has any, the hosts that
// pass their health check.
func (a *Admin) Passing(ctx context.Context, clusters []string) (map[string][]netip.AddrPort, error) {
	hosts, err := a.Hosts(ctx, clusters)
	if err != nil {
		return nil, err
	}
	passing := map[string][]netip.AddrPort{}
	for cluster, list := range hosts {
		for _, host := range list {
			if host.Passes() {
				passing[cluster] = append(passing[cluster], host.Address)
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
func parseHost(line string) (cluster string, host Host, ok bool) {
	line, flags, ok := strings.Cut(line, "::health_flags::")
	if !ok {
		return "", Host{}, false
	}
	cluster, address, _ := strings.Cut(line, "::")
	host.Address, _ = netip.ParseAddrPort(address)
	if flags != "healthy" {
		host.Flags = strings.Split(strings.TrimPrefix(flags, "/"), "/")
	}
	return cluster, host, host.Address.IsValid()
}
