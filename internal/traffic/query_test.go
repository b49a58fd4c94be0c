package traffic

import (
	"fmt"
	"regexp"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
)

func TestAPollReadsNothingOfAHealthyPort(t *testing.T) {
	many := sets.New[string]()
	for i := range maxDetailed + 1 {
		many.Insert(fmt.Sprint("ns/s-", i))
	}
	queries := []query{{}, {detailed: sets.New("ns/db-80")}, {detailed: many}, {everything: true}}
	for name, want := range map[string][4]bool{
		"cluster.ns/web-80.upstream_cx_connect_fail": {true, true, true, true},
		shedStats[0]:                              {true, true, true, true},
		"cluster.ns/db-80.membership_healthy":     {false, true, true, true},
		"cluster.ns/web-80.upstream_rq_total":     {false, false, true, true},
		"listener.ns/web-80.downstream_cx_active": {false, false, false, true},
	} {
		for i, q := range queries {
			if got := regexp.MustCompile(q.filter()).MatchString(name); got != want[i] {
				t.Errorf("query %d reads %s: %t", i, name, got)
			}
		}
	}
}

func TestSeriesGetTheirNamesBack(t *testing.T) {
	for series, want := range map[string]string{
		`envoy_cluster_udp_sess_rx_errors{portico_port="53",envoy_cluster_name="a/b-53-udp"}`:             "cluster.a/b-53-udp.udp.sess_rx_errors",
		`envoy_listener_no_filter_chain_match{envoy_listener_address="a/b-80_8080",other="x"}`:            "listener.a/b-80_8080.no_filter_chain_match",
		`envoy_udp_downstream_sess_no_route{envoy_udp_prefix="a/b-53-udp:5353"}`:                          "udp.a/b-53-udp:5353.downstream_sess_no_route",
		`envoy_overload_envoy_load_shed_points_tcp_listener_accept_shed_load_count{}`:                     shedStats[1],
		`envoy_listener_worker_downstream_cx_active{envoy_worker_id="0",envoy_listener_address="a/b-80"}`: "listener.a/b-80.",
	} {
		if got := nameOfSeries(series); got != want {
			t.Errorf("%s is %q, want %q", series, got, want)
		}
	}
}

func TestStatsNameTheirServices(t *testing.T) {
	for name, want := range map[string]string{
		"cluster.a/b-80.upstream_cx_connect_fail":        "[a/b]",
		"cluster.a/b-53-udp_0.udp.sess_rx_errors":        "[a/b]",
		"udp.a/b-53-udp:5353.downstream_sess_no_route":   "[a/b]",
		"listener.a/b-udp-80_8080.no_filter_chain_match": "[a/b-udp]",
		"listener.sni_listener.no_filter_chain_match":    "[]",
	} {
		if got := fmt.Sprint(ParseStats(map[string]uint64{name: 1}).services()); got != want {
			t.Errorf("%s is of %s, want %s", name, got, want)
		}
	}
}
