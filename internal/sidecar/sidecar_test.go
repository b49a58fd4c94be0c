package sidecar

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

// These tests are about this package's own logic. That a real Envoy words its
// answers in this way is shown in e2e.

func onPort(t *testing.T, handler http.HandlerFunc) *Admin {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return New(netip.MustParseAddrPort(server.Listener.Addr().String()).Port(), "")
}

// writeStats applies the request's filter, as Envoy does.
func writeStats(w io.Writer, r *http.Request, stats map[string]int) {
	filter := regexp.MustCompile(r.URL.Query().Get("filter"))
	for name, value := range stats {
		if filter.MatchString(name) {
			_, _ = fmt.Fprintf(w, "envoy_stat{name=%q} %d\n", name, value)
		}
	}
}

func TestHosts(t *testing.T) {
	admin := onPort(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `shop/db-5432::observability_name::shop/db-5432
shop/db-5432::[fd00::1]:5432::health_flags::healthy
shop/db-5432::10.0.0.1:5432::cx_active::3
shop/db-5432::10.0.0.1:5432::cx_connect_fail::8
shop/db-5432::10.0.0.1:5432::cx_total::9
shop/db-5432::10.0.0.1:5432::health_flags::/failed_outlier_check
shop/db-5432::10.0.0.2:5432::health_flags::/failed_active_hc/active_hc_timeout
shop/db-5432::10.0.0.3:5432::health_flags::/pending_active_hc
shop/down-80::10.0.0.4:80::health_flags::/failed_active_hc
shop/other-80::10.0.0.5:80::health_flags::healthy
service_stats::/run/admin.sock::health_flags::healthy
`)
	})
	got, err := admin.Hosts(t.Context(), []string{"shop/db-5432", "shop/unknown-1", "service_stats"})
	at := netip.MustParseAddrPort
	want := map[string]Hosts{"shop/unknown-1": {}, "service_stats": {}, "shop/db-5432": {
		at("[fd00::1]:5432"): {},
		at("10.0.0.1:5432"):  {Flags: []string{"failed_outlier_check"}, Connects: 9, ConnectFailures: 8},
		at("10.0.0.2:5432"):  {Flags: []string{"failed_active_hc", "active_hc_timeout"}},
		at("10.0.0.3:5432"):  {Flags: []string{"pending_active_hc"}},
	}}
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.AddrPort{})); err != nil || diff != "" {
		t.Errorf("error %v, -want +got:\n%s", err, diff)
	}
	for address, host := range got["shop/db-5432"] {
		if want := address.Addr().Is6() || host.Connects > 0; host.Passes() != want {
			t.Errorf("%s passes: %t", address, !want)
		}
	}
}

func TestAnErrorIsNotTakenForZero(t *testing.T) {
	_, err := onPort(t, http.NotFound).Series(t.Context(), "")
	if err == nil || !strings.Contains(err.Error(), "GET /stats/prometheus: 404") {
		t.Errorf("got %v", err)
	}
}

func TestDrain(t *testing.T) {
	const busy = -1
	for name, test := range map[string]struct {
		// open has the answer to each poll; the last one repeats.
		open     []int
		notice   time.Duration
		cutAfter int // polls, after which the time is up
		minPolls int
		lastLog  string
	}{
		"waits for the last connection":   {open: []int{2, 1, 0}, minPolls: 3, lastLog: "drained"},
		"a busy Envoy is not an idle one": {open: []int{busy, busy, 0}, minPolls: 3, lastLog: "drained"},
		"gives balancers their time":      {open: []int{0}, notice: time.Hour, cutAfter: 3, minPolls: 3, lastLog: "draining: Envoy's /healthz now fails"},
		"ends when the time is up":        {open: []int{1}, cutAfter: 2, minPolls: 2, lastLog: "the drain ends with connections still open"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			var failed atomic.Bool
			var polls atomic.Int32
			admin := onPort(t, func(w http.ResponseWriter, r *http.Request) {
				if r.Method+r.URL.Path == "POST/healthcheck/fail" {
					failed.Store(true)
					return
				}
				n := int(polls.Add(1))
				if n == test.cutAfter {
					cancel()
				}
				open := test.open[min(n, len(test.open))-1]
				if open == busy {
					w.WriteHeader(http.StatusServiceUnavailable)
				}
				writeStats(w, r, map[string]int{
					"cluster.shop/db-5432.upstream_cx_active":  open,
					"cluster.xds_cluster.upstream_cx_active":   1,
					"cluster.service_stats.upstream_cx_active": 1,
				})
			})
			core, logs := observer.New(zap.InfoLevel)
			admin.Drain(ctx, FailHealth, test.notice, zap.New(core))
			if last := logs.All()[logs.Len()-1].Message; !failed.Load() || int(polls.Load()) < test.minPolls || last != test.lastLog {
				t.Errorf("health failed: %t, polls: %d, last log: %q", failed.Load(), polls.Load(), last)
			}
		})
	}
}

func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "sidecar") // t.TempDir is too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "admin")
}

func TestDrainWithoutEnvoyEndsAtOnce(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	New(0, socketPath(t)).Drain(ctx, FailHealth, time.Hour, zap.NewNop())
	if ctx.Err() != nil {
		t.Error("it waited for an Envoy that is not there")
	}
}

func TestUndrainWaitsForEnvoy(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	path, done := socketPath(t), make(chan struct{})
	core, logs := observer.New(zap.DebugLevel)
	go func() {
		defer close(done)
		New(0, path).Undrain(ctx, zap.New(core))
	}()
	for logs.Len() == 0 && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}

	l, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	var request atomic.Value
	server := &httptest.Server{Listener: l, Config: &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		request.Store(r.Method + " " + r.URL.Path)
	})}}
	server.Start()
	defer server.Close()
	if <-done; request.Load() != "POST /healthcheck/ok" {
		t.Errorf("Envoy got %v", request.Load())
	}
}
