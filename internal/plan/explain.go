package plan

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// Explain returns a Service's Outcome as of the last Flush, with the settings
// behind it and the tiers of this Envoy's zone. It reports false if there is no such Service.
func (p *Planner) Explain(name model.Name) (model.Explanation, bool) {
	id := Key{serviceObject, "", name.String()}
	s, ok := p.facts[id].(*service)
	if !ok {
		return model.Explanation{}, false
	}
	e := model.Explanation{Outcome: cmp.Or(p.plans[id].outcome, &model.Outcome{Service: name, UID: s.uid, Recorded: s.recorded})}
	e.Outcome = preferNearby(p.view(), s, e.Outcome)
	if !e.Outcome.Exposing {
		e.NotExposed, e.Hint = p.config.whyNotExposed(s), p.config.hint(s)
	}
	if s.request != nil {
		e.Modes, e.Settings = s.request.modes(), p.settings(s, e.Outcome.Exposing)
	}
	return e, true
}

func (c *Config) whyNotExposed(s *service) string {
	if s.front != nil {
		return "Not exposed:"
	}
	return fmt.Sprintf("Not exposed, because no %s annotation asks for it. To expose it, run:", c.exposeKeys()[0])
}

func (c *Config) hint(s *service) string {
	if s.front != nil {
		return "this is the front Service, which cannot be exposed"
	}
	value := "true"
	if chosen := c.suggestPorts(s); s.kind != corev1.ServiceTypeNodePort && chosen != "" {
		value = chosen
	}
	return fmt.Sprintf("kubectl -n %s annotate --overwrite service %s %s=%s", s.name.Namespace, s.name.Name, c.exposeKeys()[0], value)
}

// settings lists the Service's own settings. If it is exposed, they are followed
// by its namespace's limits, and include those that it inherits or has by default.
func (p *Planner) settings(s *service, exposed bool) []model.Setting {
	c := &p.config
	if !exposed {
		return c.effectiveSettings(s, false, nil)
	}
	policy := readPolicy(p.view(), s)
	levels := []*annotation.Config{&s.request.Config, &policy.namespace.Defaults, &c.Defaults.Defaults}
	return append(c.effectiveSettings(c.withDefaults(s, policy), true, levels), policy.limits.Explain()...)
}

// effectiveSettings has a line for each setting, and for the deny ranges of each of the levels.
func (c *Config) effectiveSettings(s *service, withDefaults bool, levels []*annotation.Config) []model.Setting {
	req := s.request
	var settings []model.Setting
	for key := range annotation.NumKeys {
		setting := req.Explain(key)
		switch {
		case key == annotation.AcceptProxyProtocol && c.AcceptProxy:
			setting.Value, setting.From = "true", "-accept-proxy-protocol"
		case key == annotation.DenyRanges && levels != nil:
			for _, level := range filter(levels, func(level *annotation.Config) bool { return level.Has(key) }) {
				settings = append(settings, level.Explain(key))
			}
			continue
		case key == annotation.IdleTimeout && req.Inherited(key) && req.IdleTimeout != nil && slices.ContainsFunc(s.ports, req.keepsDNSIdleTimeout):
			setting.Value += "; " + defaultDNSIdleTimeout.String() + " for UDP on Service port 53"
		case req.Has(key):
		case setting.Value == "" || !withDefaults:
			continue
		case key == annotation.IdleTimeout && req.Expose.SNI && c.SNIIdleTimeout > 0:
			setting.Value, setting.From = c.SNIIdleTimeout.String()+" for SNI", "-sni-listener-idle-timeout"
		case key == annotation.IdleTimeout && req.Expose.Tunneling && c.TunnelIdleTimeout > 0:
			setting.Value, setting.From = c.TunnelIdleTimeout.String()+" for tunnels", "-tunneling-stream-idle-timeout"
		}
		settings = append(settings, setting)
	}
	return settings
}
