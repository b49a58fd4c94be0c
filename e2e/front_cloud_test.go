package e2e

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// newFront makes a front Service as the chart does. Settings are pairs such as "max-ports", "50".
func newFront(env *rig.Env, name string, settings ...string) *rig.Service {
	return env.AtHome().Service(name, rig.LoadBalancer(cloudClass), func(s *corev1.Service) {
		for pair := range slices.Chunk(settings, 2) {
			rig.Annotate("portico/front-"+pair[0], pair[1])(s)
		}
		s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
		s.Spec.Ports = []corev1.ServicePort{{Name: "placeholder", Port: 9}}
		if s.Annotations["portico/front-protocols"] == "UDP" {
			s.Spec.Ports[0].Protocol = corev1.ProtocolUDP
		}
	})
}

// behindFronts has the rights of the chart, which names each front.
func behindFronts(fronts []*rig.Service, args ...string) rig.Options {
	var names []string
	var rights []rig.Right
	for _, front := range fronts {
		names = append(names, front.String())
		rights = append(rights, rig.May("get,list,watch,update", "services").Named(front.Name).AtHome())
	}
	return rig.Options{Args: append(args, "-front-service="+strings.Join(names, ",")), Rights: rig.WithStatus(rights...)}
}

func chosenPort(env *rig.Env, name string, ports any, options ...rig.ServiceOption) *rig.Service {
	return env.Service(name, append(options, rig.ClusterIP, rig.Selects("web"), rig.Expose(fmt.Sprint(ports)))...)
}

// published waits until a Service is served, and returns what portico/Address says.
func published(t *testing.T, s *rig.Service) (targets []rig.Target) {
	t.Helper()
	s.WaitCondition(exposedCondition, "Serving")
	for url := range strings.FieldsSeq(s.WaitCondition("portico/Address", "Published").Message) {
		scheme, address, _ := strings.Cut(url, "://")
		parsed, err := netip.ParseAddrPort(address)
		rig.Must(t, err)
		if to := rig.At(parsed.Addr(), parsed.Port()); scheme == "udp" {
			targets = append(targets, to.UDP())
		} else {
			targets = append(targets, to)
		}
	}
	return targets
}

// entriesOf returns each entry's front, name and nodePort, by its port. It leaves out the placeholders.
func entriesOf(fronts ...*rig.Service) map[string]string {
	entries := map[string]string{}
	for _, front := range fronts {
		for _, p := range front.Refresh().Spec.Ports[1:] {
			entries[fmt.Sprint(p.Port, "/", p.Protocol)] += fmt.Sprint(front.Name, " ", p.Name, " ", p.NodePort)
		}
	}
	return entries
}

