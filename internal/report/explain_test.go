package report

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/sidecar"
	"github.com/portico-proxy/portico/internal/store"
)

func explain(t *testing.T, v View, text string) Explanation {
	t.Helper()
	q, err := ParseQuery(text)
	if err != nil {
		t.Fatal(err)
	}
	if again, _ := ParseQuery(q.String()); again != q {
		t.Errorf("%q is sent as %q, which reads as %+v", text, q, again)
	}
	x, err := v.Explain(t.Context(), q)
	if err != nil {
		t.Fatal(err)
	}
	return x
}

func TestQueries(t *testing.T) {
	closed := refused("closed", model.InvalidAnnotation, "a typo")
	closed.Conditions = model.Conditions{{Type: model.Claims, Message: "21/tcp, 22/tcp"}}
	v := viewOf(
		closed,
		served("db", own("", 5432, model.TCP), named(model.SNI, "db.eu.example.com")),
		served("dns", own("", 53, model.UDP)),
		served("eu", named(model.SNI, "*.eu.example.com")),
		refused("late", model.PortInUse, "5432/tcp, 15433/tcp is held by shop/db; choose another port", "5432/tcp", "15433/tcp"),
		refused("rival", model.HostnameInUse, "*.example.com is held by shop/wild; choose another name", "*.example.com"),
		served("tunnel", named(model.Tunneling, "tunnel.shop.svc.cluster.local:80")),
		served("wild", named(model.SNI, "*.example.com")),
	)
	for query, want := range map[string]string{
		"shop/db":                          "db",
		"5432":                             "db holder, late claimant",
		"5432/TCP":                         "db holder, late claimant",
		"53/udp":                           "dns holder",
		"22":                               "closed holder",
		"DB.eu.example.com.":               "db holder, eu shadowed, wild shadowed, rival claimant",
		"x.y.eu.example.com":               "eu holder, wild shadowed, rival claimant",
		"*.example.com":                    "wild holder, rival claimant",
		"tunnel.shop.svc.cluster.local":    "tunnel holder",
		"tunnel.shop.svc.cluster.local:80": "tunnel holder",
		"53":                               "no Service is on port 53/tcp; did you mean 53/udp?",
		"5433":                             "no Service is on port 5433/tcp",
		"notexample.com":                   `no Service has the hostname "notexample.com"; did you mean *.example.com?`,
		"dns":                              `no Service has the hostname "dns"; did you mean shop/dns?`,
		"shop/tunel":                       `there is no Service "shop/tunel"; did you mean shop/tunnel?`,
	} {
		x := explain(t, v, query)
		var got []string
		for _, s := range x.Services {
			got = append(got, strings.TrimSpace(strings.TrimPrefix(s.Service, "shop/")+" "+string(s.Role)))
		}
		if got := strings.Join(got, ", ") + x.NotFound; got != want {
			t.Errorf("%s: got %q, want %q", query, got, want)
		}
	}
	for _, query := range []string{"", "0", "65536", "5432.", "a/b/c", "/a", "a b", "a*b.example.com"} {
		if q, err := ParseQuery(query); err == nil {
			t.Errorf("%q reads as %+v", query, q)
		}
	}
}

func TestASharedPortIsCutShort(t *testing.T) {
	var entries []store.Entry
	for i := range maxExplained + 3 {
		entries = append(entries, served(fmt.Sprintf("s%02d", i), named(model.SNI, fmt.Sprint(i, ".example.com"))))
	}
	if x := explain(t, viewOf(entries...), "443"); len(x.Services) != maxExplained || x.Omitted != 3 {
		t.Errorf("%d Services, %d omitted", len(x.Services), x.Omitted)
	}
}

func TestSharesFollowEnvoysHealth(t *testing.T) {
	e := served("web", own("web", 80, model.TCP))
	east := endpoint("10.1.0.1:80", "web", 2, 5)
	east.Origin.Cluster = "east"
	b := &e.Backends[0]
	b.HealthCheck = &model.HealthCheck{}
	b.Endpoints = []model.Endpoint{endpoint("10.0.0.1:80", "blue", 0, 45), endpoint("10.0.0.2:80", "blue", 0, 45), endpoint("10.0.0.3:80", "green", 0, 10), east}
	b.Skipped = []model.Skipped{{Endpoint: endpoint("10.0.0.4:80", "old", 0, 0), Why: "drained"}}

	for name, test := range map[string]struct {
		failing []string
		want    []string
	}{
		"all pass": {nil, []string{
			"0 shop/blue 2 90% serving", "0 shop/green 1 10% serving", "0 shop/old 0 0% no traffic", "2 shop/web in east 1 100% standby",
			"10.1.0.1:80 shop/web in east no on standby while tier 0 serves", "10.0.0.4:80 shop/old no drained",
		}},
		"one fails": {[]string{"10.0.0.1:80"}, []string{
			"0 shop/blue 1 81.8% serving", "0 shop/green 1 18.2% serving", "10.0.0.1:80 shop/blue no fails its health check",
		}},
		"the tier fails": {[]string{"10.0.0.1:80", "10.0.0.2:80", "10.0.0.3:80"}, []string{
			"0 shop/blue 0 0% no traffic", "2 shop/web in east 1 100% serving", "10.1.0.1:80 shop/web in east yes",
		}},
	} {
		hosts := map[string]sidecar.Hosts{b.Name: {}}
		for _, address := range test.failing {
			hosts[b.Name][netip.MustParseAddrPort(address)] = sidecar.Host{Flags: []string{"failed_active_hc"}}
		}
		v := viewOf(e)
		v.Envoys = fixedEnvoys{hosts: hosts}
		text := explain(t, v, "shop/web").Text(Plain)
		for _, row := range test.want {
			if !strings.Contains(strings.Join(strings.Fields(text), " "), row) {
				t.Errorf("%s: no row %q in\n%s", name, row, text)
			}
		}
	}
}

func TestRecordedConditionsShowWhereTheyDiffer(t *testing.T) {
	e := served("db", own("db", 80, model.TCP))
	claims := model.Condition{Type: model.Claims, True: true, Reason: model.ClaimsHeld}
	e.Conditions = model.Conditions{claims}
	e.Recorded.Conditions = model.Conditions{claims, {Type: model.Exposed, Reason: model.BindFailed}, {Type: model.Active, True: true, Reason: model.Probed}}
	want := []Condition{
		{Condition: model.Condition{Type: model.Exposed, True: true, Reason: model.Serving, Message: "Serving 80/tcp."}},
		{Condition: model.Condition{Type: model.Exposed, Reason: model.BindFailed}, Recorded: true},
		{Condition: model.Condition{Type: model.Claims, True: true, Reason: model.ClaimsHeld}},
		{Condition: model.Condition{Type: model.Active, True: true, Reason: model.Probed}, Recorded: true},
	}
	if diff := cmp.Diff(want, explain(t, viewOf(e), "shop/db").Services[0].Conditions); diff != "" {
		t.Error(diff)
	}
}
