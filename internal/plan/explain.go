package plan

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// Explain returns a Service's Outcome as of the last Flush, with the settings
// behind it. It reports false if there is no such Service.
func (p *Planner) Explain(name model.Name) (model.Explanation, bool) {
	id := Key{serviceObject, "", name.String()}
	s, ok := p.facts[id].(*service)
	if !ok {
		return model.Explanation{}, false
	}
	e := model.Explanation{Outcome: p.plans[id].outcome}
	if e.Outcome == nil {
		e.Outcome = &model.Outcome{Service: name, UID: s.uid, Recorded: s.recorded}
	}
	if !e.Outcome.Exposing {
		e.Hint = p.config.hint(s)
	}
	if s.wish != nil {
		e.Modes, e.Settings = s.wish.modes(), p.config.settings(s.wish, e.Outcome.Exposing)
	}
	return e, true
}

func (c *Config) hint(s *service) string {
	if s.front != nil {
		return "this is the front Service, which is never itself served"
	}
	value := "true"
	if chosen := c.chosenFor(s); s.kind != corev1.ServiceTypeNodePort && chosen != "" {
		value = chosen
	}
	return fmt.Sprintf("kubectl -n %s annotate --overwrite service %s %s=%s", s.name.Namespace, s.name.Name, c.exposeKeys()[0], value)
}

func (w *wish) modes() []model.Mode {
	var modes []model.Mode
	for _, m := range []struct {
		mode  model.Mode
		asked bool
	}{
		{model.NodePort, w.exposure.nodePort},
		{model.ChosenPort, len(w.exposure.chosen) > 0},
		{model.LoadBalancer, w.loadBalancer},
		{model.SNI, w.exposure.sni},
		{model.Tunneling, w.exposure.tunneling},
	} {
		if m.asked {
			modes = append(modes, m.mode)
		}
	}
	return modes
}

// settings lists what the Service states and, if it is exposed, the defaults.
func (c *Config) settings(w *wish, withDefaults bool) []model.Setting {
	var settings []model.Setting
	for _, a := range annotations {
		setting := model.Setting{Name: a.name, Value: a.fallback, From: "default"}
		switch g := w.find(a.name); {
		case a.name == "accept-proxy-protocol" && c.AcceptProxy:
			setting.Value, setting.From = "true", "-accept-proxy-protocol"
		case g != nil && g.fault == "":
			setting.Value, setting.From = g.value, g.from
		case g != nil && a.effect == usesDefault:
			setting.From = "default, since " + g.from + " is invalid"
		case g != nil:
			setting.Value, setting.From = g.value, g.from+", invalid"
		case a.fallback == "" || !withDefaults:
			continue
		case a.name == "idle-timeout" && w.exposure.sni && c.SNIIdleTimeout > 0:
			setting.Value, setting.From = c.SNIIdleTimeout.String()+" for SNI", "-sni-listener-idle-timeout"
		case a.name == "idle-timeout" && w.exposure.tunneling && c.TunnelIdleTimeout > 0:
			setting.Value, setting.From = c.TunnelIdleTimeout.String()+" for tunnels", "-tunneling-stream-idle-timeout"
		}
		settings = append(settings, setting)
	}
	return settings
}

// AnnotationKeys returns the keys that a Service may have, for the default name.
func AnnotationKeys() []string {
	keys := []string{defaultExposeKeys[1], portMappingKey, olderRangesKey}
	for _, a := range annotations {
		keys = append(keys, prefix+a.name)
	}
	return keys
}
