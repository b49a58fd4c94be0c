package sidecar

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// Stats returns the counters and gauges whose names match a regular expression,
// leaving out those that are zero.
func (a *Admin) Stats(ctx context.Context, filter string) (map[string]uint64, error) {
	stats := map[string]uint64{}
	err := a.call(ctx, http.MethodGet, "/stats?usedonly&filter="+url.QueryEscape(filter), func(line string) {
		name, text, _ := strings.Cut(line, ": ")
		// Histograms and text readouts are no numbers.
		if value, err := strconv.ParseUint(text, 10, 64); err == nil && value > 0 {
			stats[name] = value
		}
	})
	if err != nil {
		return nil, err
	}
	return stats, nil
}
