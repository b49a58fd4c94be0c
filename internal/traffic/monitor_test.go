package traffic

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/sidecar"
	"github.com/portico-proxy/portico/internal/store"
)

var pod = netip.MustParseAddrPort("10.0.0.1:80")

func service(protocol model.Protocol) store.Entry {
	port := model.Port{Number: 80, Protocol: protocol}
	return store.Entry{Outcome: &model.Outcome{
		Service:   model.Name{Namespace: "ns", Name: "db"},
		Frontends: []model.Frontend{{Name: "ns/db-80:8080", Port: port, Routes: []model.Route{{Backend: "ns/db-80"}}}},
		Backends:  []model.Backend{{Name: "ns/db-80", Port: model.ServicePort{Port: port}, Endpoints: []model.Endpoint{{Address: pod, Origin: model.Origin{Pod: "db-0"}}}}},
	}}
}

// reading has a cluster's stats by suffix, and others by their whole name. It is nil
// if Envoy does not answer.
type reading map[string]uint64

// stats answers a query, as Envoy would.
func (r reading) stats(q query) Stats {
	byName := map[string]uint64{"cluster.ns/db-80.membership_healthy": 1}
	for name, value := range r {
		if _, isSuffix := statsBySuffix[name]; isSuffix {
			name = "cluster.ns/db-80." + name
		}
		byName[name] = value
	}
	filter := regexp.MustCompile(q.filter())
	maps.DeleteFunc(byName, func(name string, _ uint64) bool { return !filter.MatchString(name) })
	stats := ParseStats(byName)
	stats.query = q
	return stats
}

// watch feeds readings to a Monitor, and returns what it reports after each.
func watch(m *Monitor, id envoyID, e store.Entry, readings ...reading) (reports []string) {
	now := time.Now()
	for _, r := range readings {
		now = now.Add(pollInterval)
		p := poll{now: now, connected: []envoyID{id}, entries: []store.Entry{e}, respondedTo: 1, hostsOf: func([]string) map[string]sidecar.Hosts {
			return map[string]sidecar.Hosts{"ns/db-80": {pod: {ConnectFailures: 1}}}
		}}
		if r != nil {
			p.stats = map[envoyID]Stats{id: r.stats(m.nextQuery(p.entries, now))}
		}
		m.observe(p)
		words := []string{"-"}
		for _, f := range m.Traffic().Failures["ns/db"] {
			words = append(words, string(f.Kind))
		}
		if m.Traffic().Overloaded {
			words = append(words, "overloaded")
		}
		if count, known := m.Traffic().PassingCount["ns/db"]; known {
			words = append(words, fmt.Sprint(count))
		}
		reports = append(reports, strings.TrimPrefix(strings.Join(words, "+"), "-+"))
	}
	return reports
}

