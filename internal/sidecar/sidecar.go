// Package sidecar talks to the admin interface of the Envoy beside this process:
// it reads counters and the health of hosts, and drains Envoy before a stop.
//
// Of a remote Envoy it can read the stats alone. It knows nothing of Kubernetes
// or of the plan.
package sidecar

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/portico-proxy/portico/internal/sockethttp"
)

// requestTimeout bounds one exchange. Envoy answers on its main thread, which a
// large update can keep busy for seconds.
const requestTimeout = 5 * time.Second

// Admin is a client of one Envoy's admin interface, safe for concurrent use.
type Admin struct{ network, address string }

// New returns a client for adminSocket or, if that is empty, for adminPort on
// 127.0.0.1. It sends no request.
func New(adminPort uint16, adminSocket string) *Admin {
	if adminSocket != "" {
		return &Admin{"unix", adminSocket}
	}
	return &Admin{"tcp", fmt.Sprintf("127.0.0.1:%d", adminPort)}
}

// NewRemote returns a client for another Envoy's stats port, which answers only Series.
func NewRemote(statsPort netip.AddrPort) *Admin { return &Admin{"tcp", statsPort.String()} }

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

// call sends one request and hands each line of the answer to read, if that is
// set. An answer can run to many megabytes, so it is never held whole.
func (a *Admin) call(ctx context.Context, method, target string, read func(line string)) error {
	if err := a.exchange(ctx, method, target, read); err != nil {
		return fmt.Errorf("asking Envoy's admin interface at %s: %w", a.address, err)
	}
	return nil
}

func (a *Admin) exchange(ctx context.Context, method, target string, read func(line string)) error {
	response, err := sockethttp.Do(ctx, a.network, a.address, method, "http://envoy"+target, requestTimeout)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s %s: %s", method, response.Request.URL.Path, response.Status)
	}
	lines := bufio.NewScanner(response.Body)
	for read != nil && lines.Scan() {
		read(lines.Text())
	}
	return lines.Err()
}
