package traffic

import (
	"io"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/sidecar"
)

// Whatever else is in Envoy's answers, the lines of one cluster are read as they are, or there is an error.
func FuzzEnvoysAnswers(f *testing.F) {
	const known = `
envoy_cluster_upstream_cx_connect_fail{envoy_cluster_name="shop/known-80"} 7
shop/known-80::10.0.0.1:80::cx_connect_fail::7
`
	f.Add("# TYPE envoy_udp_downstream_sess_no_route counter\nenvoy_udp_downstream_sess_no_route{envoy_udp_prefix=\"a/b-53-udp:5353\"} 3",
		"envoy_overload_envoy_load_shed_points_tcp_listener_accept_shed_load_count{} 1")
	f.Add("envoy_listener_downstream_cx_length_ms_bucket{envoy_listener_address=\"a/b-80\",le=\"0.5\"} 1.5", "shop/db-80::[fd00::1]:80::health_flags::/failed_active_hc\nshop/db-80::10.0.0.1:80::cx_total::9")

	var answer atomic.Pointer[string]
	socket := filepath.Join(f.TempDir(), "a")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { _ = listener.Close() })
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, *answer.Load()) }))
	}()
	envoy, backend := sidecar.New(0, socket), &model.Backend{Name: "shop/known-80"}

	f.Fuzz(func(t *testing.T, before, after string) {
		if strings.Contains(before+"\n"+after, backend.Name) {
			return
		}
		answer.Store(new(before + known + after))
		stats, seriesErr := query{everything: true}.read(t.Context(), envoy)
		hosts, hostsErr := envoy.Hosts(t.Context(), []string{backend.Name, "shop/db-80"})
		if seriesErr != nil || hostsErr != nil {
			if len(before+after) < 60_000 {
				t.Fatal(seriesErr, hostsErr)
			}
			return
		}
		if got := stats.Cluster(backend); got != (Counts{Failed: 7}) {
			t.Errorf("the counts are %v", got)
		}
		if got := hosts[backend.Name]; len(got) != 1 || got[netip.MustParseAddrPort("10.0.0.1:80")].ConnectFailures != 7 {
			t.Errorf("the hosts are %v", got)
		}
	})
}
