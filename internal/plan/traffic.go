package plan

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
)

const (
	defaultConnectTimeout = 5 * time.Second
	defaultUDPIdleTimeout = time.Minute
	// DNS clients use a new source port for each question.
	defaultDNSIdleTimeout = 5 * time.Second
	// Each session holds a descriptor, and Envoy's global limit does not count them.
	defaultUDPSessions = 4096

	longestTimeout = 365 * 24 * time.Hour
)

func parseIdleTimeout(w *wish, in input) error {
	d, err := parseDuration(in.value, 0, longestTimeout)
	if err != nil {
		return err
	}
	if d > 0 && d < time.Millisecond {
		return errors.New("Envoy counts in whole milliseconds") //nolint:staticcheck // A name.
	}
	w.idleTimeout = &d
	return nil
}

func parseConnectTimeout(w *wish, in input) (err error) {
	w.connectTimeout, err = parseDuration(in.value, time.Millisecond, time.Hour)
	return err
}

func parseMaxConnections(w *wish, in input) (err error) {
	w.maxConnections, err = parseNumber(in.value, 1, math.MaxInt32)
	return err
}

func parseBalance(w *wish, in input) (err error) {
	w.balance, err = parseKeyword(in.value, model.RoundRobin, model.LeastConnections, model.SourceIP)
	return err
}

func sessionAffinity(o *corev1.Service) (from, value string, ok bool) {
	return "spec.sessionAffinity", string(model.SourceIP), o.Spec.SessionAffinity == corev1.ServiceAffinityClientIP
}

func parseAcceptProxy(w *wish, in input) (err error) {
	w.acceptProxy, err = parseBool(in.value)
	return err
}

// proxyRule is one entry of the proxy-protocol annotation.
type proxyRule struct {
	port    string // empty for all
	version uint8
}

func parseSendProxy(w *wish, in input) error {
	rules, err := parseList(in.value, maxEntries, func(item string) (proxyRule, error) {
		ref, value, err := cutPort(item)
		if err != nil {
			return proxyRule{}, err
		}
		if ref != "" && !slices.ContainsFunc(in.service.ports, func(p *servicePort) bool { return p.is(ref) }) {
			return proxyRule{}, fmt.Errorf("the Service has no port %s, only %s", model.Quote(ref), listOf(in.service.ports))
		}
		version, err := parseKeyword(value, "v1", "v2")
		if version == "v1" {
			return proxyRule{ref, 1}, nil
		}
		return proxyRule{ref, 2}, err
	})
	if err != nil {
		return err
	}
	for _, p := range in.service.ports {
		if _, sure := proxyVersion(rules, p); !sure {
			return fmt.Errorf("it gives port %s both versions", p)
		}
	}
	w.sendProxy = rules
	return nil
}

// proxyVersion returns a port's version: that of its own rule, else that for all.
func proxyVersion(rules []proxyRule, p *servicePort) (version uint8, sure bool) {
	var own, common uint8
	for _, rule := range rules {
		slot := &own
		if rule.port == "" {
			slot = &common
		} else if !p.is(rule.port) {
			continue
		}
		if *slot != 0 && *slot != rule.version {
			return 0, false
		}
		*slot = rule.version
	}
	return cmp.Or(own, common), true
}

// route returns the way to a Service port, in a mode.
func (c *Config) route(s *service, p *servicePort, mode model.Mode) model.Route {
	route := model.Route{Backend: model.ResourceName(s.name, s.resource(p)), Sources: s.wish.sources}
	idle := s.wish.idleTimeout
	switch {
	case idle != nil && (*idle > 0 || isTCP(p)):
		route.IdleTimeout = *idle
	case !isTCP(p) && p.Port.Number == 53:
		route.IdleTimeout = defaultDNSIdleTimeout
	case !isTCP(p):
		route.IdleTimeout = defaultUDPIdleTimeout
	case mode == model.SNI:
		route.IdleTimeout = max(c.SNIIdleTimeout, 0)
	case mode == model.Tunneling:
		route.IdleTimeout = max(c.TunnelIdleTimeout, 0)
	}
	return route
}

// emptyBackend returns a Service port's Backend with its settings alone.
func (s *service) emptyBackend(p *servicePort) model.Backend {
	w := s.wish
	b := model.Backend{
		Name:           model.ResourceName(s.name, s.resource(p)),
		Service:        s.name,
		Port:           p.ServicePort,
		ConnectTimeout: defaultConnectTimeout,
		MaxConnections: w.maxConnections,
		Balance:        cmp.Or(w.balance, model.RoundRobin),
		Active:         w.active,
	}
	if isTCP(p) {
		b.ConnectTimeout = cmp.Or(w.connectTimeout, defaultConnectTimeout)
		b.SendProxy, _ = proxyVersion(w.sendProxy, p)
	} else {
		b.MaxConnections = cmp.Or(w.maxConnections, defaultUDPSessions)
	}
	// Envoy does not count a pod's UDP sessions, and would pick at random.
	if w.elects() || !isTCP(p) && b.Balance == model.LeastConnections {
		b.Balance = model.RoundRobin
	}
	if check := s.checkOf(p); check != nil {
		b.HealthCheck = &check.HealthCheck
	}
	return b
}
