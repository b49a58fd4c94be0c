package chaos

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// The churn tries to take these away.
const (
	untouchedPort = 5432
	untouchedHost = "untouched.example.com"
)

// untouched is a Service that nobody edits, with three clients: one that keeps
// connecting, one that keeps talking, and one that stays silent.
type untouched struct {
	service *rig.Service
	to      rig.Target
	// reason and address are what its conditions must say.
	reason, address string

	clients *repeated
	silent  *rig.Held // nil for UDP, where silence ends a session
}

func (w *world) startUntouched() {
	// The other mock is there so that a client could reach the wrong one.
	pod, other, at := w.Pod("app-1", "app"), rig.NewMock(w.t), w.portico.At
	add := func(name string, to rig.Target, options ...rig.ServiceOption) *untouched {
		u := &untouched{service: w.Service(name, append([]rig.ServiceOption{rig.Selects("app")}, options...)...), to: to, reason: "Serving"}
		w.untouched = append(w.untouched, u)
		return u
	}
	onNodePort := add("node-port", rig.Target{}, rig.Expose("true"))
	onNodePort.to = at(onNodePort.service.NodePort())
	udp := add("udp", at(53).UDP(), rig.Expose("53/udp"), rig.Ports(rig.UDP("", 53)))
	add("chosen", at(untouchedPort), rig.Expose(fmt.Sprint(untouchedPort)))
	add("tunnel", at(tunnelPort).Tunnel(authority(w.Env, "tunnel")), rig.Expose("Tunneling"))
	add("passthrough", at(sniPort).SNI(untouchedHost), rig.Expose("SNI"), rig.Ports(rig.TLS("", 443)), rig.Annotate("portico/hostnames", untouchedHost))
	add("checked", at(81), rig.Expose("81"), rig.Annotate("portico/health-check", "tcp;timeout=3s"))
	add("elected", at(82), rig.Expose("82"), rig.Annotate("portico/active", "elect"))
	add("pool", at(83), rig.Expose("83"), rig.Selectorless, rig.Annotate("portico/pool-allow", "*"))
	w.Service("member", rig.Selects("app"), rig.Annotate("portico/join", "pool"))
	add("balancer", at(84), rig.LoadBalancer(class), rig.Ports(rig.TCP("", 84)))

	assigned := add("assigned", rig.Target{}, rig.Expose("auto"))
	add("denying", at(85), rig.Expose("85"), rig.Annotate("portico/deny-ranges", w.visitor.String()))
	add("large", at(100), rig.Expose("100-107:80"), rig.Annotate("portico/source-ranges", manyRanges())).reason = "OverBudget"
	w.setEndpoints(add("pods", at(87), rig.Selectorless, rig.Annotate("portico/expose-pods", "86-87")).service.Service,
		endpoint(other, 0, ownZone), endpoint(pod.Mock, 1, ownZone))
	w.setEndpoints(add("zoned", at(88), rig.Selectorless, rig.Expose("88")).service.Service,
		endpoint(other, 0, otherZone), endpoint(pod.Mock, 1, ownZone))
	w.dns.Set("untouched.test.", pod.Addr)
	add("external", at(89), rig.Expose("89"), externalName("untouched.test"))

	c := &w.certificates
	c.servers, c.clients = rig.NewAuthority(), rig.NewAuthority()
	w.rotateCertificates()
	secret := rig.Annotate("portico/tls-secret", "server")
	add("tls", at(tlsPort).TLS(c.client(tlsHost, nil)), rig.Expose(fmt.Sprint(tlsPort)), secret)
	add("mutual-tls", at(sniPort).TLS(c.client(tlsHost, c.clients)), rig.Expose("SNI"), secret,
		rig.Annotate("portico/hostnames", tlsHost), rig.Annotate("portico/tls-client-ca", "clients"))

	for _, u := range w.untouched {
		u.service.WaitCondition(exposed, u.reason)
		u.address = u.service.WaitCondition(address, "Published").Message
		if u == assigned {
			w.untouchedNumber = heldNumber(u.service.Service)
			u.to = at(w.untouchedNumber)
		}
		rig.Reaches(w.t, u.to, pod)
	}
	for _, u := range w.untouched {
		if u != udp {
			u.silent = rig.Hold(w.t, u.to)
		}
		u.clients = keepUsing(w.t, u.service.String(), u.to, pod)
		w.keepOut("the banned client of "+u.service.String(), u.to.From(w.banned))
	}
	w.keepOut("a client that the Service denies", at(85).From(w.visitor))
	w.keepOut("a client without TLS", at(tlsPort).Proxied(w.visitor))
	w.keepOut("a client without a certificate", at(sniPort).TLS(c.client(tlsHost, nil)))
	w.keepOut("a client from another CA", at(sniPort).TLS(c.client(tlsHost, c.servers)))
}

func (u *untouched) check(t *testing.T) {
	t.Helper()
	u.clients.check(t)
	if u.silent != nil {
		u.silent.Check()
	}
	t.Logf("%s took %d connections", u.service, u.clients.tries)
}

func authority(env *rig.Env, service string) string {
	return fmt.Sprintf("%s.%s.svc.cluster.local:80", service, env.Namespace)
}

// manyRanges admits every client of the test, at such a cost that only three ports fit the budget.
func manyRanges() string {
	ranges := []string{rig.Network.String()}
	for i := range 40 {
		ranges = append(ranges, fmt.Sprint("198.51.100.", i))
	}
	return strings.Join(ranges, ",")
}

func externalName(name string) rig.ServiceOption {
	return func(s *corev1.Service) {
		s.Spec.Type, s.Spec.ExternalName, s.Spec.Selector = corev1.ServiceTypeExternalName, name, nil
	}
}

// endpoint is a StatefulSet's pod. Without a zone it has no hint.
func endpoint(mock *rig.Mock, ordinal int, zone string) discoveryv1.Endpoint {
	e := discoveryv1.Endpoint{Addresses: []string{mock.String()}, TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: fmt.Sprint("app-", ordinal)}}
	if zone != "" {
		e.Hints = &discoveryv1.EndpointHints{ForZones: []discoveryv1.ForZone{{Name: zone}}}
	}
	return e
}
