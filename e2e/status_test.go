package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

const (
	exposedCondition = "portico/Exposed"
	claimsCondition  = "portico/Claims"
)

// waitEvent waits for an Event of a type and reason whose message holds text.
func waitEvent(t *testing.T, s *rig.Service, kind, reason, text string) {
	t.Helper()
	rig.Eventually(t, func() error {
		events := s.Events()
		if slices.ContainsFunc(events, func(e corev1.Event) bool {
			return e.Type == kind && e.Reason == reason && strings.Contains(e.Message, text)
		}) {
			return nil
		}
		return fmt.Errorf("%s has no %s Event %s with %q among %v", s, kind, reason, text, events)
	})
}

func TestStatusGivesEveryReason(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	pod := env.Pod("a", "web")
	service := func(name, expose string, more ...rig.ServiceOption) *rig.Service {
		return env.Service(name, append([]rig.ServiceOption{rig.Selects("web"), rig.Expose(expose)}, more...)...)
	}
	chosen, held, spare := rig.Port(), rig.Port(), rig.Port()
	named := rig.Annotate("portico/hostnames", "db.example.com")
	web := service("web", fmt.Sprint("SNI,", chosen), named)
	portico := env.Portico(rig.Options{Rights: rig.WithStatus(), Args: []string{fmt.Sprint("-envoy-sni-port=", rig.Port())}})

	web.WaitCondition(exposedCondition, "Pending", "No Envoy has accepted")
	free := rig.Occupy(t, netip.AddrPortFrom(portico.Addr, held))
	portico.Envoy()
	serving := web.WaitCondition(exposedCondition, "Serving", fmt.Sprint(chosen, "/tcp"), "db.example.com")
	web.WaitCondition(claimsCondition, "Held", fmt.Sprint(chosen), "db.example.com")
	waitEvent(t, web, corev1.EventTypeNormal, "Serving", serving.Message)

	blocked := service("blocked", fmt.Sprint(held, ",", spare))
	for _, tt := range []struct {
		service      *rig.Service
		reason, text string
	}{
		{service("empty", "true", rig.Selects("nobody")), "NoReadyEndpoints", "selector"},
		{service("invalid", "true", rig.Annotate("portico/source-ranges", "10.0.0.0/99")), "InvalidAnnotation", "10.0.0.0/99"},
		{service("internal", "true", rig.ClusterIP), "NotNodePort", "ClusterIP"},
		{service("tunnel", "Tunneling"), "ModeDisabled", "-envoy-tunneling-port"},
		{service("same-port", fmt.Sprint(chosen)), "PortInUse", fmt.Sprint(chosen)},
		{service("reserved", fmt.Sprint(portico.StatsPort)), "PortReserved", fmt.Sprint(portico.StatsPort)},
		{service("same-name", "SNI", named), "HostnameInUse", "db.example.com"},
		{service("sctp", "true", rig.Ports(corev1.ServicePort{Port: 80, Protocol: corev1.ProtocolSCTP})), "UnsupportedProtocol", "only TCP and UDP"},
		{blocked, "BindFailed", fmt.Sprintf("Not affected: %d/tcp", spare)},
	} {
		if c := tt.service.WaitCondition(exposedCondition, tt.reason, tt.text); c.Status != metav1.ConditionFalse {
			t.Errorf("%s: %+v", tt.service, c)
		}
		waitEvent(t, tt.service, corev1.EventTypeWarning, tt.reason, tt.text)
	}
	rig.Reaches(t, portico.At(spare), pod)
	free()

	// When kubectl returns, the very first connection works.
	fresh := service("fresh", "true")
	if r := env.Kubectl("wait", "--for=condition="+exposedCondition, "svc/fresh", "--timeout="+rig.Patience.String()); r.Code != 0 {
		t.Fatal(r.Stderr)
	}
	rig.Hold(t, portico.At(fresh.NodePort())).Check()

	// A misspelt key is a warning. The condition stays true, and so keeps its time.
	web.Edit(rig.Annotate("portico/idle-timout", "1h"))
	warned := web.WaitCondition(exposedCondition, "Serving", "did you mean portico/idle-timeout?")
	if !warned.LastTransitionTime.Equal(&serving.LastTransitionTime) {
		t.Errorf("the time of transition moved from %s to %s", serving.LastTransitionTime, warned.LastTransitionTime)
	}
	waitEvent(t, web, corev1.EventTypeWarning, "UnknownAnnotation", "portico/idle-timeout")

	blocked.WaitCondition(exposedCondition, "Serving")
	rig.Hold(t, portico.At(held)).Check()
}

