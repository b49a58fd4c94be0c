package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// checkAgainst has a line for each finding about an edit, and for each warning of closed connections.
func checkAgainst(p *Planner, e Edit) (lines []string) {
	k := p.config.NewCheck(e)
	k.Read(p)
	result := k.Run()[0]
	for _, f := range append(result.After.Findings, result.Closing...) {
		subject, _, _ := strings.Cut(f.Message, ";")
		lines = append(lines, fmt.Sprintf("%s at %s: %s", map[bool]string{false: "error", true: "warning"}[f.Warning], f.Field, subject))
	}
	return lines
}

func TestCheckAgainstLiveServices(t *testing.T) {
	nodePort := func(s *corev1.Service) { s.Spec.Type = corev1.ServiceTypeNodePort }
	companionOfB := func(s *corev1.Service) {
		s.Labels = map[string]string{model.CompanionLabel: "portico"}
		s.OwnerReferences = []metav1.OwnerReference{{UID: svc("b", "80").value.UID, Controller: new(true)}}
	}
	for _, row := range []struct {
		name     string
		old, new api[*corev1.Service]
		live     []object
		want     string
	}{{
		name: "an older Service takes no port from one that has no status",
		old:  svc("a", "80", "expose: 81").with(createdIn(2020)), new: svc("a", "80", "expose: 81, 82").with(createdIn(2020)),
		live: given(svc("b", "80", "expose: 82").with(createdIn(2021))),
		want: "error at portico/expose: 82/tcp is held by shop/b",
	}, {
		name: "a Service keeps a port for which another waits",
		old:  svc("a", "80", "expose: 81").with(createdIn(2020)), new: svc("a", "80", "expose: 81, 82").with(createdIn(2020)),
		live: given(svc("b", "80", "expose: 81").with(createdIn(2021))),
	}, {
		name: "a rival outside its allowed ports holds nothing",
		new:  svc("a", "80", "expose: 82"),
		live: given(ns("other", "allowed-ports: 1"), svc("other/b", "80", "expose: 82")),
	}, {
		name: "a rival past its max-ports holds nothing",
		new:  svc("a", "80", "expose: 82"),
		live: given(ns("other", "max-ports: 1"), svc("other/a", "80", "expose: 81"), svc("other/b", "80", "expose: 82")),
	}, {
		name: "a rival within its max-ports holds its port",
		new:  svc("a", "80", "expose: 82"),
		live: given(ns("other", "max-ports: 2"), svc("other/a", "80", "expose: 81"), svc("other/b", "80", "expose: 82")),
		want: "error at portico/expose: 82/tcp is held by other/b",
	}, {
		name: "max-ports counts the other Services, and a nodePort that has no number yet",
		new:  svc("a", "80", "expose: true").with(nodePort),
		live: given(ns("shop", "max-ports: 1"), svc("b", "80", "expose: 82")),
		want: "error at portico/expose: the nodePort of 80/tcp is past the limit of 1 in portico/max-ports of the Namespace shop, which counts the ports of all the namespace's Services",
	}, {
		name: "an assigned port is held",
		new:  svc("a", "80", "expose: 20001"),
		live: given(svc("b", "80", "expose: auto"), portLease(20001, 1, "b", 80)),
		want: "error at portico/expose: 20001/tcp is held by shop/b",
	}, {
		name: "an assigned port closes",
		old:  svc("a", "80", "expose: auto"), new: svc("a", "80"),
		live: given(portLease(20001, 1, "a", 80)),
		want: "warning at : this edit closes the open connections on 20001/tcp, because the Service is no longer served there",
	}, {
		name: "an assigned port whose Lease is not known closes",
		old:  svc("a", "80", "expose: auto"), new: svc("a", "80", "expose: auto", "idle-timeout: 1h"),
		want: "warning at portico/idle-timeout: this edit closes the open connections on the assigned port of 80/tcp, because portico/idle-timeout changed",
	}, {
		name: "a mistake in the Namespace is not the Service's",
		new:  svc("a", "80", "expose: 81"),
		live: given(ns("shop", "idle-timeouts: 1h")),
		want: `warning at portico/expose: "portico/idle-timeouts" of the Namespace shop is ignored`,
	}, {
		name: "a Namespace that has not been read refuses nothing",
		new:  svc("new/a", "80", "expose: 81"),
	}, {
		name: "a pool may be edited next",
		new:  svc("a", "80", "join: pool"),
		want: "warning at portico/join: there is no pool shop/pool that allows this Service",
	}, {
		name: "a pool and its member see each other",
		new:  svc("a", "80", "expose: 81", "pool-allow: shop", "pool-weights: b=1", "join: c"),
		live: given(svc("b", "80", "join: a"), svc("c", "80", "pool-allow: shop")),
	}, {
		name: "a companion's name is taken",
		new:  svc("a", "80", "companion: b"),
		live: given(svc("b", "80")),
		want: "error at portico/companion: cannot create the companion shop/b: a Service with that name already exists",
	}, {
		name: "a companion's name is that of another Service's companion",
		old:  svc("a", "80").with(createdIn(2020)), new: svc("a", "80", "companion: c").with(createdIn(2020)),
		live: given(svc("b", "80", "companion: c").with(createdIn(2021)), svc("c", "80").with(companionOfB)),
		want: "error at portico/companion: cannot create the companion shop/c: a Service with that name already exists",
	}, {
		name: "a companion that its owner has given up is about to go",
		new:  svc("a", "80", "companion: c"),
		live: given(svc("b", "80"), svc("c", "80").with(companionOfB)),
		want: "warning at portico/companion: cannot create the companion shop/c: a Service with that name already exists",
	}, {
		name: "an older Service waits for the same companion",
		new:  svc("a", "80", "companion: c"),
		live: given(svc("b", "80", "companion: c")),
		want: "error at portico/companion: shop/b wants the companion c too",
	}, {
		name: "a pod's port is reported at its own annotation",
		new:  svc("a", "80", "expose: 81", "expose-pods: 30000-30001, 90-91"),
		live: given(svc("b", "80", "expose: 91")),
		want: "error at portico/expose-pods: 30000/tcp, 30001/tcp is reserved\nerror at portico/expose-pods: 91/tcp is held by shop/b",
	}} {
		t.Run(row.name, func(t *testing.T) {
			config := testConfig()
			autoPorts(20000, 20009, withPolicy())(&config)
			live := append(given(ns("shop")), row.live...)
			if row.old.value != nil {
				live = append(live, row.old)
			}
			p := planAll(config, live)
			got := checkAgainst(p, Edit{Old: row.old.value, New: row.new.value})
			if diff := cmp.Diff(row.want, strings.Join(got, "\n")); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
			if changes, _ := p.Flush(); changes != nil {
				t.Errorf("the check changed the plan of %s", changes[0].Service)
			}
		})
	}
}

