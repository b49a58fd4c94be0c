package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

const activeCondition = "portico/Active"

// replicas are Porticos with an Envoy each.
type replicas []*rig.Portico

// startReplicas starts one for each Options. Their Envoys drain for ten minutes,
// so whatever closes a connection, it is not that.
func startReplicas(t *testing.T, env *rig.Env, options ...rig.Options) (all replicas) {
	for _, o := range options {
		all = append(all, env.Portico(o))
	}
	for _, p := range all {
		p.WaitReady()
		rig.StartEnvoy(t, p.Bootstrap(), "--drain-time-s", "600").WaitLive()
	}
	return all
}

// hold waits until every replica leads to the pod alone, and holds a connection
// through each.
func (all replicas) hold(t *testing.T, s *rig.Service, pod rig.Backend) (held []*rig.Held) {
	t.Helper()
	for _, p := range all {
		rig.Reaches(t, p.At(s.NodePort()), pod)
		held = append(held, rig.Hold(t, p.At(s.NodePort())))
	}
	return held
}

func (all replicas) deny(t *testing.T, s *rig.Service) {
	t.Helper()
	for _, p := range all {
		rig.Denied(t, p.At(s.NodePort()))
	}
}

func waitAllClosed(held []*rig.Held) {
	for _, h := range held {
		h.WaitClosed()
	}
}

// pingPastACutOff uses connections for longer than it takes to cut them off.
func pingPastACutOff(held []*rig.Held) error {
	for range 20 {
		time.Sleep(100 * time.Millisecond)
		for _, h := range held {
			if err := h.Ping(); err != nil {
				return fmt.Errorf("the connection to %s is cut: %w", h.Pod, err)
			}
		}
	}
	return nil
}

func stayOpen(t *testing.T, held []*rig.Held) {
	t.Helper()
	rig.Must(t, pingPastACutOff(held))
}

func activeService(env *rig.Env, name, mode string, options ...rig.ServiceOption) *rig.Service {
	return env.Service(name, append([]rig.ServiceOption{rig.Expose("true"), rig.Annotate("portico/active", mode)}, options...)...)
}

func selectsPrimary(s *corev1.Service) { s.Spec.Selector["role"] = "primary" }
func primary(p *corev1.Pod)            { p.Labels["role"] = "primary" }

// electionOf returns the Lease that records a Service's election, or nil.
func electionOf(env *rig.Env, s *rig.Service) *coordinationv1.Lease {
	var leases coordinationv1.LeaseList
	env.AtHome().List(&leases)
	for _, l := range leases.Items {
		if strings.Contains(l.Annotations["portico/record"], `"`+s.String()+`"`) {
			return &l
		}
	}
	return nil
}

func TestActivePassive(t *testing.T) {
	t.Parallel()
	root := rig.New(t)
	options := rig.Options{Rights: rig.WithStatus(companionRights()...)}
	both := startReplicas(t, root, options, options)
	for name, test := range map[string]func(*testing.T, *rig.Env, replicas){
		"elect":                  testElect,
		"prefer":                 testPrefer,
		"all ports and families": testOnePodForEverything,
		"between slices":         testMoveBetweenSlices,
		"damaged Lease":          testDamagedLease,
		"edited setting":         testSwitchAfterAnEdit,
		"exclusive":              testExclusive,
		"probe":                  testProbe,
		"companion":              testCompanion,
		"PostgreSQL":             testPostgreSQL,
	} {
		root.Parallel(t, name, func(t *testing.T, env *rig.Env) { test(t, env, both) })
	}
}

