package chaos

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// shape is one way to expose a Service.
type shape struct {
	kind        kind
	port        corev1.ServicePort
	annotations map[string]string
	// number is the first port, unless the cluster or Portico picks it.
	number uint16
	// host is the TLS name of an SNI Service.
	host string
	// claim is what others may want too, and lost the reason of those who do not get it.
	claim, lost string
	// mistaken is set if an invalid annotation closes the Service.
	mistaken bool
	// hinted is set if the first pod is in Envoy's zone, and the second is not.
	hinted bool
}

type kind uint8

const (
	nodePort kind = iota
	chosenPort
	udpPort
	assignedPort
	podPorts
	sni
	tunnel
	external
	overBudget
	kinds
)

// The churned Services compete for these.
const (
	plainPort, restrictedPort = 1001, 1002 // The Namespace sometimes forbids the second.
	firstPodPort              = 1010
	hostA, hostB              = "a.example.com", "b.example.com"
)

func onPort(number uint16) *shape {
	return &shape{
		kind: chosenPort, port: rig.TCP("", 80), annotations: map[string]string{"portico/expose": fmt.Sprint(number)},
		number: number, claim: fmt.Sprint(number), lost: "PortInUse",
	}
}

func (w *world) anyShape(c *churned) *shape {
	if c.lasting {
		return w.shapeOf(c, assignedPort)
	}
	return w.shapeOf(c, kind(w.random.IntN(int(kinds))))
}

// shapeOf returns a shape of that kind with random settings.
func (w *world) shapeOf(c *churned, k kind) *shape {
	exposing := func(value string) *shape {
		return &shape{port: rig.TCP("", 80), annotations: map[string]string{"portico/expose": value}}
	}
	own := uint16(1100 + 10*slices.Index(w.churned, c)) // the first of ten ports that no other Service asks for
	s := exposing("true")
	switch k {
	case chosenPort:
		s = onPort(pick[uint16](w, plainPort, plainPort, restrictedPort, untouchedPort, w.untouchedNumber))
	case udpPort:
		s = onPort(pick[uint16](w, plainPort, restrictedPort))
		s.port, s.claim = rig.UDP("", 80), s.claim+"/udp"
	case assignedPort:
		s = exposing("auto")
	case podPorts:
		s = onPort(firstPodPort)
		s.annotations = map[string]string{"portico/expose-pods": fmt.Sprint(firstPodPort, "-", firstPodPort+1)}
	case sni:
		s = exposing("SNI")
		s.port, s.number, s.host = rig.TLS("", 443), sniPort, pick(w, hostA, hostA, hostB, untouchedHost)
		s.annotations["portico/hostnames"], s.claim, s.lost = s.host, s.host, "HostnameInUse"
	case tunnel:
		s = exposing("Tunneling")
		s.number = tunnelPort
	case external:
		s = onPort(own)
	case overBudget:
		s = exposing(fmt.Sprintf("%d-%d:80", own, own+7))
		s.kind, s.number, s.annotations["portico/source-ranges"] = k, own, manyRanges()
		return s
	}
	s.kind, s.hinted = k, k != podPorts && k != external && w.random.IntN(3) == 0

	key, value, _ := strings.Cut(pick(w, "balance=round-robin", "balance=least-connections", "balance=source-ip", "idle-timeout=1h",
		"max-connections=1000", "source-ranges=10.0.0.0/8, 127.0.0.0/8", "connect-timeout=9s"), "=")
	s.annotations["portico/"+key] = value
	if w.random.IntN(3) == 0 {
		s.annotations["portico/deny-ranges"] = w.visitor.String()
	}
	if k != udpPort && k != tunnel && w.random.IntN(3) == 0 {
		s.annotations["portico/tls-secret"], s.port.TargetPort.IntVal = c.name, rig.MockPort
	}
	// Only these take part in no conflict. A closed Service gets no new number, so a lasting one starts valid.
	if (k == nodePort || k == assignedPort && (!c.lasting || c.number != 0)) && w.random.IntN(4) == 0 {
		s.annotations[pick(w, "portico/source-ranges", "portico/deny-ranges")], s.mistaken = "everybody", true
	}
	return s
}

func (s *shape) terminatesTLS() bool { return s.annotations["portico/tls-secret"] != "" }

// target returns the way to one of a Service's ports.
func (w *world) target(c *churned, number uint16) rig.Target {
	to := w.portico.At(number)
	switch s := c.shape; {
	case s.terminatesTLS() && s.kind == sni:
		return to.TLS(c.authority.Client(s.host))
	case s.terminatesTLS():
		return to.TLS(c.authority.Client(hostA))
	case s.kind == sni:
		return to.SNI(s.host)
	case s.kind == udpPort:
		return to.UDP()
	case s.kind == tunnel:
		return to.Tunnel(authority(w.team, c.name))
	}
	return to
}
