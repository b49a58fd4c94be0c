package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
)

const (
	degradedCondition = "portico/Degraded"
	addressCondition  = "portico/Address"
)

// tenant may read the Services and Events of one namespace, and nothing else.
type tenant struct{ client.Client }

func newTenant(t *testing.T, env *rig.Env) tenant {
	c, err := client.New(env.Account(rig.May("get", "services"), rig.May("list", "events")).Config(), client.Options{})
	rig.Must(t, err)
	return tenant{c}
}

// sees waits for a condition with a reason and some texts, or for none if the reason is empty.
func (c tenant) sees(t *testing.T, s *rig.Service, kind, reason string, texts ...string) {
	t.Helper()
	rig.Eventually(t, func() error {
		var service corev1.Service
		rig.Must(t, c.Get(t.Context(), client.ObjectKeyFromObject(s.Service), &service))
		found := meta.FindStatusCondition(service.Status.Conditions, kind)
		if found == nil && reason == "" || found != nil && found.Reason == reason &&
			!slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(found.Message, text) }) {
			return nil
		}
		return fmt.Errorf("%s has %+v, want %q with %q", s, found, reason, texts)
	})
}

func (c tenant) warnings(t *testing.T, s *rig.Service, reason string) (messages []string) {
	var events corev1.EventList
	rig.Must(t, c.List(t.Context(), &events, client.InNamespace(s.Namespace)))
	for _, e := range events.Items {
		if e.InvolvedObject.Name == s.Name && e.Reason == reason && e.Type == corev1.EventTypeWarning {
			messages = append(messages, e.Message)
		}
	}
	return messages
}

func targetPort(port int32) rig.ServiceOption {
	return func(s *corev1.Service) { s.Spec.Ports[0].TargetPort = intstr.FromInt32(port) }
}

