package plan

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/cost"
	"github.com/portico-proxy/portico/internal/model"
)

func sized(mebibytes int64) Config {
	config := testConfig()
	config.Envoy = cost.Envoy{Memory: mebibytes << 20, Workers: 2}
	return config
}

// numbered joins n items that are made from consecutive numbers.
func numbered(format string, first, n int) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, first+i)
	}
	return strings.Join(items, ",")
}

// withPorts makes a Service with a run of chosen ports.
func withPorts(name string, first, n int, protocol string, annotations ...string) api[*corev1.Service] {
	return svc(name, numbered("p%[1]d=%[1]d/"+protocol, first, n), append(annotations, fmt.Sprintf("expose: %d-%d", first, first+n-1))...)
}

func podsOf(service string, firstPort, ports, n int) object {
	list := make([]string, n)
	for i := range list {
		list[i] = fmt.Sprintf("10.0.%d.%d", i/250, i%250+1)
	}
	return pods(service, numbered("p%[1]d=%[1]d/tcp", firstPort, ports), list...)
}

func outcomeOf(p *Planner, name string) *model.Outcome {
	return p.plans[Key{serviceObject, "", "shop/" + name}].outcome
}

// overBudget returns the messages of that reason, with "warning: " before a warning's.
func overBudget(o *model.Outcome) string {
	var messages []string
	for _, p := range o.Problems {
		if p.Reason == model.OverBudget {
			messages = append(messages, when(p.Warning, "warning: ")+p.Message)
		}
	}
	return strings.Join(messages, "\n")
}

func TestWhatOneServiceMayTake(t *testing.T) {
	ranges := "source-ranges: " + numbered("2001:db8::%d", 0, 256)
	for name, c := range map[string]struct {
		mebibytes    int64
		objects      []object
		routes, pods int // the routes that lead somewhere, and the pods of the first port
		message      string
	}{
		"a thousand ports":      {1024, given(withPorts("x", 1000, 1000, "tcp")), 1000, 0, ""},
		"a thousand pods":       {1024, given(withPorts("x", 1000, 1, "tcp", "health-check: tcp"), podsOf("x", 1000, 1, 1000)), 1, 1000, ""},
		"256 names":             {1024, given(svc("x", "80", "expose: SNI", "hostnames: "+numbered("h%d.example.com", 0, 256))), 256, 0, ""},
		"no budgets":            {0, given(withPorts("x", 1000, 1000, "udp")), 1000, 0, ""},
		"too many ports":        {16, given(withPorts("x", 1000, 100, "tcp")), 66, 0, "1066/tcp, 1067/tcp"},
		"too many UDP ports":    {1024, given(withPorts("x", 1000, 1000, "udp")), 294, 0, "the 341 MiB"},
		"too many tunnels":      {1024, given(svc("x", numbered("p%[1]d=%[1]d", 1, 1000), "expose: Tunneling")), 835, 0, "the tunnels to 836/tcp"},
		"too many elected":      {1024, given(withPorts("x", 1000, 102, "tcp", "active: elect")), 101, 0, "may have 101 ports"},
		"ports times pods":      {16, given(withPorts("x", 1000, 20, "tcp"), podsOf("x", 1000, 20, 100)), 20, 74, "warning: each port leads to only 74"},
		"too many checks":       {1024, given(withPorts("x", 1000, 200, "tcp", "health-check: tcp"), podsOf("x", 1000, 200, 25)), 200, 25, "warning: pods are checked every 8s"},
		"names times ranges":    {1024, given(svc("x", "80", "expose: SNI", ranges, "hostnames: "+numbered("h%d.example.com", 0, 16))), 2, 0, "more are not served: the Service needs 4096 filter chains"},
		"held ports come first": {16, given(withPorts("x", 1000, 67, "tcp").with(holding("1066/tcp"))), 66, 0, "1065/tcp is not served"},
		"two ports too many":    {16, given(withPorts("x", 1000, 68, "tcp")), 66, 0, "1066/tcp, 1067/tcp are not served"},
	} {
		t.Run(name, func(t *testing.T) {
			o := outcomeOf(planAll(sized(c.mebibytes), c.objects), "x")
			routes := 0
			for _, f := range o.Frontends {
				routes += len(filter(f.Routes, func(r model.Route) bool { return r.Backend != "" }))
			}
			message := overBudget(o)
			if pods := len(o.Backends[0].Endpoints); routes != c.routes || pods != c.pods || !strings.Contains(message, c.message) || (message == "") != (c.message == "") {
				t.Errorf("%d routes, %d pods and %q; want %d, %d and %q", routes, pods, message, c.routes, c.pods, c.message)
			}
		})
	}
}

