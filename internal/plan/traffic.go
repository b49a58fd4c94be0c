package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

const (
	defaultUDPIdleTimeout = time.Minute
	// DNS clients use a new source port for each query.
	defaultDNSIdleTimeout = 5 * time.Second
	// Each session holds a file descriptor, which Envoy's global connection limit does not count.
	defaultUDPSessions = 4096
)

// checkProxyProtocol checks the PROXY protocol rules against the Service's ports.
func (req *request) checkProxyProtocol(s *service) {
	for _, rule := range req.ProxyProtocol {
		// A default is for many Services, and not all have every port that it names.
		if rule.Port != "" && !req.Inherited(annotation.ProxyProtocol) && s.portsNamed(rule.Port) == nil {
			req.Reject(annotation.ProxyProtocol, s.noSuchPort(rule.Port))
		}
	}
	for _, p := range s.ports {
		if _, ok := proxyVersion(req.ProxyProtocol, p); !ok {
			req.Reject(annotation.ProxyProtocol, fmt.Errorf("it gives port %s both versions; remove one", p))
		}
	}
}

// proxyVersion returns the version of a port's own rule, or else of the rule for all
// ports. It reports false if two rules conflict.
func proxyVersion(rules []annotation.ProxyRule, p *servicePort) (version uint8, ok bool) {
	var own, common uint8
	for _, rule := range rules {
		slot := &own
		if rule.Port == "" {
			slot = &common
		} else if !p.is(rule.Port) {
			continue
		}
		if *slot != 0 && *slot != rule.Version {
			return 0, false
		}
		*slot = rule.Version
	}
	return cmp.Or(own, common), true
}

// route returns the Route to a Service port in one mode.
func (c *Config) route(s *service, p *servicePort, mode model.Mode) model.Route {
	route := model.Route{Backend: model.ResourceName(s.name, s.resourcePort(p)), Sources: s.request.SourceRanges, Denied: s.request.DenyRanges}
	idle := s.request.IdleTimeout
	switch {
	case s.request.keepsDNSIdleTimeout(p):
		route.IdleTimeout = defaultDNSIdleTimeout
	case idle != nil && (*idle > 0 || isTCP(p)):
		route.IdleTimeout = *idle
	case !isTCP(p):
		route.IdleTimeout = defaultUDPIdleTimeout
	case mode == model.SNI:
		route.IdleTimeout = max(c.SNIIdleTimeout, 0)
	case mode == model.Tunneling:
		route.IdleTimeout = max(c.TunnelIdleTimeout, 0)
	}
	return route
}

// keepsDNSIdleTimeout reports whether a port is DNS over UDP and has the timeout for that.
// Only the Service itself can lengthen it: under a default of an hour, meant for databases,
// every query would hold a session for as long, and the port would soon be at its cap.
func (req *request) keepsDNSIdleTimeout(p *servicePort) bool {
	idle := req.IdleTimeout
	return !isTCP(p) && p.Port.Number == 53 &&
		(idle == nil || *idle == 0 || req.Inherited(annotation.IdleTimeout) && *idle > defaultDNSIdleTimeout)
}

// emptyBackend returns a Service port's Backend with its settings but no endpoints.
func (s *service) emptyBackend(p *servicePort) model.Backend {
	req := s.request
	b := model.Backend{
		Name:           model.ResourceName(s.name, s.resourcePort(p)),
		Service:        s.name,
		Port:           p.ServicePort,
		PortIndex:      slices.Index(s.ports, p),
		ConnectTimeout: annotation.DefaultConnectTimeout(req.Active),
		MaxConnections: req.MaxConnections,
		Balance:        cmp.Or(req.Balance, model.RoundRobin),
		Active:         req.Active,
	}
	if isTCP(p) {
		b.ConnectTimeout = cmp.Or(req.ConnectTimeout, b.ConnectTimeout)
		b.SendProxy, _ = proxyVersion(req.ProxyProtocol, p)
	} else {
		b.MaxConnections = cmp.Or(req.MaxConnections, defaultUDPSessions)
	}
	// Envoy does not count a pod's UDP sessions, and would pick at random.
	if req.elects() || !isTCP(p) && b.Balance == model.LeastConnections {
		b.Balance = model.RoundRobin
	}
	if check := s.healthCheckFor(p); check != nil {
		b.HealthCheck = &check.HealthCheck
	}
	return b
}

// healthCheckFor returns the check that Envoy runs for a Service port, or nil.
func (s *service) healthCheckFor(p *servicePort) *annotation.Check {
	req := s.request
	switch {
	case req.elects():
		return nil // A cluster has one check, which is needed to close the old active pod's connections.
	case req.HealthCheck != nil && (req.HealthCheck.Port != 0 || s.tcpPort(p.Port.Number) != nil):
		return req.HealthCheck
	case req.usesRemotes() && isTCP(p):
		return &annotation.DefaultCheck // A remote API server may be reachable while its pods are not.
	}
	return nil
}

// tcpPort returns the Service's TCP port of a number, or nil.
func (s *service) tcpPort(number uint16) *servicePort {
	return first(s.ports, func(p *servicePort) bool { return isTCP(p) && p.Port.Number == number })
}