func testElect(t *testing.T, env *rig.Env, both replicas) {
	c, b := env.Pod("elect-c", "elect"), env.Pod("elect-b", "elect")
	s := env.Service("elect", rig.Expose("true"))
	for _, p := range both {
		rig.Reaches(t, p.At(s.NodePort()), b, c)
	}
	s.Edit(rig.Annotate("portico/active", "elect"))
	idle, busy := both.hold(t, s, b), both.hold(t, s, b)
	s.WaitCondition(activeCondition, "Elected", "elect-b is active, with 1 standby")

	a := env.Pod("elect-a", "elect")
	s.WaitCondition(activeCondition, "Elected", "elect-b is active, with 2 standbys")
	a.Delete()
	s.WaitCondition(activeCondition, "Elected", "elect-b is active, with 1 standby")
	stayOpen(t, slices.Concat(idle, busy))

	b.SetReady(false)
	for _, h := range busy {
		rig.Becomes(t, "whether a busy connection works", false, func() bool { return h.Ping() == nil })
	}
	waitAllClosed(idle)
	held := both.hold(t, s, c)

	b.SetReady(true)
	s.WaitCondition(activeCondition, "Elected", "elect-c is active, with 1 standby")
	both.hold(t, s, c)
	rig.Becomes(t, "the number of Elected Events", 2, func() int {
		return len(slices.DeleteFunc(s.Events(), func(e corev1.Event) bool { return e.Reason != "Elected" }))
	})

	// With no successor there is no switch, and so nothing is closed yet.
	b.SetReady(false)
	c.SetReady(false)
	s.WaitCondition(activeCondition, "NoEligiblePod")
	both.deny(t, s)
	stayOpen(t, held)
	b.SetReady(true)
	waitAllClosed(held)
	both.hold(t, s, b)

	s.Delete()
	rig.Becomes(t, "the Lease", nil, func() *coordinationv1.Lease { return electionOf(env, s) })
}

func testPrefer(t *testing.T, env *rig.Env, both replicas) {
	a, b := env.Pod("prefer-a", "prefer"), env.Pod("prefer-b", "prefer")
	s := activeService(env, "prefer", "elect")
	held := both.hold(t, s, a)
	s.Edit(rig.Annotate("portico/active-prefer", "prefer-b"))
	waitAllClosed(held)
	both.hold(t, s, b)

	b.SetReady(false)
	held = both.hold(t, s, a)
	s.WaitCondition(activeCondition, "Elected", "the preferred pod prefer-b is not ready")
	b.SetReady(true)
	waitAllClosed(held)
	held = both.hold(t, s, b)
	s.Edit(rig.Unannotate("portico/active-prefer"))
	stayOpen(t, held)
}

func testOnePodForEverything(t *testing.T, env *rig.Env, both replicas) {
	a, b := env.Pod("all-a", "all"), env.Pod("all-b", "all")
	s := activeService(env, "all", "elect", rig.Ports(rig.TCP("one", 1), rig.TCP("two", 2), rig.UDP("three", 3)),
		rig.Families(corev1.IPv6Protocol, corev1.IPv4Protocol))
	for _, pod := range []*rig.Pod{a, b} {
		for _, p := range both {
			rig.Reaches(t, p.At(uint16(s.Spec.Ports[0].NodePort)), pod)
			rig.Reaches(t, p.At(uint16(s.Spec.Ports[1].NodePort)), pod)
			rig.Reaches(t, p.At(uint16(s.Spec.Ports[2].NodePort)).UDP(), pod)
		}
		pod.Terminate()
	}
}

func testMoveBetweenSlices(t *testing.T, env *rig.Env, both replicas) {
	active, standby := rig.NewMock(t), rig.NewMock(t)
	s := activeService(env, "moving", "elect", rig.Selectorless)
	from, to := s.Slice(), s.Slice()
	var held []*rig.Held
	// In the worse order, the pod is in neither slice for a moment. A busy machine
	// can stretch that beyond what Portico waits for, and then it is tried again.
	rig.Eventually(t, func() error {
		from.Set(active.Addr)
		to.Set()
		held = both.hold(t, s, active)
		from.Set(active.Addr, standby.Addr)
		s.WaitCondition(activeCondition, "Elected", "1 standby")

		from.Set(standby.Addr)
		rig.Becomes(t, "whether the pod is reached", false, func() bool {
			pod, _ := both[0].At(s.NodePort()).Greeting()
			return active.Has(pod.Addr())
		})
		to.Set(active.Addr)
		return pingPastACutOff(held)
	})
	both.hold(t, s, active)

	to.Set()
	waitAllClosed(held)
	both.hold(t, s, standby)
}