func TestANameOverBudgetStaysHeldAndClosed(t *testing.T) {
	x := svc("x", "80", "expose: SNI", "source-ranges: "+numbered("2001:db8::%d", 0, 512), "hostnames: a.example.com, b.example.com")
	o := outcomeOf(planAll(sized(1024), given(x)), "x")
	held, _ := o.Conditions.Get(model.Claims)
	if last := o.Frontends[0].Routes[1]; last.Host != "b.example.com" || last.Backend != "" || held.Message != "a.example.com, b.example.com" {
		t.Errorf("the second route is %v, and the claims are %q", last, held.Message)
	}
}

func TestTheSubsetOfPods(t *testing.T) {
	addressesOf := func(b model.Backend) map[netip.Addr]bool {
		all := map[netip.Addr]bool{}
		for _, e := range b.Endpoints {
			all[e.Address.Addr()] = true
		}
		return all
	}
	backends := func(pods int, annotations ...string) []model.Backend {
		return outcomeOf(planAll(sized(6), given(withPorts("x", 1000, 20, "tcp", annotations...), podsOf("x", 1000, 20, pods))), "x").Backends
	}
	before, after, used := backends(20), backends(21), map[netip.Addr]bool{}
	for i := range before {
		kept, now := addressesOf(before[i]), addressesOf(after[i])
		maps.Copy(used, kept)
		if maps.DeleteFunc(kept, func(a netip.Addr, _ bool) bool { return now[a] }); len(kept) > 1 || len(now) != 10 {
			t.Errorf("one more pod takes %d from port %d, which has %d", len(kept), i, len(now))
		}
	}
	if len(used) != 20 {
		t.Errorf("only %d of the pods get traffic", len(used))
	}
	if hashed := backends(20, "balance: source-ip"); !maps.Equal(addressesOf(hashed[0]), addressesOf(hashed[1])) {
		t.Error("under source-ip, two ports have different pods")
	}
}

func TestASubsetKeepsTiersAndShares(t *testing.T) {
	var all []model.Endpoint
	add := func(member string, tier uint16, pods int) {
		for range pods {
			address := netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(len(all))}), 80)
			all = append(all, model.Endpoint{Address: address, Tier: tier, Weight: 1, Origin: model.Origin{Service: model.Name{Name: member}}})
		}
	}
	add("main", 0, 90)
	add("canary", 0, 10)
	add("standby", 1, 1)
	weights := map[string]uint32{}
	for _, e := range stableSubset(all, 9, "", nil) {
		weights[e.Origin.Service.Name] += e.Weight
	}
	if weights["main"] != 9*weights["canary"] || weights["canary"] == 0 || weights["standby"] == 0 {
		t.Errorf("the weights are %v", weights)
	}
}

