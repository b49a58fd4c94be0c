package sidecar

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// Series reads the counters and gauges that are above zero and whose names match a
// regular expression. It returns them by name and labels in Prometheus's format: for a
// few stats among many, Envoy gives that several times faster than its own format,
// since it does not sort its scopes first.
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

// sum adds up the stats whose names match a regular expression.
func (a *Admin) sum(ctx context.Context, filter string) (total uint64, err error) {
	all, err := a.Series(ctx, filter)
	for _, value := range all {
		total += value
	}
	return total, err
}
