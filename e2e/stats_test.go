package e2e

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

// statusOf sends a request line as written, which an HTTP client would tidy.
func statusOf(t *testing.T, to rig.Target, request string) int {
	t.Helper()
	conn, err := net.Dial("tcp", to.String())
	rig.Must(t, err)
	defer conn.Close()
	rig.Must(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
	fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: envoy\r\nContent-Length: 0\r\n\r\n", request)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	rig.Must(t, err)
	return response.StatusCode
}

// checkStatsPort checks the three paths that the stats port has.
func checkStatsPort(t *testing.T, portico *rig.Portico) {
	t.Helper()
	for path, want := range map[string]string{
		"/healthz":                       "",
		"/stats":                         "server.live: 1",
		"/stats?format=json&filter=live": `"server.live"`,
		"/stats/prometheus":              "envoy_server_live{} 1",
		"/stats/prometheus?usedonly":     "envoy_server_live{} 1",
	} {
		if got, err := rig.Get(portico.StatsURL(path)); err != nil || !strings.Contains(got, want) {
			t.Errorf("%s: got %.200q and %v, want %q", path, got, err, want)
		}
	}
}

func TestStatsPortOpensNothingElse(t *testing.T) {
	t.Parallel()
	portico, envoy, _ := servedFromFile(t, nil, rig.NewMock(t))
	checkStatsPort(t, portico)

	for _, request := range []string{
		"GET /", "GET /server_info", "GET /config_dump", "GET /stats/", "GET /stats/recentlookups", "GET /statsx",
		"GET /stats/../server_info", "GET /stats/%2e%2e/server_info", "GET /stats%2f..%2fserver_info",
		"GET /stats/prometheus/../../server_info", "GET /healthz/../server_info", "GET //server_info",
		"GET /stats;/../server_info", "GET http://envoy/server_info",
		"POST /stats", "POST /healthcheck/fail", "POST /stats/../healthcheck/fail",
	} {
		if status := statusOf(t, portico.At(portico.StatsPort), request); status != http.StatusNotFound && status != http.StatusBadRequest {
			t.Errorf("%s: status %d", request, status)
		}
	}
	if envoy.Stat("server.live") != 1 {
		t.Error("a request failed Envoy's health")
	}
}

func TestStatsPortReachesAnAdminSocket(t *testing.T) {
	t.Parallel()
	socket := []string{"-envoy-admin-socket", rig.Dir(t) + "/admin"}
	portico := rig.PorticoOnFiles(t, rig.File(t, "web.yaml", nodePortManifest("web", 30080)), rig.Options{Args: socket})
	portico.Envoy(socket...)
	checkStatsPort(t, portico)
}

func TestStatsPortAnswersAtTheConnectionLimit(t *testing.T) {
	t.Parallel()
	const limit = 5
	portico, _, port := servedFromFile(t, []string{"-max-connections", fmt.Sprint(limit)}, rig.NewMock(t))

	// Connections to the admin interface count too, so the limit may come earlier.
	held := rig.Hold(t, port)
	for range limit {
		if conn, err := port.Dial(); err == nil {
			t.Cleanup(func() { _ = conn.Close() })
		}
	}
	rig.Denied(t, port)
	checkStatsPort(t, portico)
	held.Check()
}

func TestStatsPortAnswersAtTheMemoryLimit(t *testing.T) {
	t.Parallel()
	// Envoy is over this limit from the start.
	portico, _, port := servedFromFile(t, []string{"-max-heap", "1Mi"}, rig.NewMock(t))
	rig.Denied(t, port)
	checkStatsPort(t, portico)
}

func TestLeanStats(t *testing.T) {
	t.Parallel()
	scrape := func(kind string) string {
		portico, _, port := servedFromFile(t, []string{"-stats", kind}, rig.NewMock(t))
		rig.Hold(t, port).Check()
		stats, err := rig.Get(portico.StatsURL("/stats"))
		rig.Must(t, err)
		return stats
	}
	lean, full := scrape("lean"), scrape("full")

	const cluster = "cluster.default/web-30080."
	for _, want := range []string{
		cluster + "upstream_cx_active: 1", cluster + "upstream_cx_total: 1", cluster + "upstream_cx_tx_bytes_total: 5",
		cluster + "upstream_cx_rx_bytes_total: ", cluster + "upstream_cx_connect_fail: 0", cluster + "membership_healthy: 1",
		"server.uptime: ", "listener_manager.listener_added: 2", "cluster_manager.cds.version_text: ", "control_plane.connected_state: 1",
	} {
		if !strings.Contains(lean, want) {
			t.Errorf("the lean stats lack %q", want)
		}
	}
	if few, many := strings.Count(lean, cluster), strings.Count(full, cluster); few*5 > many {
		t.Errorf("a cluster has %d lean stats and %d full ones, want a fifth at most", few, many)
	}
}
