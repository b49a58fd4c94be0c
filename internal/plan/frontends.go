package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// frontends returns a Service's Frontends for the claims that it won. A closed
// Service keeps only its hostnames, without a Backend, so that their clients do not
// reach another Service's wildcard.
func (c *Config) frontends(s *service, won map[claim]bool, closed, podPortsClosed bool) []model.Frontend {
	req := s.request
	var frontends []model.Frontend
	var names, tunnels []model.Route
	for _, h := range req.serverNames {
		var route model.Route
		if h.target != nil && !closed && !req.HasEffect(annotation.ClosesSNI) {
			route = c.route(s, h.target, model.SNI)
		}
		if route.Host = h.name; won[claim(h.name)] {
			names = append(names, route)
		}
	}
	if !closed {
		for _, p := range req.tunnels {
			route := c.route(s, p, model.Tunneling)
			route.Host = fmt.Sprintf("%s.%s.svc.%s:%d", s.name.Name, s.name.Namespace, cmp.Or(c.ClusterDomain, "cluster.local"), p.Port.Number)
			tunnels = append(tunnels, route)
		}
	}
	for _, l := range req.listeners {
		if won[portClaim(l.port)] && (!closed || l.mode == model.PodPort && !podPortsClosed) {
			frontends = append(frontends, c.ownFrontend(s, l))
		}
	}
	frontends = appendShared(frontends, model.SNIListener, model.SNI, c.SNIPort, names)
	frontends = appendShared(frontends, model.TunnelingListener, model.Tunneling, c.TunnelPort, tunnels)
	slices.SortFunc(frontends, func(a, b model.Frontend) int { return a.Port.Compare(b.Port) })
	return frontends
}

func (c *Config) ownFrontend(s *service, l listener) model.Frontend {
	route := c.route(s, l.target, l.mode)
	name := route.Backend
	if l.port != s.resourcePort(l.target) {
		name = model.OnPort(name, l.port.Number)
	}
	return model.Frontend{
		Name:        name,
		Mode:        l.mode,
		Port:        l.port,
		Addresses:   c.bindAddresses(c.listeningFamilies(s)),
		AcceptProxy: isTCP(l.target) && (c.AcceptProxy || s.request.AcceptProxyProtocol),
		Routes:      []model.Route{route},
	}
}

func appendShared(frontends []model.Frontend, name string, mode model.Mode, port uint16, routes []model.Route) []model.Frontend {
	if len(routes) == 0 {
		return frontends
	}
	slices.SortFunc(routes, func(a, b model.Route) int { return cmp.Compare(a.Host, b.Host) })
	return append(frontends, model.Frontend{Name: name, Mode: mode, Port: model.Port{Number: port, Protocol: model.TCP}, Routes: routes})
}

var (
	anyIPv4 = []netip.Addr{netip.IPv4Unspecified()}
	anyIP   = []netip.Addr{netip.IPv6Unspecified()}
)

// bindAddresses returns the configured addresses that are of a Service's
// families, or all if none is, since Envoy can proxy from one family to the other.
func (c *Config) bindAddresses(f families) []netip.Addr {
	if len(c.BindAddresses) == 0 {
		if f.ipv6 {
			return anyIP
		}
		return anyIPv4
	}
	addresses := filter(c.BindAddresses, f.has)
	if len(addresses) == 0 {
		addresses = c.BindAddresses
	}
	if slices.Contains(addresses, anyIP[0]) {
		return anyIP
	}
	return addresses
}
