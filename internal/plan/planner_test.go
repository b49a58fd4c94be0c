package plan

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/model"
)

func TestOnlyReadersAreReplanned(t *testing.T) {
	config := testConfig()
	p := planAll(config, given(svc("a", "80:30080", "expose: true"), svc("b", "80", "expose: 80"), svc("c", "80", "expose: 80"), svc("idle", "80")))
	for _, step := range []struct {
		name   string
		object object
		want   []string
	}{
		{"a slice", pods("a", "80", "10.0.0.1"), []string{"shop/a"}},
		{"the same again", pods("a", "80", "10.0.0.1"), nil},
		{"an unused field", svc("a", "80:30080", "expose: true", "team.example.com/owner: x"), nil},
		{"an unexposed Service's slice", pods("idle", "80", "10.0.0.2"), nil},
		{"a contested port", svc("b", "80"), []string{"shop/b", "shop/c"}},
	} {
		p.Set(step.object.fact(&config))
		var got []string
		for _, id := range slices.SortedFunc(maps.Keys(p.dirty), Key.compare) {
			got = append(got, id.name)
		}
		if p.Flush(); !slices.Equal(got, step.want) {
			t.Errorf("%s replans %v, want %v", step.name, got, step.want)
		}
	}
}

// anyObject draws from so few names and ports that objects often refer to each other or conflict.
func anyObject(t *rapid.T) object {
	pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "") }
	name, cluster := pick("a", "b", "c", "far/a", "portico/front"), pick("", "", "", "east")
	ports := pick("80", "80:30080", "x=80, y=53/udp", "x=80:30081, y=443:30080")
	switch pick("service", "service", "service", "slice", "slice", "namespace", "other") {
	case "namespace":
		return ns(pick("shop", "far"), rapid.SliceOfN(rapid.SampledFrom([]string{
			"max-ports: 1", "max-ports: 2", "max-ports: no", "allowed-ports: 53-80", "allowed-ports: no", "allowed-hostnames: x.example.com",
			"deny-ranges: 10.0.0.0/7", "idle-timeout: 1h", "source-ranges: no",
		}), 0, 3).Draw(t, "policy")...)
	case "service":
		annotations := rapid.SliceOfN(rapid.SampledFrom([]string{
			"expose: true", "expose: 80", "expose: 53, 443", "expose: SNI, Tunneling", "expose: SNI, 80", "expose: nonsense",
			"hostnames: x.example.com", "hostnames: x=x.example.com, x=*.example.com", "source-ranges: 10.0.0.0/8", "source-ranges: no", "deny-ranges: 10.1.0.0/16",
			"pool-allow: *", "pool-allow: shop", "pool-weights: a=1, b=3", "join: shop/a", "join: shop/b;priority=1, shop/c",
			"clusters: local > *", "clusters: east", "export: true", "active: elect", "active: exclusive", "companion: c", "node-selector: edge",
		}), 0, 5).Draw(t, "annotations")
		edit := rapid.SampledFrom([]func(*corev1.Service){createdIn(2020), createdIn(2021), holding("80/tcp, x.example.com"), loadBalancer, dualStack, localTraffic})
		return svc(name, ports, annotations...).with(edit.Draw(t, "")).with(edit.Draw(t, "")).in(cluster)
	case "slice":
		list := rapid.SliceOfN(rapid.SampledFrom([]string{"10.0.0.1 pod=p node=n", "10.0.0.1 unready", "10.0.0.2 pod=q", "10.0.0.3 terminating node=n"}), 0, 3).Draw(t, "pods")
		s := pods(name, ports, list...).in(cluster)
		s.value.Name = pick("one", "two", "three") // So a slice may pass from one Service to another.
		return s
	}
	return rapid.SampledFrom(given(
		&Cluster{Name: "east", Reach: ReachPod, State: model.Synced}, &Cluster{Name: "east", Reach: ReachNodePort, State: model.Stale},
		&Cluster{Name: "east", State: model.Expired}, elected(name, "p=10.0.0.1:80"), elected(name, "q=10.0.0.2:80", "p=10.0.0.1:80"),
		node("n", "192.0.2.1").in(cluster), node("n", "192.0.2.2").in(cluster).with(func(n *corev1.Node) { n.Labels = map[string]string{"edge": ""} }),
	)).Draw(t, "")
}

