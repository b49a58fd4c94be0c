package report

import (
	"context"
	"errors"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/sidecar"
	"github.com/portico-proxy/portico/internal/status"
	"github.com/portico-proxy/portico/internal/store"
	"github.com/portico-proxy/portico/internal/traffic"
)

func shop(name string) model.Name { return model.Name{Namespace: "shop", Name: name} }

func endpoint(address, service string, tier uint16, weight uint32) model.Endpoint {
	return model.Endpoint{Address: netip.MustParseAddrPort(address), Origin: model.Origin{Service: shop(service)}, Tier: tier, Weight: weight}
}

// served is a Service with one ready pod behind each Frontend.
func served(name string, frontends ...model.Frontend) store.Entry {
	o := &model.Outcome{Service: shop(name), Exposing: true, Frontends: frontends}
	o.Backends = []model.Backend{{Name: "shop/" + name + "-80", Endpoints: []model.Endpoint{endpoint("10.0.0.1:80", name, 0, 1)}}}
	for i := range frontends {
		frontends[i].Routes[0].Backend = o.Backends[0].Name
	}
	return store.Entry{Outcome: o, Sequence: 1}
}

func own(listener string, number uint16, protocol model.Protocol) model.Frontend {
	return model.Frontend{Name: listener, Mode: model.ChosenPort, Port: model.Port{Number: number, Protocol: protocol}, Routes: []model.Route{{}}}
}

func named(mode model.Mode, host string) model.Frontend {
	return model.Frontend{Name: string(mode), Mode: mode, Port: model.Port{Number: 443, Protocol: model.TCP}, Routes: []model.Route{{Host: host}}}
}

func refused(name string, reason model.Reason, message string, denied ...string) store.Entry {
	return store.Entry{Outcome: &model.Outcome{Service: shop(name), Exposing: true, Denied: denied, Problems: []model.Problem{{Reason: reason, Message: message}}}}
}

func viewOf(entries ...store.Entry) View {
	return View{
		Entries: entries,
		Self:    status.Replica{Self: true, RespondedTo: 1, Report: model.Report{Envoys: 1}},
		Explanation: func(_ context.Context, name model.Name) (model.Explanation, bool, error) {
			for _, e := range entries {
				if e.Service == name {
					return model.Explanation{Outcome: e.Outcome}, true, nil
				}
			}
			return model.Explanation{}, false, nil
		},
	}
}

type fixedEnvoys struct {
	counters map[string]uint64
	hosts    map[string]sidecar.Hosts
	err      error
}

func (s fixedEnvoys) Stats(context.Context) (traffic.Stats, error) {
	return traffic.ParseStats(s.counters), s.err
}

func (s fixedEnvoys) Hosts(context.Context, []string) (map[string]sidecar.Hosts, error) {
	return s.hosts, s.err
}

func statusOf(t *testing.T, v View) Status {
	s := v.Status(t.Context())
	s.Build, s.Version, s.Synced = "v1", "1.2.3", true
	return s
}

func TestStatusGivesEachPortItsOwnState(t *testing.T) {
	empty := served("empty", own("empty", 82, model.TCP))
	empty.Backends[0].Endpoints = nil
	fresh := served("fresh", own("fresh", 53, model.UDP))
	fresh.Sequence = 2
	v := viewOf(
		served("db", own("db:80", 80, model.TCP), own("db:81", 81, model.TCP), named(model.SNI, "db.example.com")),
		empty, fresh, refused("late", model.PortInUse, "80/tcp is held by shop/db"),
	)
	v.Self.Rejected = map[string]model.Rejection{"shop/db": {Ports: []model.Port{{Number: 81, Protocol: model.TCP}}, Why: "cannot bind"}}
	v.Envoys = fixedEnvoys{counters: map[string]uint64{
		"cluster.shop/db-80.membership_healthy": 1, "cluster.shop/db-80.upstream_cx_active": 7, "cluster.shop/db-80.upstream_cx_connect_fail": 2,
		"listener.db_80.downstream_cx_active": 4, "listener.db_80.no_filter_chain_match": 3,
	}}
	s := statusOf(t, v)
	s.StaleSeconds = 90
	s.Envoys = []Envoy{
		{Node: "a", Address: "10.0.0.8:1", Protocol: "delta", Build: "1.39", Version: "1.2.3", InStep: true, Refused: []Refusal{{"db:81", "cannot bind"}}},
		{Node: "b", Address: "10.0.0.9:1", Protocol: "sotw", Build: "1.36"},
	}
	const want = `Portico v1, configuration 1.2.3
The API server has been unreachable for 1m30s: this is the last known state.

PORT  PROTOCOL  SERVICE     HOST            READY  HEALTHY  CONNECTIONS  DENIED  FAILURES  STATE
53    UDP       shop/fresh  -               1      0        0            0       0         Pending
80    TCP       shop/db     -               1      1        4            3       2         Serving
81    TCP       shop/db     -               1      1        0            0       2         BindFailed
82    TCP       shop/empty  -               0      0        0            0       0         NoReadyEndpoints
443   TCP       shop/db     db.example.com  1      1        7            -       2         Serving
-     -         shop/late   -               -      -        -            -       -         PortInUse

refused: shop/db: BindFailed: Envoy refused 81/tcp: cannot bind. Stop the process that holds the port, or choose another port; Portico keeps trying
refused: shop/late: PortInUse: 80/tcp is held by shop/db

ENVOY  ADDRESS     XDS    BUILD  ACCEPTED  STATE
a      10.0.0.8:1  delta  1.39   1.2.3     rejected 1
b      10.0.0.9:1  sotw   1.36   -         behind
a rejected db:81: cannot bind
`
	if diff := cmp.Diff(want, s.Text(Plain)); diff != "" {
		t.Error(diff)
	}
	coloured := s.Text(Coloured)
	if bare := regexp.MustCompile("\x1b\\[\\d+m").ReplaceAllString(coloured, ""); coloured == want || bare != want {
		t.Errorf("colour must add escapes and move nothing:\n%s", coloured)
	}
}

func TestStatusWithoutEnvoyShowsDashes(t *testing.T) {
	v := viewOf(served("db", own("db", 80, model.TCP)))
	v.Self.Envoys, v.Envoys = 0, fixedEnvoys{err: errors.New("connection refused")}
	const want = `Portico v1, configuration 1.2.3

PORT  PROTOCOL  SERVICE  READY  HEALTHY  CONNECTIONS  DENIED  FAILURES  STATE
80    TCP       shop/db  1      -        -            -       -         Pending
No counters: connection refused

No Envoy is connected.
`
	if diff := cmp.Diff(want, statusOf(t, v).Text(Plain)); diff != "" {
		t.Error(diff)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const hostile = "a\x1b[2J\nb\u202e\u009b"
	e := served("db", named(model.SNI, hostile))
	e.Problems = []model.Problem{{Message: hostile}}
	e.Backends[0].Endpoints[0].Origin.Pod = hostile
	v := viewOf(e)
	s := statusOf(t, v)
	s.Envoys = []Envoy{{Node: hostile, Refused: []Refusal{{hostile, hostile}}}}
	for _, text := range []string{s.Text(Plain), explain(t, v, "shop/db").Text(Plain)} {
		if strings.ContainsAny(text, "\x1b\u202e\u009b") || strings.Contains(text, "\nb") || !strings.Contains(text, "a [2J b") {
			t.Errorf("got %q", text)
		}
	}
}