func TestTheSharedUDPBudget(t *testing.T) {
	config := sized(64)
	p := New(config)
	set := func(o object) { p.Set(o.fact(&config)); p.Flush() }
	served := func(name string) int { return len(outcomeOf(p, name).Frontends) }
	// record does what the status controller does.
	record := func(s api[*corev1.Service]) {
		held, _ := outcomeOf(p, s.value.Name).Conditions.Get(model.Claims)
		set(s.with(holding(held.Message)))
	}

	games := svc("games", numbered("p%[1]d=%[1]d:%[1]d/udp", 31000, 40), "expose: true").with(createdIn(2022))
	set(games)
	record(games)
	first := served("games")
	if first != 23 {
		t.Fatalf("%d of the ports are served", first)
	}
	older := withPorts("older", 1000, 40, "udp").with(createdIn(2020))
	set(older)
	if served("games") != first || served("older") != 0 {
		t.Errorf("an older newcomer has %d ports, and leaves %d", served("older"), served("games"))
	}
	set(withPorts("dns", 53, 1, "udp").with(createdIn(2023)))
	if served("dns") != 1 {
		t.Error("a large Service shuts a small one out")
	}
	large := withPorts("large", 2000, 200, "tcp").with(createdIn(2024))
	set(large)
	for i := range 6 {
		set(withPorts(fmt.Sprint("large-", i), 10000+200*i, 200, "tcp").with(createdIn(2025 + i)))
	}
	if served("large") != 200 || served("large-5") != 0 || served("games") != first {
		t.Errorf("as TCP ports fill the budget, the first have %d and the last %d", served("large"), served("large-5"))
	}

	p.Set(podsOf("large", 2000, 1, 1).fact(&config))
	if len(p.dirty) != 1 || p.udp.stale {
		t.Errorf("a change of pods replans %v", p.dirty)
	}
	id, _ := games.fact(&config)
	p.Set(id, nil)
	if p.Flush(); served("older") != first {
		t.Errorf("%d ports are served once there is room", served("older"))
	}
}

func TestPortsThatAreNotAllowedTakeNoRoom(t *testing.T) {
	config := sized(64)
	withPolicy()(&config)
	p := planAll(config, given(ns("shop"), ns("far"), withPorts("far/x", 1000, 40, "udp").with(createdIn(2020)), withPorts("x", 2000, 20, "udp").with(createdIn(2021))))
	before := len(outcomeOf(p, "x").Frontends)
	p.Set(ns("far", "allowed-ports: none").fact(&config))
	if p.Flush(); before != 0 || len(outcomeOf(p, "x").Frontends) != 20 {
		t.Errorf("%d ports are served, and then %d", before, len(outcomeOf(p, "x").Frontends))
	}
}

func TestBudgetsDoNotDependOnHistory(t *testing.T) {
	config, random, limited := sized(32), rand.New(rand.NewPCG(1, 2)), 0
	p, world := New(config), map[Key]object{}
	for range 80 {
		n := random.IntN(6)
		s := withPorts(fmt.Sprint("s", n), 1000+100*n, 1+random.IntN(20), []string{"udp", "tcp"}[random.IntN(2)]).
			with(createdIn(2020 + random.IntN(3))).with(holding(numbered("%d/udp", 1000+100*n, random.IntN(4))))
		id, fact := s.fact(&config)
		if world[id] = s; random.IntN(5) == 0 {
			delete(world, id)
			fact = nil
		}
		p.Set(id, fact)
		p.Flush()
		limited += len(p.udp.limited)
		fresh := planAll(config, slices.Collect(maps.Values(world)))
		if diff := cmp.Diff(fmt.Sprint(describeAll(fresh)), fmt.Sprint(describeAll(p))); diff != "" {
			t.Fatal(diff)
		}
	}
	for id := range world {
		p.Set(id, nil)
	}
	if p.Flush(); limited == 0 || len(p.facts)+len(p.udp.waiting) > 0 || p.udp.held != (udpLoad{}) || p.udp.wanted != (udpLoad{}) {
		t.Errorf("the budget applied %d times, and left %v and %+v", limited, p.facts, p.udp)
	}
}

func describeAll(p *Planner) (all [][]string) {
	for _, o := range p.Outcomes() {
		all = append(all, describe(o))
	}
	return all
}
