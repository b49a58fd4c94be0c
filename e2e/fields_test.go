package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

func publishNotReady(s *corev1.Service) { s.Spec.PublishNotReadyAddresses = true }

// waitIgnored waits for a SettingIgnored Event that holds the text.
func waitIgnored(t *testing.T, s *rig.Service, text string) {
	t.Helper()
	rig.Eventually(t, func() error {
		if !slices.ContainsFunc(s.Events(), func(e corev1.Event) bool {
			return e.Type == corev1.EventTypeWarning && e.Reason == "SettingIgnored" && strings.Contains(e.Message, text)
		}) {
			return fmt.Errorf("%s has no warning with %q", s, text)
		}
		return nil
	})
}

func TestFailoverWithPublishNotReadyAddresses(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"endpointslices", "pods"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			env := rig.New(t)
			a, b := env.Pod("a", "db"), env.Pod("b", "db", rig.Unready)
			service := func(name string, options ...rig.ServiceOption) *rig.Service {
				return env.Service(name, append(options, rig.Expose("true"), rig.Selects("db"), publishNotReady)...)
			}
			plain := service("plain")
			elect, exclusive := service("elect", rig.Annotate("portico/active", "elect")), service("exclusive", rig.Annotate("portico/active", "exclusive"))
			probe := service("probe", rig.Annotate("portico/active", "probe"), rig.Annotate("portico/health-check", "tcp"))
			portico := env.Portico(rig.Options{Args: []string{"-backends-from=" + source}, Rights: rig.WithStatus(rig.May("get,list,watch", "pods"))})
			portico.Envoy()
			expectActive := func(pod *rig.Pod) {
				t.Helper()
				for _, s := range []*rig.Service{elect, exclusive, probe} {
					rig.Reaches(t, portico.At(s.NodePort()), pod)
				}
				rig.Reaches(t, portico.At(plain.NodePort()), a, b)
			}
			expectActive(a)
			held := []*rig.Held{rig.Hold(t, portico.At(elect.NodePort())), rig.Hold(t, portico.At(exclusive.NodePort()))}

			b.SetReady(true)
			a.SetReady(false)
			expectActive(b)
			waitAllClosed(held)

			// A terminating pod is published as ready too.
			a.SetReady(true)
			b.Terminate()
			expectActive(a)
		})
	}
	t.Run("endpoints", func(t *testing.T) {
		t.Parallel()
		env := rig.New(t)
		s := activeService(env, "db", "elect", publishNotReady)
		pod := env.Pod("a", "db", rig.Unready)
		portico := env.Portico(rig.Options{Args: []string{"-backends-from=endpoints"}, Rights: rig.WithStatus(rig.May("get,list,watch", "endpoints"))})
		portico.Envoy()
		rig.Reaches(t, portico.At(s.NodePort()), pod)
		waitIgnored(t, s, "cannot see a pod turn unready")
	})
}

func TestIgnoredFieldsAreWarnedOf(t *testing.T) {
	t.Parallel()
	const class = "portico/envoy"
	env := rig.New(t)
	pod := env.Pod("a", "web")
	portico := env.Portico(rig.Options{Rights: rig.WithStatus(), Args: []string{"-load-balancer-class=" + class, "-publish-address=192.0.2.7"}})
	envoy := portico.Envoy()

	// The API server fills in both traffic policies, the affinity's timeout and more.
	s := env.Service("web", rig.LoadBalancer(class), func(s *corev1.Service) { s.Spec.SessionAffinity = corev1.ServiceAffinityClientIP })
	s.WaitCondition("portico/Exposed", "Serving")
	if explained := portico.Ask("explain", s.String()); explained.Code != 0 || strings.Contains(explained.Stdout, "no effect") {
		t.Errorf("with only the defaults: %+v", explained)
	}
	rig.Reaches(t, portico.At(80), pod)
	held, version := rig.Hold(t, portico.At(80)), envoy.Version()

	s.Edit(rig.Expose("false"), func(s *corev1.Service) { s.Spec.LoadBalancerIP = "192.0.2.1" })
	names := &discoveryv1.EndpointSlice{
		ObjectMeta: env.Meta("names"), AddressType: discoveryv1.AddressTypeFQDN, Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"db.example.com"}}},
	}
	names.Labels = map[string]string{discoveryv1.LabelServiceName: s.Name}
	env.Create(names)
	for _, text := range []string{"spec.loadBalancerIP has no effect", `portico/expose: "false" has no effect`, "the EndpointSlice names is ignored"} {
		waitIgnored(t, s, text)
		if explained := portico.Ask("explain", s.String()); !strings.Contains(strings.Join(strings.Fields(explained.Stdout), " "), text) {
			t.Errorf("explain lacks %q: %+v", text, explained)
		}
	}
	s.WaitCondition("portico/Exposed", "Serving")
	rig.Reaches(t, portico.At(80), pod)
	held.Check()
	if got := envoy.Version(); got != version {
		t.Errorf("Envoy's configuration went from %s to %s", version, got)
	}
}
