package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/model"
)

func servedAt(address string) func(*corev1.Service) {
	return func(s *corev1.Service) {
		s.Status.Conditions = append(s.Status.Conditions,
			metav1.Condition{Type: "portico/Exposed", Status: metav1.ConditionTrue, Reason: "Serving"},
			metav1.Condition{Type: "portico/Address", Status: metav1.ConditionTrue, Reason: "Published", Message: address})
	}
}

func claimsOf(o *model.Outcome) string {
	held, _ := o.Conditions.Get(model.Claims)
	return held.Message
}

func openNames(o *model.Outcome) (names []string) {
	for _, f := range o.Frontends {
		for _, r := range f.Routes {
			if r.Backend != "" {
				names = append(names, r.Host)
			}
		}
	}
	return names
}

func TestBudgetsKeepNodePortsThatNoStatusListsYet(t *testing.T) {
	p := planAll(sized(1024), given(
		withPorts("games", 1000, 800, "udp").with(holding(numbered("%d/udp", 1000, 800))),
		svc("db", "db=5432:31000", "expose: true").with(servedAt("tcp://192.0.2.1:31000")),
		svc("new", "db=5432:31001", "expose: true")))
	if db, added := claimsOf(outcomeOf(p, "db")), outcomeOf(p, "new").Frontends; db != "31000/tcp" || len(added) != 0 {
		t.Errorf("the served Service holds %q, and the new one has %v", db, added)
	}
}

func TestBudgetsCountAddedNodePortsAsNew(t *testing.T) {
	x := svc("x", numbered("p%[1]d=%[1]d:%[1]d/udp", 31000, 400), "expose: true").with(servedAt("udp://192.0.2.1:30999"))
	if served := len(outcomeOf(planAll(sized(1024), given(x)), "x").Frontends); served != 294 {
		t.Errorf("%d ports are served", served)
	}
}

func TestBudgetsCountOnlyTunnelsThatFit(t *testing.T) {
	p := planAll(sized(1024), given(
		withPorts("games", 1000, 294, "udp").with(holding(numbered("%d/udp", 1000, 294))).with(createdIn(2020)),
		svc("tunnels", numbered("p%[1]d=%[1]d", 1, 4096), "expose: Tunneling").with(createdIn(2021)),
		withPorts("small", 53, 1, "udp").with(createdIn(2022)),
		withPorts("large", 2000, 200, "tcp").with(createdIn(2023))))
	// The tunnels that are served leave room for 105 more ports of a large Service.
	if small, large := len(outcomeOf(p, "small").Frontends), len(outcomeOf(p, "large").Frontends); small != 1 || large == 0 || large == 200 {
		t.Errorf("later Services have %d and %d ports", small, large)
	}
}

func TestBudgetsChargeNewNamesAndTunnelsAfterOlderPorts(t *testing.T) {
	games := withPorts("games", 1000, 294, "udp").with(createdIn(2020))
	for _, mode := range []string{"SNI", "Tunneling"} {
		objects := given(games)
		for i := range 5 {
			objects = append(objects, svc(fmt.Sprint("new", i), "443", "expose: "+mode, fmt.Sprintf("hostnames: h%d.example.com", i)).with(createdIn(2021)))
		}
		if served := len(outcomeOf(planAll(sized(1024), objects), "games").Frontends); served != 294 {
			t.Errorf("%s leaves the older Service %d ports", mode, served)
		}
	}
}

func TestBudgetsKeepServedNames(t *testing.T) {
	config := sized(1024)
	withPolicy()(&config)
	x := func(names string) api[*corev1.Service] {
		return svc("x", "80", "expose: SNI", "source-ranges: "+numbered("2001:db8::%d", 0, 256), "hostnames: "+names)
	}
	const two, three = "b.example.com, c.example.com", "a.example.com, b.example.com, c.example.com"
	for name, objects := range map[string][]object{
		"an inherited deny range": given(ns("shop", "deny-ranges: 192.0.2.0/24"), x(two)),
		"a new name":              given(ns("shop"), x(three).with(holding(two))),
		"a name not allowed":      given(ns("shop", "allowed-hostnames: "+two), x(three)),
		"a lost name":             given(ns("shop"), x(three), svc("y", "80", "expose: SNI", "hostnames: a.example.com").with(holding("a.example.com"))),
	} {
		o := outcomeOf(planAll(config, objects), "x")
		objects[1].(api[*corev1.Service]).with(holding(claimsOf(o)))
		want := []string{"b.example.com", "c.example.com"}
		if first, second := openNames(o), openNames(outcomeOf(planAll(config, objects), "x")); !slices.Equal(first, want) || !slices.Equal(second, want) {
			t.Errorf("%s: %v are served, and %v once the status is written", name, first, second)
		}
	}
}

func TestBudgetsInProbeMode(t *testing.T) {
	for _, c := range []struct {
		ports, pods, served int
		interval            time.Duration
		says                string
	}{
		{ports: 20, pods: 100, served: 20, interval: time.Second},
		{ports: 20, pods: 200, served: 20, interval: 2 * time.Second, says: "pods are checked every 2s"},
		{ports: 100, pods: 500, served: 15, interval: 4 * time.Second, says: "ports times pods may be 7600"},
	} {
		x := withPorts("x", 1000, c.ports, "tcp", "active: probe", "health-check: tcp;interval=1s")
		o := outcomeOf(planAll(sized(1024), given(x, podsOf("x", 1000, c.ports, c.pods))), "x")
		for i, b := range o.Backends {
			want := 0
			if i < c.served {
				want = c.pods
			}
			if len(b.Endpoints) != want || b.HealthCheck.Interval != c.interval {
				t.Errorf("%+v: port %d has %d pods, checked every %v", c, i, len(b.Endpoints), b.HealthCheck.Interval)
			}
		}
		if problems := fmt.Sprint(o.Problems); !strings.Contains(problems, c.says) || c.says == "" && o.Problems != nil {
			t.Errorf("%+v: the problems are %s", c, problems)
		}
	}
}

func TestBudgetsKeepMorePortsThanAPlainMessageLists(t *testing.T) {
	x := svc("x", numbered("p%[1]d=%[1]d:%[1]d/tcp", 10000, 4096), "expose: true").with(createdIn(2022))
	message := claimsOf(outcomeOf(planAll(sized(1024), given(x)), "x"))
	p := planAll(sized(1024), given(x.with(holding(message)), withPorts("older", 1000, 300, "udp").with(createdIn(2020))))
	if served := len(outcomeOf(p, "x").Frontends); served != 4096 || len(message) > model.MaxMessage {
		t.Errorf("%d ports are served, with a message of %d bytes", served, len(message))
	}
}
