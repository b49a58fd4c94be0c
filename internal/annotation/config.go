// Package annotation parses a Service's annotations into a typed Config. The table
// in table.go defines them all. What depends on the Service's ports, on flags or on
// other objects is checked by the planner, which reports it through Config.Reject.
package annotation

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/suggest"
)

// Config is a Service's annotations, parsed. A field is zero if its annotation is
// absent or does not parse.
type Config struct {
	Expose              Exposure
	ExposePods          []PodRange
	Hostnames           []Hostname
	SourceRanges        []netip.Prefix
	DenyRanges          []netip.Prefix
	ProxyProtocol       []ProxyRule
	AcceptProxyProtocol bool
	TLSSecret           []TLSRule
	TLSClientCA         string
	TLSALPN             []string
	IdleTimeout         *time.Duration
	ConnectTimeout      time.Duration
	MaxConnections      uint32
	Balance             model.Balance
	HealthCheck         *Check
	NodeSelector        string
	PoolAllow           []string
	PoolWeights         map[model.Name]float64
	Join                []PoolRef
	Clusters            [][]ClusterRef // by failover tier
	Export              bool
	Active              model.ActiveMode
	ActivePrefer        string
	Companion           string

	Settings [NumKeys]*Setting // nil where the Service has none
	service  model.Name
	warnings model.Problems
}

// Setting is the text behind one field of a Config, and where it came from.
type Setting struct {
	From  string // an annotation's key, a field of the spec, or a flag
	Value string
	// Inherited is set if it comes from a Policy.
	Inherited bool
	// Cause says what is wrong, and Error is the whole message for the user, with the
	// effect. Both are empty if the value is valid.
	Cause, Error string
	// Warning names the entries that are left out of a valid value.
	Warning string
}

func (s *Setting) reject(cause error, effect Effect) {
	// Quote the value, unless the cause already starts with it.
	value, text := model.Quote(s.Value), cause.Error()
	if !strings.HasPrefix(text, value) {
		text = value + ": " + text
	}
	s.Cause, s.Error = text, fmt.Sprintf("%s: %s. Until then %s", s.From, text, effect)
}

// problem reports a mistake in the setting of that name.
func (s *Setting) problem(name, message string, warning bool) model.Problem {
	p := model.Problem{Reason: model.InvalidAnnotation, Message: message, Warning: warning, Field: s.From}
	if s.Inherited {
		p.Field = Prefix + name
	}
	return p
}

func (s *Setting) explain(name string) model.Setting {
	setting := model.Setting{Name: name, Value: s.Value, From: s.From}
	if s.Error != "" {
		setting.From += ", invalid"
	}
	return setting
}

// Parse reads a Service's annotations. Expose is read from the first of exposeKeys
// that the Service has, and ExposePods from a key with the installation's name.
func Parse(o *corev1.Service, installation string, exposeKeys []string) Config {
	c := Config{service: model.Name{Namespace: o.Namespace, Name: o.Name}}
	for key := range NumKeys {
		if s, ok := find(o, key, installation, exposeKeys); ok {
			c.set(key, s)
		}
	}
	c.checkKeys(o, installation, exposeKeys)
	c.checkTLSKeys(o)
	c.checkActive()
	return c
}

// find returns a key's annotation, or else what stands for it in the Service.
func find(o *corev1.Service, key Key, installation string, exposeKeys []string) (Setting, bool) {
	if key == Expose {
		return firstAnnotation(o, exposeKeys...)
	}
	if key == ExposePods {
		return firstAnnotation(o, key.In(installation))
	}
	switch s, ok := firstAnnotation(o, key.String()); {
	case ok:
		return s, true
	case key == Hostnames:
		return firstAnnotation(o, portMappingKey)
	case key == SourceRanges && len(o.Spec.LoadBalancerSourceRanges) > 0:
		return Setting{From: "spec.loadBalancerSourceRanges", Value: strings.Join(o.Spec.LoadBalancerSourceRanges, ",")}, true
	case key == SourceRanges:
		return firstAnnotation(o, corev1.AnnotationLoadBalancerSourceRangesKey)
	case key == Balance && o.Spec.SessionAffinity == corev1.ServiceAffinityClientIP:
		return Setting{From: "spec.sessionAffinity", Value: string(model.SourceIP)}, true
	}
	return Setting{}, false
}

func firstAnnotation(o *corev1.Service, names ...string) (Setting, bool) {
	for _, name := range names {
		if value, ok := o.Annotations[name]; ok {
			return Setting{From: name, Value: value}, true
		}
	}
	return Setting{}, false
}

// set parses a setting into its field, wherever the text came from. An invalid
// value changes no field.
func (c *Config) set(key Key, s Setting) {
	c.Settings[key] = &s
	r, before := table[key], *c
	if err := r.parse(c, s); err != nil {
		*c = before
		example := `"` + r.example + `" (` + strings.ReplaceAll(strings.ToLower(r.form[:1])+r.form[1:], "`", "") + ")"
		if s.From == portMappingKey {
			example = `{"https": "shop.example.com"}`
		}
		c.Reject(key, fmt.Errorf("%w; write it like %s", err, example))
	}
}

