package plan

import (
	"slices"

	"github.com/portico-proxy/portico/internal/model"
)

// pointlessSettings warns of settings that mean nothing for the way in which the
// Service is served.
func (c *Config) pointlessSettings(s *service, o *model.Outcome) []model.Problem {
	if len(o.Backends) == 0 {
		return nil
	}
	w := s.wish
	anyBackend := func(test func(model.Backend) bool) bool { return slices.ContainsFunc(o.Backends, test) }
	anyFrontend := func(test func(model.Frontend) bool) bool { return slices.ContainsFunc(o.Frontends, test) }
	tcp := anyBackend(func(b model.Backend) bool { return b.Port.Port.Protocol == model.TCP })
	udp := anyBackend(func(b model.Backend) bool { return b.Port.Port.Protocol == model.UDP })
	namesUDP := slices.ContainsFunc(w.sendProxy, func(r proxyRule) bool {
		return r.port != "" && !slices.ContainsFunc(s.ports, func(p *servicePort) bool { return isTCP(p) && p.is(r.port) })
	})

	var problems []model.Problem
	for _, rule := range []struct {
		name      string
		pointless bool
		where     string
	}{
		{"hostnames", !w.exposure.sni, "unless the Service is exposed with SNI"},
		{"proxy-protocol", !tcp || namesUDP, "on UDP"},
		{"accept-proxy-protocol", w.acceptProxy && !tcp, "on UDP"},
		{"accept-proxy-protocol", w.acceptProxy && !c.AcceptProxy && anyFrontend(func(f model.Frontend) bool { return f.Mode.Shared() }),
			"on the shared SNI and tunnel ports, which follow -accept-proxy-protocol"},
		{"accept-proxy-protocol", !w.acceptProxy && c.AcceptProxy && tcp, "while -accept-proxy-protocol requires the header everywhere"},
		{"idle-timeout", udp && w.idleTimeout != nil && *w.idleTimeout == 0, "on UDP when it is 0, since sessions must end"},
		{"connect-timeout", !tcp, "on UDP"},
		{"balance", w.elects(), "while one pod is active"},
		{"balance", !w.elects() && udp && w.balance == model.LeastConnections,
			"on UDP when it is least-connections, since Envoy does not count a pod's sessions; they go round robin"},
		{"health-check", w.elects(), "with elect or exclusive, which go by readiness; use probe"},
		{"health-check", !w.elects() && anyBackend(func(b model.Backend) bool { return b.HealthCheck == nil }),
			"on UDP without a TCP port to check; name one as in tcp:8080"},
		{"node-selector", !w.loadBalancer || c.NodeName == "", "unless Portico serves the Service as a LoadBalancer on nodes"},
		{"pool-weights", !w.has("pool-allow"), "without " + prefix + "pool-allow"},
		{"active-prefer", w.active != model.Elect, "without " + prefix + "active: elect"},
	} {
		if g := w.find(rule.name); g != nil && g.fault == "" && rule.pointless {
			problems = append(problems, warning(model.SettingIgnored, "%s has no effect %s", g.from, rule.where))
		}
	}
	return problems
}
