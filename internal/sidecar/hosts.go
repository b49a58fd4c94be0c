package sidecar

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Host is an endpoint as Envoy sees it.
type Host struct {
	// Flags are Envoy's reasons to avoid the host, such as "failed_active_hc".
	// A healthy host has none.
	Flags []string
	// Connects and ConnectFailures count attempts since Envoy learned of the host.
	Connects, ConnectFailures uint64
}

// Hosts are the endpoints of one cluster.
type Hosts map[netip.AddrPort]Host

// Passes reports whether the host has passed its cluster's health check. That
// is true of every host of a cluster that has none.
func (h Host) Passes() bool {
	return !slices.Contains(h.Flags, "failed_active_hc") && !slices.Contains(h.Flags, "pending_active_hc")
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
		cluster, rest, _ := strings.Cut(line, "::")
		if known := hosts[cluster]; known != nil {
			known.readLine(rest)
		}
	})
	if err != nil {
		return nil, err
	}
	return hosts, nil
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

var hostLine = regexp.MustCompile(`^(.+)::(health_flags|cx_total|cx_connect_fail)::(.*)$`)

// readLine takes what follows the cluster's name, as in "[fd00::1]:5432::health_flags::/a/b".
func (h Hosts) readLine(line string) {
	match := hostLine.FindStringSubmatch(line)
	if match == nil {
		return
	}
	address, err := netip.ParseAddrPort(match[1])
	if err != nil {
		return
	}
	host := h[address]
	switch key, value := match[2], match[3]; {
	case key == "cx_total":
		host.Connects, _ = strconv.ParseUint(value, 10, 64)
	case key == "cx_connect_fail":
		host.ConnectFailures, _ = strconv.ParseUint(value, 10, 64)
	case value != "healthy":
		host.Flags = strings.Split(strings.TrimPrefix(value, "/"), "/")
	}
	h[address] = host
}