// Has reports whether the Service has a setting, valid or not.
func (c *Config) Has(key Key) bool { return c.Settings[key] != nil }

// Invalid reports whether the Service has a setting that cannot be used.
func (c *Config) Invalid(key Key) bool { return c.Has(key) && c.Settings[key].Error != "" }

// Reject marks a setting that the Service has as invalid. The first cause is kept.
func (c *Config) Reject(key Key, cause error) {
	// A Setting may be shared with a Policy, or with a copy of the Config.
	if s := *c.Settings[key]; s.Error == "" {
		s.reject(cause, c.effectOf(key))
		c.Settings[key] = &s
	}
}

// HasEffect reports whether an invalid setting has that effect.
func (c *Config) HasEffect(e Effect) bool {
	for key := range NumKeys {
		if c.Invalid(key) && table[key].ifInvalid == e {
			return true
		}
	}
	return false
}

// Problems reports the invalid settings and the unknown keys. On a Service that is
// not exposed, it leaves out the settings that have no effect there.
func (c *Config) Problems(exposed bool) []model.Problem {
	var problems []model.Problem
	for key := range NumKeys {
		if r := table[key]; c.Invalid(key) && (exposed || r.worksUnexposed) {
			closes := exposed && (r.ifInvalid == ClosesService || r.ifInvalid == ClosesSNI && c.Expose.SNI)
			problems = append(problems, c.Settings[key].problem(r.name, c.Settings[key].Error, !closes))
		} else if exposed && c.Has(key) && c.Settings[key].Warning != "" {
			message := c.Settings[key].Warning + ". It is left out, and the other entries apply"
			problems = append(problems, c.Settings[key].problem(r.name, message, true))
		}
	}
	return append(problems, c.warnings...)
}

// Explain returns the value that applies for a key, and where it came from.
func (c *Config) Explain(key Key) model.Setting {
	r := table[key]
	switch s := c.Settings[key]; {
	case s == nil:
		return model.Setting{Name: r.name, Value: r.defaultText, From: "default"}
	case s.Error != "" && r.ifInvalid == usesDefault:
		return model.Setting{Name: r.name, Value: r.defaultText, From: "default, since " + s.From + " is invalid"}
	default:
		return s.explain(r.name)
	}
}

// Mentions reports whether a Service has an annotation or a label with Prefix, in any letter case.
func Mentions(o *corev1.Service) bool {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(o.Annotations)), maps.Keys(o.Labels))
	return slices.ContainsFunc(keys, hasPrefix)
}

func hasPrefix(key string) bool {
	return len(key) >= len(Prefix) && strings.EqualFold(key[:len(Prefix)], Prefix)
}

// namesOnService are all that may follow Prefix on a Service.
var namesOnService = func() []string {
	names := slices.Clone(keyNames)
	for _, key := range frontKeys {
		names = append(names, strings.TrimPrefix(key, Prefix))
	}
	return names
}()

// checkKeys warns of misspelt keys, and of labels that should be annotations.
func (c *Config) checkKeys(o *corev1.Service, installation string, exposeKeys []string) {
	for _, key := range slices.Sorted(maps.Keys(o.Annotations)) {
		if meant := KeyMeantBy(key, installation); meant != "" && !slices.Contains(exposeKeys, key) {
			c.warnOfKey(key, "%s is ignored; did you mean %s?", model.Quote(key), meant)
		}
		if !hasPrefix(key) || slices.Contains(namesOnService, strings.TrimPrefix(key, Prefix)) || c.Has(Expose) && key == c.Settings[Expose].From {
			continue
		}
		if slices.Contains(limitNames, key[len(Prefix):]) {
			c.warnOfKey(key, "%s is ignored: it belongs on the Namespace", model.Quote(key))
		} else {
			c.warnOfKey(key, "%s is ignored%s", model.Quote(key), adviceFor(key, namesOnService, ": Portico has no such annotation"))
		}
	}
	for key := range NumKeys {
		if _, isLabel := o.Labels[key.String()]; isLabel && !c.Has(key) {
			c.warnOfKey(key.String(), "the label %s is ignored; make it an annotation", key)
		}
	}
}

func (c *Config) warnOfKey(key, format string, args ...any) {
	const maxWarnings = 8
	if len(c.warnings) < maxWarnings {
		c.warnings.Warn(model.UnknownAnnotation, format, args...).At(key)
	}
}

// adviceFor ends the warning of an unknown key: with the closest of names, if one is close.
func adviceFor(key string, names []string, otherwise string) string {
	if closest, ok := suggest.Closest(key[len(Prefix):], names); ok {
		return "; did you mean " + Prefix + closest + "?"
	}
	return otherwise
}
