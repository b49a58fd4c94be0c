package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/cost"
	"github.com/portico-proxy/portico/internal/model"
)

// checkTLS checks portico/tls-secret against the Service's ports and their limit.
func (req *request) checkTLS(s *service) {
	if req.TLSSecret == nil {
		return
	}
	for i, rule := range req.TLSSecret {
		named := s.portsNamed(rule.Port)
		clashes := func(earlier annotation.TLSRule) bool {
			if earlier.Port == "" || rule.Port == "" {
				return earlier.Port == rule.Port && earlier.Secret != rule.Secret
			}
			return earlier.Secret != rule.Secret && slices.ContainsFunc(named, func(p *servicePort) bool { return p.is(earlier.Port) })
		}
		if rule.Port != "" && named == nil {
			req.Reject(annotation.TLSSecret, s.noSuchPort(rule.Port))
		} else if slices.ContainsFunc(req.TLSSecret[:i], clashes) {
			req.Reject(annotation.TLSSecret, errors.New("it gives one port two Secrets; remove one"))
		}
	}
	ports := map[*servicePort]bool{}
	count := func(p *servicePort) {
		if p != nil && s.terminatesTLS(req, p) {
			ports[p] = true
		}
	}
	for _, l := range req.listeners {
		count(l.target)
	}
	for _, h := range req.serverNames {
		count(h.target)
	}
	if len(ports) > annotation.MaxTLSPorts {
		req.Reject(annotation.TLSSecret, fmt.Errorf("it covers %d ports, and the limit is %d; split the Service", len(ports), annotation.MaxTLSPorts))
	}
}

// tlsSecretOf returns the Secret of a port's own rule, or else of the rule for all
// ports. A rule is meant for a UDP port only if it fits no TCP port.
func (s *service) tlsSecretOf(req *request, p *servicePort) string {
	var own, common string
	for _, rule := range req.TLSSecret {
		fits := func(p *servicePort) bool { return rule.Port == "" || p.is(rule.Port) }
		switch {
		case !fits(p), !isTCP(p) && slices.ContainsFunc(s.ports, func(p *servicePort) bool { return isTCP(p) && fits(p) }):
		case rule.Port == "":
			common = rule.Secret
		default:
			own = rule.Secret
		}
	}
	return cmp.Or(own, common)
}

func (s *service) terminatesTLS(req *request, p *servicePort) bool {
	return isTCP(p) && s.tlsSecretOf(req, p) != ""
}

// chainMemory is what each filter chain that leads to a port costs Envoy.
func (s *service) chainMemory(p *servicePort) int64 {
	if s.terminatesTLS(s.request, p) {
		return cost.TLSFilterChain
	}
	return cost.FilterChain
}

// portsByBackend finds the Service port that a Route leads to.
func (s *service) portsByBackend() map[string]*servicePort {
	ports := make(map[string]*servicePort, len(s.ports))
	for _, p := range filter(s.ports, (*servicePort).supported) {
		ports[model.ResourceName(s.name, s.resourcePort(p))] = p
	}
	return ports
}

// planTermination makes Envoy terminate TLS on the Routes that ask for it, and closes those
// that would be plaintext against the Service's will. It reads no Secret: whatever
// happens to one, the Routes stay as they are, and so do their connections.
func (c *Config) planTermination(s *service, o *model.Outcome) {
	req := s.request
	if !req.Has(annotation.TLSSecret) && !req.Has(annotation.TLSClientCA) {
		return
	}
	on := model.Termination{On: true, ClientCertificates: req.TLSClientCA != "", ALPN: strings.Join(req.TLSALPN, ",")}
	ports, closed := s.portsByBackend(), map[tlsObstacle][]*servicePort{}
	for i := range o.Frontends {
		f := &o.Frontends[i]
		for j, r := range f.Routes {
			p := ports[r.Backend]
			if p == nil {
				continue
			}
			covered := s.tlsSecretOf(req, p) != ""
			if obstacle := c.tlsObstacle(f, covered, on.ClientCertificates); obstacle != (tlsObstacle{}) {
				f.Routes[j] = model.Route{Host: r.Host}
				closed[obstacle] = append(closed[obstacle], p)
			} else if covered {
				f.Routes[j].TLS = on
			}
		}
		// A closed hostname stays, so that its clients do not reach another's wildcard.
		f.Routes = slices.DeleteFunc(f.Routes, func(r model.Route) bool { return r.Backend == "" && f.Mode != model.SNI })
	}
	o.Frontends = slices.DeleteFunc(o.Frontends, func(f model.Frontend) bool { return len(f.Routes) == 0 })
	for _, obstacle := range []tlsObstacle{notCovered, tlsOnUDP, tlsInTunnel, tlsNeedsServe, xdsNotPrivate} {
		if closed[obstacle] != nil {
			field := req.fieldOf(annotation.TLSSecret, annotation.TLSClientCA)
			if obstacle == notCovered {
				field = req.fieldOf(annotation.TLSClientCA)
			}
			o.Problems.Add(obstacle.reason, obstacle.format, listOf(distinct(closed[obstacle]))).At(field)
		}
	}
}

// tlsObstacle is why a Route is closed. Its format takes the Service ports.
type tlsObstacle struct {
	reason model.Reason
	format string
}

var (
	notCovered = tlsObstacle{model.InvalidAnnotation,
		"port %s is closed: portico/tls-client-ca requires client certificates, and portico/tls-secret does not cover it; give it a Secret, or move it to another Service"}
	tlsOnUDP = tlsObstacle{model.UnsupportedProtocol,
		"port %s is closed: Envoy terminates TLS only on TCP; move it to a Service without portico/tls-secret and portico/tls-client-ca"}
	tlsInTunnel = tlsObstacle{model.UnsupportedProtocol,
		"the tunnel to port %s is closed: Envoy cannot terminate TLS inside a tunnel; use SNI or a chosen port"}
	tlsNeedsServe = tlsObstacle{model.ModeDisabled,
		"port %s is closed: portico/tls-secret needs `portico serve`, and this is envoy-manager"}
	xdsNotPrivate = tlsObstacle{model.ModeDisabled,
		"port %s is closed: private keys would travel unprotected; ask the operator to put -listen-address on a Unix socket or loopback, or to set -tls-client-ca"}
)

func (c *Config) tlsObstacle(f *model.Frontend, covered, clientCertificates bool) tlsObstacle {
	switch {
	case !covered && !clientCertificates:
	case f.Port.Protocol == model.UDP:
		return tlsOnUDP
	case f.Mode == model.Tunneling:
		return tlsInTunnel
	case !covered:
		return notCovered
	case c.NodePortProxy:
		return tlsNeedsServe
	case c.Keys == nil:
		return xdsNotPrivate
	}
	return tlsObstacle{}
}
