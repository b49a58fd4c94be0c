package sidecar

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

// Counters are Envoy's stats of one moment, by name. One that is absent is zero:
// Envoy makes many of them only at their first use.
type Counters map[string]uint64

// Traffic is what Envoy counted for one Frontend of a Backend.
type Traffic struct {
	// Healthy and ConnectFailures are the Backend's, over all its Frontends.
	Healthy, ConnectFailures uint64
	// Connections are open TCP connections or UDP sessions. A shared port cannot
	// tell Services apart, so there they are the Backend's too.
	Connections uint64
	// Denied counts the connections or datagrams from outside the source ranges.
	// It is not known on a shared port.
	Denied uint64
}

// Counters reads the stats that Of needs. The lean set has them all.
func (a *Admin) Counters(ctx context.Context) (Counters, error) {
	return a.stats(ctx, `\.(membership_healthy|upstream_cx_(active|connect_fail)|downstream_(cx_active|sess_active|sess_no_route)|no_filter_chain_match)$`)
}

// Of picks out the traffic from a Frontend to a Backend.
func (c Counters) Of(f model.Frontend, b *model.Backend) Traffic {
	cluster, listener := "cluster."+statName(b.Name), statName(f.Name)
	t := Traffic{Healthy: c[cluster+".membership_healthy"], ConnectFailures: c[cluster+".upstream_cx_connect_fail"]}
	switch {
	case f.Mode.Shared():
		t.Connections = c[cluster+".upstream_cx_active"]
	case f.Port.Protocol == model.UDP:
		t.Connections, t.Denied = c["udp."+listener+".downstream_sess_active"], c["udp."+listener+".downstream_sess_no_route"]
	default:
		t.Connections, t.Denied = c["listener."+listener+".downstream_cx_active"], c["listener."+listener+".no_filter_chain_match"]
	}
	return t
}

// stats reads those whose names match a regular expression.
func (a *Admin) stats(ctx context.Context, filter string) (Counters, error) {
	stats := Counters{}
	err := a.call(ctx, http.MethodGet, "/stats?usedonly&filter="+url.QueryEscape(filter), func(line string) {
		name, text, _ := strings.Cut(line, ": ")
		if value, err := strconv.ParseUint(text, 10, 64); err == nil && value > 0 {
			stats[statName(name)] = value
		}
	})
	if err != nil {
		return nil, err
	}
	return stats, nil
}

// statName replaces colons, as Envoy does in some of its names and not in others.
func statName(name string) string { return strings.ReplaceAll(name, ":", "_") }
