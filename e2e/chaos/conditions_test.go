package chaos

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/portico-proxy/portico/e2e/rig"
)

func reason(s *corev1.Service) string {
	if condition := meta.FindStatusCondition(s.Status.Conditions, exposed); condition != nil {
		return condition.Reason
	}
	return ""
}

func message(s *corev1.Service, conditionType string) string {
	if condition := meta.FindStatusCondition(s.Status.Conditions, conditionType); condition != nil {
		return condition.Message
	}
	return ""
}

// published returns a Service's first address, which is zero if it has none.
func published(s *corev1.Service) (protocol corev1.Protocol, at netip.AddrPort) {
	first, _, _ := strings.Cut(message(s, address), " ")
	scheme, hostPort, _ := strings.Cut(first, "://")
	at, _ = netip.ParseAddrPort(hostPort)
	return corev1.Protocol(strings.ToUpper(scheme)), at
}

// heldNumber returns the number in the claims of a Service that asks only for an assigned port, or 0.
func heldNumber(s *corev1.Service) (number uint16) {
	_, _ = fmt.Sscanf(message(s, claims), "%d/tcp", &number)
	return number
}

// checkNumber ends the test if a lasting Service's status has another number than at first, or none.
func (w *world) checkNumber(c *churned, service *corev1.Service) {
	if !c.lasting {
		return
	}
	number := heldNumber(service)
	if c.number != 0 && number != c.number {
		w.t.Fatalf("the assigned port of %s was %d, and is %d", c.name, c.number, number)
	}
	c.number = number
}

// conditionsAreTrue holds each condition against what the test wrote and what a
// client finds.
func (w *world) conditionsAreTrue() error {
	holders := map[string]string{}
	for _, claim := range []string{fmt.Sprint(untouchedPort), fmt.Sprint(w.untouchedNumber), untouchedHost} {
		holders[claim] = "an untouched Service"
	}
	var losers []*churned
	for _, c := range w.churned {
		if c.shape == nil {
			continue
		}
		service, claim := w.read(c), c.shape.claim
		if w.checkNumber(c, service); c.shape.kind == assignedPort && heldNumber(service) != 0 {
			claim = fmt.Sprint(heldNumber(service))
		}
		switch {
		case claim == "" || w.isForbidden(c.shape):
		case c.shape.lost != "" && reason(service) == c.shape.lost:
			losers = append(losers, c)
			continue
		case holders[claim] != "":
			return fmt.Errorf("%s is %s, but %s holds %s", c.name, reason(service), holders[claim], claim)
		default:
			holders[claim] = c.name
		}
		if err := w.isTrue(c, service); err != nil {
			return fmt.Errorf("%s, with %v, is %q (%s): %w", c.name, c.shape.annotations, reason(service), message(service, exposed), err)
		}
	}
	for _, c := range losers {
		if holders[c.shape.claim] == "" {
			return fmt.Errorf("%s is %s, but nobody holds %s", c.name, c.shape.lost, c.shape.claim)
		}
	}
	return nil
}

func (w *world) isForbidden(s *shape) bool {
	return w.policy.restrictsPort && s.number == restrictedPort
}

// expected returns the reason of a Service that has lost no conflict, and whether its first port lets clients in.
func (w *world) expected(c *churned) (reason string, open bool) {
	switch s := c.shape; {
	case s.mistaken:
		return "InvalidAnnotation", false
	case w.isForbidden(s):
		return "NotAllowed", false
	case s.terminatesTLS() && !c.hasSecret:
		return "InvalidSecret", false
	case s.kind == overBudget:
		return "OverBudget", true
	case len(c.ready) == 0:
		return "NoReadyEndpoints", false
	}
	return "Serving", true
}

func (w *world) isTrue(c *churned, service *corev1.Service) error {
	want, open := w.expected(c)
	if reason(service) != want {
		return fmt.Errorf("want %s", want)
	}
	number := c.shape.number
	switch c.shape.kind {
	case nodePort:
		number = uint16(service.Spec.Ports[0].NodePort)
	case assignedPort:
		number = heldNumber(service)
	}
	if !open {
		return reachesOnly(w.target(c, number), nil)
	}
	if protocol, at := published(service); at != netip.AddrPortFrom(w.frontAddress(number, protocol), number) {
		return fmt.Errorf("its address is %q, and port %d is at %s", message(service, address), number, w.frontAddress(number, protocol))
	}

	podsByPort := map[uint16][]*rig.Mock{number: c.ready}
	if c.shape.hinted {
		podsByPort[number] = c.ready[:1]
	}
	if c.shape.kind == podPorts {
		for ordinal, mock := range c.mocks {
			podsByPort[number+uint16(ordinal)] = slices.DeleteFunc(slices.Clone(c.ready), func(m *rig.Mock) bool { return m != mock })
		}
	}
	for number, pods := range podsByPort {
		to := w.target(c, number)
		if err := reachesOnly(to, pods); err != nil {
			return err
		}
		if w.policy.deniesVisitor || c.shape.annotations["portico/deny-ranges"] != "" {
			pods = nil
		}
		if err := reachesOnly(to.From(w.visitor), pods); err != nil {
			return fmt.Errorf("for the visitor: %w", err)
		}
	}
	return nil
}

// reachesOnly returns an error unless clients get to these pods and no other. With none, they must fail.
func reachesOnly(to rig.Target, pods []*rig.Mock) error {
	if len(pods) == 0 {
		if pod, err := to.Greeting(); err == nil {
			return fmt.Errorf("a client of %s reaches %s", to, pod)
		}
		return nil
	}
	for range 3 {
		pod, err := to.Greeting()
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(pods, func(m *rig.Mock) bool { return m.Has(pod.Addr()) }) {
			return fmt.Errorf("a client of %s reaches %s, want %v", to, pod, pods)
		}
	}
	return nil
}
