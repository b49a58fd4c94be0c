package sidecar

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// Stats reads the counters and gauges that are above zero and whose names match a
// regular expression.
func (a *Admin) Stats(ctx context.Context, filter string) (map[string]uint64, error) {
	stats := map[string]uint64{}
	err := a.call(ctx, http.MethodGet, "/stats?usedonly&filter="+url.QueryEscape(filter), func(line string) {
		name, text, _ := strings.Cut(line, ": ")
		if value, err := strconv.ParseUint(text, 10, 64); err == nil && value > 0 {
			stats[name] = value
		}
	})
	return stats, err
}

// Series is Stats by name and labels in Prometheus's format. For a few stats among
// many, Envoy gives that several times faster, since it does not sort its scopes first.
func (a *Admin) Series(ctx context.Context, filter string) (map[string]uint64, error) {
	all := map[string]uint64{}
	err := a.call(ctx, http.MethodGet, "/stats/prometheus?usedonly&filter="+url.QueryEscape(filter), func(line string) {
		series, text, _ := strings.Cut(line, "} ")
		if value, err := strconv.ParseUint(text, 10, 64); err == nil && value > 0 {
			all[series+"}"] = value
		}
	})
	return all, err
}