func testDamagedLease(t *testing.T, env *rig.Env, both replicas) {
	b := env.Pod("damaged-b", "damaged")
	s := activeService(env, "damaged", "elect")
	held := both.hold(t, s, b)
	a := env.Pod("damaged-a", "damaged")
	s.WaitCondition(activeCondition, "Elected", "1 standby")
	record := electionOf(env, s).Annotations["portico/record"]

	for _, damage := range []func(*coordinationv1.Lease){
		func(l *coordinationv1.Lease) { env.Update(l, func() { l.Annotations["portico/record"] = "{not JSON" }) },
		func(l *coordinationv1.Lease) { env.Delete(l) },
	} {
		damage(electionOf(env, s))
		rig.Becomes(t, "whether the Lease is back", true, func() bool { return electionOf(env, s) != nil })
		if got := electionOf(env, s).Annotations["portico/record"]; got != record {
			t.Fatalf("the record was %s and is %s", record, got)
		}
	}
	stayOpen(t, held)
	b.SetReady(false)
	waitAllClosed(held)
	both.hold(t, s, a)
}

// This holds a limit that the docs state: should Envoy lift it, they can drop it.
func testSwitchAfterAnEdit(t *testing.T, env *rig.Env, both replicas) {
	a, b := env.Pod("edited-a", "edited"), env.Pod("edited-b", "edited")
	s := activeService(env, "edited", "elect")
	older := both.hold(t, s, a)
	s.Edit(rig.Annotate("portico/connect-timeout", "7s"))
	for _, p := range both {
		rig.Eventually(t, func() error {
			dump, err := rig.Get(fmt.Sprintf("http://127.0.0.1:%d/config_dump?resource=dynamic_active_clusters&name_regex=%s", p.EnvoyAdminPort, s.Resource()))
			if err == nil && !strings.Contains(dump, `"7s"`) {
				err = fmt.Errorf("the edit is not in %s", dump)
			}
			return err
		})
	}
	newer := both.hold(t, s, a)
	a.SetReady(false)
	waitAllClosed(newer)
	both.hold(t, s, b)
	stayOpen(t, older)
}

func testExclusive(t *testing.T, env *rig.Env, both replicas) {
	a, b := env.Pod("role-a", "role"), env.Pod("role-b", "role", primary)
	s := activeService(env, "role", "exclusive", selectsPrimary)
	held := both.hold(t, s, b)
	a.SetLabel("role", "primary")
	s.WaitCondition(activeCondition, "Ambiguous", "role-a, role-b")
	both.deny(t, s)
	stayOpen(t, held)
	b.SetLabel("role", "replica")
	waitAllClosed(held)
	both.hold(t, s, a)

	s.Edit(rig.Annotate("portico/pool-allow", "*"))
	s.WaitCondition("portico/Exposed", "InvalidAnnotation", "cannot be combined")
}

// patroni creates a pod that answers on 8008 as Patroni does for /primary.
func patroni(env *rig.Env, name, app string) (*rig.Pod, *atomic.Bool) {
	pod, leads := env.Pod(name, app), new(atomic.Bool)
	pod.HTTP(8008, func(w http.ResponseWriter, r *http.Request) {
		if !leads.Load() || r.URL.Path != "/primary" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	return pod, leads
}

var probesPrimary = rig.Annotate("portico/health-check", "http:8008/primary;timeout=3s")

func testProbe(t *testing.T, env *rig.Env, both replicas) {
	a, aLeads := patroni(env, "probe-a", "probe")
	b, bLeads := patroni(env, "probe-b", "probe")
	s := activeService(env, "probe", "probe", probesPrimary)
	s.WaitCondition(activeCondition, "NoEligiblePod", "passes")
	both.deny(t, s)

	bLeads.Store(true)
	held := both.hold(t, s, b)
	s.WaitCondition(activeCondition, "Probed", "probe-b is active, with 1 standby")
	aLeads.Store(true)
	s.WaitCondition(activeCondition, "Ambiguous")
	rig.Reaches(t, both[0].At(s.NodePort()), a, b)
	bLeads.Store(false)
	waitAllClosed(held)
	held = both.hold(t, s, a)
	s.WaitCondition(activeCondition, "Probed", "probe-a is active")

	// A pod that passes but is not ready gets nobody new, and can still be cut off.
	a.SetReady(false)
	both.deny(t, s)
	s.WaitCondition(activeCondition, "NoEligiblePod")
	held[0].Check()
	aLeads.Store(false)
	waitAllClosed(held)
}