func TestWhatCountsAsAFailure(t *testing.T) {
	const (
		total, ok, failed = "upstream_cx_total", "upstream_rq_total", "upstream_cx_connect_fail"
		timeout, gaveUp   = "upstream_cx_connect_timeout", "upstream_cx_connect_attempts_exceeded"
		healthy, noHost   = "membership_healthy", "upstream_cx_none_healthy"
	)
	udp, checked, probed := service(model.UDP), service(model.TCP), service(model.TCP)
	checked.Backends[0].HealthCheck, probed.Backends[0].HealthCheck = &model.HealthCheck{}, &model.HealthCheck{}
	probed.Backends[0].Active = model.Probe
	fresh := checked
	fresh.Since = time.Now().Add(pollInterval * 3 / 2)
	for _, tt := range []struct {
		name     string
		entry    store.Entry
		remote   bool
		readings []reading
		want     string
	}{
		{name: "failures from before the first reading", readings: []reading{{failed: 8, gaveUp: 1}, {failed: 8, gaveUp: 1}}, want: "- -"},
		{name: "every attempt is refused", readings: []reading{{}, {failed: 8, gaveUp: 1}}, want: "- refused"},
		{name: "one client fails among many", readings: []reading{{}, {ok: 100, failed: 8, gaveUp: 1}}, want: "- refused"},
		{name: "a retry succeeds", readings: []reading{{}, {ok: 1, failed: 2}, {ok: 1, failed: 2}}, want: "- - -"},
		{name: "it succeeds in the next interval", readings: []reading{{}, {ok: 1, failed: 1}, {ok: 1, failed: 1}, {ok: 1, failed: 2, timeout: 1}, {ok: 2, failed: 2, timeout: 1}}, want: "- - - - -"},
		{name: "timeouts, before Envoy gives up", readings: []reading{{}, {total: 90, failed: 9, timeout: 9}, {total: 200, failed: 30, timeout: 30},
			{total: 300, failed: 60, timeout: 60}, {total: 400, failed: 90, timeout: 90}}, want: "- - - - timeout"},
		{name: "an older bootstrap", readings: []reading{{}, {total: 8, failed: 8}, {total: 16, failed: 16}, {total: 24, failed: 24}, {total: 24, failed: 24}}, want: "- - - - refused"},
		{name: "a retry with an older bootstrap", readings: []reading{{}, {total: 2, failed: 1}, {total: 4, failed: 2}, {total: 6, failed: 3}, {total: 6, failed: 3}}, want: "- - - - -"},
		{name: "Envoy has restarted", readings: []reading{{failed: 80, gaveUp: 10}, {}, {failed: 8, gaveUp: 1}}, want: "- - refused"},
		{name: "Envoy is too busy to answer", readings: []reading{{}, nil, {failed: 8, gaveUp: 1}}, want: "- - refused"},
		{name: "ejected pods are no failed check", entry: checked, readings: []reading{{}, {healthy: 0, failed: 8, gaveUp: 1}, {healthy: 0, failed: 8, gaveUp: 1}}, want: "- refused refused"},
		{name: "a new Service is not judged yet", entry: fresh, readings: []reading{{healthy: 0}, {healthy: 0}, {healthy: 0}}, want: "- - unhealthy"},
		{name: "the cap", readings: []reading{{}, {"upstream_cx_overflow": 1}}, want: "- overflow"},
		{name: "no healthy pod for a client", readings: []reading{{}, {healthy: 0, noHost: 1}, {healthy: 0, noHost: 2}}, want: "- - noPod"},
		{name: "a gap that is over", readings: []reading{{}, {noHost: 1}, {noHost: 2}}, want: "- - -"},
		{name: "the health check", entry: checked, readings: []reading{{}, {healthy: 0}, {healthy: 0}, {}}, want: "- - unhealthy -"},
		{name: "datagrams to a pod that has left", entry: udp, readings: []reading{{}, {"udp.sess_rx_errors": 1}, {"udp.sess_rx_errors": 1}}, want: "- - -"},
		{name: "datagrams are refused", entry: udp, readings: []reading{{}, {"udp.sess_rx_errors": 1}, {"udp.sess_rx_errors": 2}}, want: "- - refused"},
		{name: "datagrams are dropped", entry: udp, readings: []reading{{}, {"listener.ns/db-80_8080.udp.downstream_rx_datagram_dropped": 5}}, want: "- dropped"},
		{name: "overload", readings: []reading{{}, {shedStats[0]: 1}}, want: "- overloaded"},
		{name: "a remote probe", entry: probed, remote: true, readings: []reading{{}, {healthy: 2}, {}, {healthy: 0}, {healthy: 0}}, want: "1 1 1 1 unhealthy+0"},
	} {
		id := local
		if tt.remote {
			id = pod.Addr()
		}
		if tt.entry.Outcome == nil {
			tt.entry = service(model.TCP)
		}
		if got := strings.Join(watch(&Monitor{}, id, tt.entry, tt.readings...), " "); got != tt.want {
			t.Errorf("%s: got %q, want %q", tt.name, got, tt.want)
		}
	}
}

func TestAFailureLastsAMinuteAlsoThroughARestart(t *testing.T) {
	failing := reading{"upstream_cx_connect_fail": 8, "upstream_cx_connect_attempts_exceeded": 1}
	first, second := &Monitor{}, &Monitor{}
	watch(first, local, service(model.TCP), reading{}, failing)
	if got := first.Traffic().Failures["ns/db"][0].Pods; len(got) != 1 || got[0] != "db-0 at 10.0.0.1:80" {
		t.Errorf("the pods are %q", got)
	}
	if second.Restore(first.Traffic()); !maps.EqualFunc(first.Traffic().Failures, second.Traffic().Failures, model.SameFailures) {
		t.Errorf("restored %v", second.Traffic())
	}
	var quiet []reading
	for range 13 {
		quiet = append(quiet, failing)
	}
	if got := watch(second, local, service(model.TCP), quiet...); got[10] != "refused" || got[12] != "-" {
		t.Errorf("every 5 s it reports %v", got)
	}
}

func TestThePodsOfAFailureAreNamedAgainOnceTheyAreGone(t *testing.T) {
	m, replaced := &Monitor{}, service(model.TCP)
	replaced.Backends[0].Endpoints[0].Origin.Pod = "db-1"
	watch(m, local, service(model.TCP), reading{}, reading{"upstream_cx_connect_attempts_exceeded": 1})
	watch(m, local, replaced, reading{"upstream_cx_connect_attempts_exceeded": 2}, nil)
	if got := m.Traffic(); fmt.Sprint(got.Failures["ns/db"][0].Pods) != "[db-1 at 10.0.0.1:80]" || !got.Counting || m.Unreadable() != 1 {
		t.Errorf("got %+v, with %d unreadable", got, m.Unreadable())
	}
}

func TestEnvoysAreToldApartByTheirAddresses(t *testing.T) {
	fleet := Fleet{Sidecar: sidecar.New(1, ""), Peers: func() []string {
		return []string{"@", "127.0.0.1:1", "[::1]:2", "192.0.2.1:3", "[::ffff:192.0.2.1]:4", "[2001:db8::1]:5"}
	}}
	envoys := fleet.envoys()
	if len(envoys) != 3 || envoys[local] != fleet.Sidecar || envoys[netip.MustParseAddr("192.0.2.1")] == nil {
		t.Errorf("got %v", envoys)
	}
}