// All the failing traffic goes to the replica that does not lead.
func TestATenantIsToldWhenClientsFail(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	team, options := newTenant(t, env), rig.Options{Rights: rig.WithStatus(rig.May("get", "events"))}
	leader := env.Portico(options)
	waitLeader(t, env, leader)
	follower := env.Portico(options)

	good, closed, sick, hole := env.Pod("good", "good"), env.Pod("closed", "refusing"), env.Pod("sick", "sick"), rig.Addr()
	closed.Refuse()
	rig.Blackhole(t, hole)
	var cured atomic.Bool
	sick.HTTP(8008, func(w http.ResponseWriter, _ *http.Request) {
		if !cured.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	exposed := rig.Expose("true")
	refusing := env.Service("refusing", exposed)
	misdirected := env.Service("misdirected", exposed, rig.Selects("good"), targetPort(1))
	silent := env.Service("silent", exposed, rig.Selects("good"), rig.Ports(rig.UDP("udp", 53)), targetPort(1))
	dropped := env.Service("dropped", exposed, rig.Selectorless)
	policy := dropped.Slice(hole)
	capped := env.Service("capped", exposed, rig.Selects("good"), rig.Annotate("portico/max-connections", "1"))
	unhealthy := env.Service("sick", exposed, rig.Annotate("portico/health-check", "http:8008/;interval=1s"))
	// A retry gets every client of this one past its dead pod.
	rolling := env.Service("rolling", exposed, rig.Selectorless)
	rolling.Slice(good.Addr, rig.Addr())
	idle := leader.Envoy()
	follower.Envoy()
	team.sees(t, rolling, exposedCondition, "Serving")
	rig.Reaches(t, follower.At(rolling.NodePort()), good)
	quiet, rollout := unwritten(rolling), rig.Steady(t, follower.At(rolling.NodePort()))

	team.sees(t, capped, exposedCondition, "Serving")
	var hog *rig.Conn
	rig.Eventually(t, func() (err error) { hog, err = follower.At(capped.NodePort()).Dial(); return err })
	failing := []*rig.Service{refusing, misdirected, silent, dropped, capped}
	for _, s := range failing {
		to := follower.At(s.NodePort())
		if s == silent {
			to = to.UDP()
		}
		rig.Steady(t, to)
	}
	team.sees(t, refusing, degradedCondition, "ConnectFailed", "port 80/tcp", "refuse", "closed at "+closed.Addr.String())
	team.sees(t, misdirected, degradedCondition, "ConnectFailed", "good at "+netip.AddrPortFrom(good.Addr, 1).String(), "targetPort")
	team.sees(t, silent, degradedCondition, "ConnectFailed", "port 53/udp")
	team.sees(t, dropped, degradedCondition, "ConnectTimeout", hole.String(), "network policies")
	team.sees(t, capped, degradedCondition, "AtLimit", "portico/max-connections")
	team.sees(t, unhealthy, exposedCondition, "NoHealthyEndpoints", "portico/health-check")

	// The leader's own Envoy has seen nothing, and its reports agree all the same.
	waitReport(t, leader, "status", `\d+ TCP %s .* ConnectFailed`, refusing)
	waitReport(t, leader, "explain "+dropped.String(), `Degraded True ConnectTimeout .*`)
	waitReport(t, follower, "status", `\d+ TCP %s .* [1-9]\d* AtLimit`, capped)

	steady := unwritten(refusing, unhealthy)
	follower.Restart()
	idle.Restart()
	waitInStep(t, follower, 1)
	leader.Term()
	waitLeader(t, env, follower)
	rig.Consistently(t, 11*time.Second, steady) // two readings of the counters

	closed.Start()
	misdirected.Edit(targetPort(rig.MockPort))
	silent.Edit(targetPort(rig.MockPort))
	policy.Set(good.Addr)
	capped.Edit(rig.Unannotate("portico/max-connections"))
	cured.Store(true)
	team.sees(t, unhealthy, exposedCondition, "Serving")
	for _, s := range failing {
		team.sees(t, s, degradedCondition, "")
	}
	if told := team.warnings(t, refusing, "ConnectFailed"); len(told) != 1 {
		t.Errorf("one fault gave the Events %q", told)
	}
	rollout.Check()
	rig.Must(t, quiet())
	rig.Must(t, hog.Close())
}

func TestATenantIsToldWhenTheOnlyEnvoyIsDead(t *testing.T) {
	t.Parallel()
	env, public := rig.New(t), rig.Addr()
	team, options := newTenant(t, env), rig.Options{Rights: rig.WithStatus(), Args: []string{"-publish-address=" + public.String()}}
	env.Pod("a", "web")
	web := env.Service("web", rig.Expose("5432:sql,53:dns"), rig.Ports(rig.TCP("sql", 80), rig.UDP("dns", 53)))
	waitLeader(t, env, env.Portico(options))
	envoy := env.Portico(options).Envoy()
	addresses := fmt.Sprintf("tcp://%s:5432 udp://%[1]s:53", public)
	team.sees(t, web, exposedCondition, "Serving")
	team.sees(t, web, addressCondition, "Published", addresses)

	envoy.Kill()
	team.sees(t, web, exposedCondition, "NoProxy", "may still be flowing")
	team.sees(t, web, addressCondition, "Published", addresses)
	envoy.Start()
	team.sees(t, web, exposedCondition, "Serving")
}

// The Envoy connects from another address, and Portico cannot reach its admin interface.
func TestARemoteEnvoyIsReadThroughItsStatsPort(t *testing.T) {
	t.Parallel()
	env, remote := rig.New(t), rig.Addr()
	xds := netip.AddrPortFrom(remote, rig.Port()).String()
	portico := env.Portico(rig.Options{Rights: rig.WithStatus(), Bind: []netip.Addr{remote}, Args: []string{
		"-listen-address=" + xds, "-envoy-admin-socket=@" + env.Namespace,
	}})
	pod := env.Pod("a", "web")
	_, aLeads := patroni(env, "db-a", "db")
	_, bLeads := patroni(env, "db-b", "db")
	aLeads.Store(true)
	web, db := env.Service("web", rig.Expose("true")), activeService(env, "db", "probe", probesPrimary)
	down := env.Service("down", rig.Expose("true"), rig.Selects("web"), targetPort(1))
	portico.WaitReady()
	const maxConnections = 4
	rig.StartEnvoy(t, portico.Bootstrap("-xds-address="+xds, "-envoy-admin-socket=@"+env.Namespace, fmt.Sprint("-max-connections=", maxConnections))).WaitLive()

	rig.Reaches(t, portico.At(web.NodePort()), pod)
	rig.Hold(t, portico.At(web.NodePort()))
	waitReport(t, portico, "status", `%d TCP %s 1 1 1 0 0 Serving`, web.NodePort(), web)
	rig.Steady(t, portico.At(down.NodePort()))
	down.WaitCondition(degradedCondition, "ConnectFailed", "cannot be reached. Check")
	db.WaitCondition(activeCondition, "Probed", "one pod is active, with 1 standby")
	bLeads.Store(true)
	db.WaitCondition(activeCondition, "Ambiguous")

	rig.Eventually(t, func() error {
		if c, err := portico.At(web.NodePort()).Dial(); err == nil {
			t.Cleanup(func() { _ = c.Close() })
		}
		if c := web.Condition(degradedCondition); c == nil || c.Reason != "ProxyOverloaded" {
			return fmt.Errorf("past Envoy's limit of connections, the Service has %+v", c)
		}
		return nil
	})
}

func TestEventsTellOfDeniedClientsAndOfEdits(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	team, pod := newTenant(t, env), env.Pod("a", "web")
	office, home, stranger := rig.Addr(), rig.Addr(), rig.Addr()
	ranges := func(addrs ...netip.Addr) rig.ServiceOption {
		return rig.Annotate("portico/source-ranges", strings.ReplaceAll(strings.Trim(fmt.Sprint(addrs), "[]"), " ", ","))
	}
	web, idle := env.Service("web", rig.Expose("true"), ranges(office, home)), env.Service("idle", rig.Expose("true"), rig.Selects("web"))
	db := activeService(env, "db", "elect", rig.Selects("web"))
	options := rig.Options{Rights: rig.WithStatus(rig.May("get", "events"))}
	both := []*rig.Portico{env.Portico(options), env.Portico(options)}
	var held []*rig.Held
	for _, replica := range both {
		replica.WaitReady()
		rig.StartEnvoy(t, replica.Bootstrap(), "--drain-time-s", "15")
		rig.Reaches(t, replica.At(db.NodePort()), pod)
		rig.Reaches(t, replica.At(web.NodePort()).From(home), pod)
		rig.Hold(t, replica.At(db.NodePort()))
		held = append(held, rig.Hold(t, replica.At(web.NodePort()).From(home)))
		rig.Steady(t, replica.At(web.NodePort()).From(stranger))
	}
	port := fmt.Sprint(web.NodePort(), "/tcp")
	waitEvent(t, web, corev1.EventTypeWarning, "ClientsDenied", port)

	idle.Edit(rig.Annotate("portico/idle-timeout", "1h"))
	web.Edit(ranges(office))
	db.Edit(rig.Annotate("portico/max-connections", "100"))
	waitEvent(t, web, corev1.EventTypeWarning, "ConnectionsClosing",
		fmt.Sprintf("on %s from %s/32 in 15s, when its drain time is over, because the source ranges changed", port, home))
	waitAllClosed(held)
	waitEvent(t, db, corev1.EventTypeWarning, "SettingIgnored", "because portico/max-connections changed")

	denied, closing, needless := team.warnings(t, web, "ClientsDenied"), team.warnings(t, web, "ConnectionsClosing"), team.warnings(t, idle, "ConnectionsClosing")
	if len(denied) != 1 || len(closing) != 1 || len(needless) != 0 {
		t.Errorf("two replicas wrote %q and %q, and for a Service without connections %q", denied, closing, needless)
	}
}