func TestStatusIsQuietAndSurvivesRestarts(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	a, b := env.Pod("a", "web"), env.Pod("b", "web")
	port := rig.Port()
	older := env.Service("older", rig.Selects("web"), rig.Expose("true"))
	// Creation times are in whole seconds.
	time.Sleep(time.Until(older.CreationTimestamp.Add(time.Second)))
	web := env.Service("web", rig.Expose(fmt.Sprint(port)))
	leaver := env.Service("leaver", rig.Selects("web"), rig.Expose(fmt.Sprint(rig.Port())))
	env.UpdateStatus(leaver.Service, func() {
		meta.SetStatusCondition(&leaver.Status.Conditions, metav1.Condition{Type: "example.com/Other", Status: metav1.ConditionTrue, Reason: "Theirs"})
	})
	misspelt := env.Service("misspelt", rig.Annotate("portico/exposed", "true"))

	api := env.APIProxy()
	portico := env.Portico(rig.Options{API: api, Rights: rig.WithStatus(rig.May("get", "events"))})
	envoy := portico.Envoy()
	for _, s := range []*rig.Service{older, web, leaver} {
		waitEvent(t, s, corev1.EventTypeNormal, "Serving", "")
	}
	waitEvent(t, misspelt, corev1.EventTypeWarning, "UnknownAnnotation", "did you mean portico/expose?")
	written := len(api.Writes())

	for range 3 {
		b.SetReady(false)
		rig.Reaches(t, portico.At(port), a)
		b.SetReady(true)
		rig.Reaches(t, portico.At(port), a, b)
	}
	envoy.Restart()
	envoy.WaitLive()
	portico.Restart()
	rig.Becomes(t, "terms as leader", 2, func() int { return len(portico.Lines("this replica leads")) })
	rig.Consistently(t, 3*time.Second, func() error {
		if extra := api.Writes()[written:]; len(extra) > 0 {
			return fmt.Errorf("churn and restarts wrote %v", extra)
		}
		return nil
	})

	// While Portico is down, one Service opts out and an older one asks for a live port.
	portico.Kill()
	leaver.Edit(rig.Unannotate("portico/expose"))
	older.Edit(rig.Expose(fmt.Sprint(port)))
	portico.Start()
	older.WaitCondition(exposedCondition, "PortInUse", fmt.Sprint(port))
	leaver.WaitCondition(exposedCondition, "")
	if left := leaver.Refresh().Status.Conditions; len(left) != 1 || left[0].Reason != "Theirs" {
		t.Errorf("the Service that opted out has %+v", left)
	}
	if c := web.Condition(exposedCondition); c.Reason != "Serving" {
		t.Errorf("the holder of the port has %+v", c)
	}
	web.Delete()
	older.WaitCondition(exposedCondition, "Serving", fmt.Sprint(port))
}

func TestStatusIsSkippedWithoutPermission(t *testing.T) {
	t.Parallel()
	for resource, rights := range map[string][]rig.Right{
		"leases":          rig.ReadOnly(),
		"services/status": rig.ReadOnly(rig.May("get,list,watch,create,update", "leases").AtHome()),
	} {
		t.Run(resource, func(t *testing.T) {
			t.Parallel()
			env := rig.New(t)
			pod := env.Pod("a", "web")
			web := env.Service("web", rig.Expose("true"))
			env.Service("other", rig.Expose("true"))
			portico := env.Portico(rig.Options{Rights: rights})
			portico.Envoy()

			portico.WaitLog("cannot write the status of Services", resource)
			rig.Reaches(t, portico.At(web.NodePort()), pod)
			// That is long enough for Portico to look for the permission again.
			rig.Consistently(t, 6*time.Second, func() error {
				if lines := portico.Lines("cannot write"); len(lines) != 1 {
					return errors.New(strings.Join(lines, "\n"))
				}
				return nil
			})
		})
	}
}