// Any history ends in the Outcomes and resources of its last state planned from
// scratch, and deleting everything leaves nothing.
func TestHistoryDoesNotMatter(t *testing.T) {
	const histories, steps = 30, 120
	history := rapid.SliceOfN(rapid.Custom(anyObject), steps, steps)
	for seed := range histories {
		config := testConfig()
		config.NodeName = []string{"", "n"}[seed%2]
		if seed%3 == 0 {
			withPolicy("max-ports=3", "deny-ranges=10.2.0.0/16")(&config)
		}
		p, world, reported := New(config), map[Key]object{}, map[model.Name]*model.Outcome{}
		served := newServed(t, config)
		flush := func() {
			_, changes := p.Flush()
			served.apply(changes)
			for _, c := range changes {
				if c.Old != reported[c.Service] {
					t.Fatalf("seed %d: the change of %s does not start from the last one", seed, c.Service)
				}
				if reported[c.Service] = c.New; c.New == nil {
					delete(reported, c.Service)
				}
			}
		}
		for i, o := range history.Example(seed) {
			id, fact := o.fact(&config)
			// No Lease is lost, since the planner remembers the record of a lost Lease on purpose.
			if world[id] = o; (i+seed)%7 == 0 && id.kind != leaseObject {
				delete(world, id)
				fact = nil
			}
			if p.Set(id, fact); i%3 != 0 {
				flush()
			}
			if i%20 != 19 {
				continue
			}
			flush()
			scratch := planAll(config, slices.Collect(maps.Values(world)))
			sum := slices.SortedFunc(maps.Values(reported), func(a, b *model.Outcome) int { return a.Service.Compare(b.Service) })
			if diff := diffOutcomes(scratch.Outcomes(), p.Outcomes()) + diffOutcomes(scratch.OnNode(), sum); diff != "" {
				t.Fatalf("seed %d, step %d: -from scratch +step by step:\n%s", seed, i, diff)
			}
			fresh := newServed(t, config)
			for _, o := range scratch.OnNode() {
				fresh.apply([]model.Change{{Service: o.Service, New: o}})
			}
			if diff := cmp.Diff(fresh.bytes, served.bytes); diff != "" {
				t.Fatalf("seed %d, step %d: the resources differ:\n%s", seed, i, diff)
			}
			if err := checkDistinct(sum); err != nil {
				t.Fatalf("seed %d, step %d: %v", seed, i, err)
			}
		}
		for id := range world {
			p.Set(id, nil)
		}
		if flush(); len(reported)+len(p.facts)+len(p.byTopic)+len(p.readers)+len(p.plans)+len(p.quotas.excess) > 0 {
			t.Fatalf("seed %d: something is left: %+v", seed, p)
		}
	}
}

// served is what Envoy has been given, by type and name.
type served struct {
	t          *testing.T
	translator *envoy.Translator
	bytes      map[string]string
}

func newServed(t *testing.T, c Config) *served {
	s := &served{t, envoy.NewTranslator(envoy.Options{SNIPort: c.SNIPort, TunnelPort: c.TunnelPort, StatsPort: 8002, AdminPort: 9001}), map[string]string{}}
	s.apply(nil)
	return s
}

func (s *served) apply(changes []model.Change) {
	resources, faults := s.translator.Apply(changes)
	if len(faults) > 0 {
		s.t.Fatal(faults)
	}
	for _, r := range slices.Concat(resources, s.translator.Tunnels(), s.translator.SNI()) {
		encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(r.Message)
		if s.bytes[r.Type+r.Name] = string(encoded); r.Message == nil {
			delete(s.bytes, r.Type+r.Name)
		} else if err != nil {
			s.t.Fatal(err)
		}
	}
}

// checkDistinct makes sure that no port, hostname or resource name is given twice.
func checkDistinct(outcomes []*model.Outcome) error {
	var all []string
	for _, o := range outcomes {
		for _, f := range o.Frontends {
			for _, r := range f.Routes {
				all = append(all, f.Port.String()+" "+r.Host, "listener "+f.Name+" "+r.Host)
			}
		}
		for _, b := range o.Backends {
			all = append(all, "cluster "+b.Name)
		}
	}
	if slices.Sort(all); len(slices.Compact(slices.Clone(all))) != len(all) {
		return fmt.Errorf("something is given twice among %q", all)
	}
	return nil
}