// crowdedPlanner has so many exposed Services, each with a pod, in one namespace.
func crowdedPlanner(services int) *Planner {
	var objects []object
	for i := range services {
		name := fmt.Sprint("s", i)
		objects = append(objects, svc(name, "80", fmt.Sprint("expose: ", 10000+i)), pods(name, "80", "10.0.0.1"))
	}
	return planAll(testConfig(), objects)
}

var contestedEdit = Edit{Old: svc("s0", "80", "expose: 10000").value, New: svc("s0", "80", "expose: 10000, 10001").value}

func TestCheckCopiesOnlyItsRivals(t *testing.T) {
	p := crowdedPlanner(100)
	k := p.config.NewCheck(contestedEdit)
	k.Read(p)
	if found := k.Run()[0].After.Findings; len(k.facts) != 1 || len(found) != 1 || found[0].Reason != model.PortInUse {
		t.Errorf("it copied %d Facts, and found %v", len(k.facts), found)
	}
}

// Only Read runs on the planner's goroutine.
func BenchmarkCheck(b *testing.B) {
	for _, services := range []int{10, 10000} {
		p := crowdedPlanner(services)
		b.Run(fmt.Sprint("read/", services), func(b *testing.B) {
			k := p.config.NewCheck(contestedEdit)
			for b.Loop() {
				clear(k.facts)
				k.Read(p)
			}
		})
		b.Run(fmt.Sprint("whole/", services), func(b *testing.B) {
			for b.Loop() {
				checkAgainst(p, contestedEdit)
			}
		})
	}
}