func TestServicesAreSpreadOverFrontsAndNeverMoved(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	pod := env.Pod("a", "web")
	fronts := []*rig.Service{
		newFront(env, "tcp-1", "max-ports", "50", "protocols", "TCP"),
		newFront(env, "tcp-2", "max-ports", "50", "protocols", "TCP"),
		newFront(env, "tcp-3", "max-ports", "50", "protocols", "TCP", "pinned-ports", "1,65535"),
		newFront(env, "udp", "max-ports", "50", "protocols", "UDP"),
	}
	var services []*rig.Service
	for i := range 120 {
		services = append(services, chosenPort(env, fmt.Sprintf("tcp-%03d", i), 1000+i))
	}
	for i := range 5 {
		services = append(services, chosenPort(env, fmt.Sprint("udp-", i), 1000+i, rig.Ports(rig.UDP("", 80))))
	}
	portico := env.Portico(behindFronts(fronts, "-load-balancer-class="+balancerClass))
	portico.Envoy()
	services[0].WaitCondition(exposedCondition, "Pending", fronts[0].String()+" has no address")

	startCloud(t, env, portico.Addr, 50)
	addresses := map[*rig.Service]rig.Target{}
	reachAll := func() {
		t.Helper()
		for _, s := range services {
			targets := published(t, s)
			if before, known := addresses[s]; len(targets) != 1 || known && before != targets[0] {
				t.Fatalf("%s is at %v, and was at %v", s, targets, before)
			}
			addresses[s] = targets[0]
			rig.Eventually(t, func() error { _, err := targets[0].Greeting(); return err })
		}
	}
	reachAll()
	held, entries := rig.Hold(t, addresses[services[119]]), entriesOf(fronts...)
	if len(entries) != 127 || !strings.HasPrefix(entries["65535/TCP"], "tcp-3 pinned-65535") {
		t.Errorf("want 125 ports and two pinned ones, got %v", entries)
	}

	t.Log("25 places are left, and a request for 26 takes none of them")
	large := chosenPort(env, "large", "2000-2025:80")
	large.WaitCondition(exposedCondition, "FrontFull", "2000-2025/tcp", "takes at most 50")
	t.Log("a LoadBalancer Service with both protocols is on two fronts")
	dns := balanced(env, "dns", 53)
	reachesAll(t, published(t, dns), pod)
	var ingress []string
	for _, in := range dns.Status.LoadBalancer.Ingress {
		ingress = append(ingress, fmt.Sprint(in.IP, in.Ports))
	}
	if want := []string{
		fronts[2].Status.LoadBalancer.Ingress[0].IP + "[{53 TCP <nil>}]", fronts[3].Status.LoadBalancer.Ingress[0].IP + "[{53 UDP <nil>}]",
	}; !slices.Equal(slices.Sorted(slices.Values(ingress)), slices.Sorted(slices.Values(want))) {
		t.Errorf("its status has %v, want %v", ingress, want)
	}

	t.Log("a typo, and a restart during which Services are deleted")
	services[60].Edit(rig.Expose("1O60"))
	services[60].WaitCondition(exposedCondition, "InvalidAnnotation")
	portico.Term()
	portico.Wait()
	for i, s := range services[:2] {
		s.Delete()
		delete(entries, fmt.Sprint(1000+i, "/TCP"))
	}
	portico.Start()
	reachesAll(t, published(t, large), pod)
	services[60].Edit(rig.Expose("1060"))
	services = services[2:]
	reachAll()
	held.Check()
	now := entriesOf(fronts...)
	maps.DeleteFunc(now, func(_, entry string) bool {
		return strings.Contains(entry, "-large-") || strings.Contains(entry, "-dns-")
	})
	if diff := cmp.Diff(entries, now); diff != "" {
		t.Errorf("entries have changed (-before +now):\n%s", diff)
	}
}

func TestWhatTheBalancerReportsReachesItsServices(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	pod := env.Pod("a", "web")
	front, udpFront := newFront(env, "front"), newFront(env, "udp", "protocols", "UDP")
	portico := env.Portico(behindFronts([]*rig.Service{front, udpFront}))
	portico.Envoy()
	first := chosenPort(env, "first", 1000, rig.Annotate("portico/source-ranges", rig.Network.String()))
	first.WaitCondition(exposedCondition, "Serving", "Warning: the front Service "+front.String()+" has no address")

	startCloud(t, env, portico.Addr, 3)
	first.WaitCondition(exposedCondition, "Serving", "is a proxy, so source ranges see its address")
	held := rig.Hold(t, published(t, first)[0])

	t.Log("past the limit of listeners")
	pair := chosenPort(env, "pair", "1001-1002:80")
	pair.WaitCondition(exposedCondition, "FrontFailed", "1002/tcp: "+tooManyListeners, "Not affected: 1001/tcp")
	pair.Delete()
	rig.Becomes(t, "the number of entries", 1, func() int { return len(entriesOf(front)) })

	t.Log("both protocols on one front")
	dns := chosenPort(env, "dns", 53, rig.Ports(rig.UDP("", 53)))
	dns.WaitCondition(exposedCondition, "FrontFailed", mixedProtocols)
	later := chosenPort(env, "later", 1003)
	later.WaitCondition(exposedCondition, "FrontFailed", mixedProtocols)

	t.Log("an invalid limit removes nothing, and a valid one separates the protocols")
	front.Edit(rig.Annotate("portico/front-protocols", "TPC"))
	last := chosenPort(env, "last", 1004)
	last.WaitCondition(exposedCondition, "FrontFull", "until its annotations are corrected", "carries only UDP")
	last.Delete()
	front.Edit(rig.Annotate("portico/front-protocols", "TCP"))
	reachesAll(t, append(published(t, dns), published(t, later)...), pod)
	held.Check()
	if slices.ContainsFunc(first.Events(), func(e corev1.Event) bool { return strings.HasPrefix(e.Reason, "Front") }) {
		t.Errorf("the first Service was never affected, and has the Events %v", first.Events())
	}
}
