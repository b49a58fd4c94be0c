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
