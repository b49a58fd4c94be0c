package annotation

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// Policy is what an operator sets for many Services at once: on their Namespace, or
// with -default. The zero Policy sets nothing.
type Policy struct {
	// Defaults has only traffic settings.
	Defaults Config
	Limits
}

// trafficSettings are the keys that a Policy can give a default for. Each copies its field.
var trafficSettings = map[Key]func(to, from *Config){
	SourceRanges:        func(to, from *Config) { to.SourceRanges = from.SourceRanges },
	ProxyProtocol:       func(to, from *Config) { to.ProxyProtocol = from.ProxyProtocol },
	AcceptProxyProtocol: func(to, from *Config) { to.AcceptProxyProtocol = from.AcceptProxyProtocol },
	IdleTimeout:         func(to, from *Config) { to.IdleTimeout = from.IdleTimeout },
	ConnectTimeout:      func(to, from *Config) { to.ConnectTimeout = from.ConnectTimeout },
	MaxConnections:      func(to, from *Config) { to.MaxConnections = from.MaxConnections },
	Balance:             func(to, from *Config) { to.Balance = from.Balance },
	HealthCheck:         func(to, from *Config) { to.HealthCheck = from.HealthCheck },
}

func (k Key) hasDefault() bool { return k == DenyRanges || trafficSettings[k] != nil }

// PolicyNames returns the keys of a Policy, without Prefix.
func PolicyNames() []string {
	var names []string
	for key := range NumKeys {
		if key.hasDefault() {
			names = append(names, table[key].name)
		}
	}
	return append(names, limitNames...)
}

// ParseNamespace reads a Namespace's annotations.
func ParseNamespace(o *corev1.Namespace) Policy {
	var p Policy
	names, where := PolicyNames(), " of the Namespace "+o.Name
	for _, name := range names {
		if value, ok := o.Annotations[Prefix+name]; ok {
			p.set(name, Setting{From: Prefix + name + where, Value: value})
		} else if _, isLabel := o.Labels[Prefix+name]; isLabel {
			p.Defaults.warnOfKey(Prefix+name, "the label %s is ignored; make it an annotation", Prefix+name+where)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(o.Annotations)) {
		if meant := keyMeantAmong(names, key, ownPrefix); meant != "" {
			p.Defaults.warnOfKey(key, "%s is ignored; did you mean %s?", model.Quote(key)+where, meant)
		} else if hasPrefix(key) && !slices.Contains(names, strings.TrimPrefix(key, Prefix)) {
			p.Defaults.warnOfKey(key, "%s is ignored%s", model.Quote(key)+where, adviceFor(key, names, ": a Namespace has no such annotation"))
		}
	}
	return p
}

// ErrGivenTwice marks a second -default with the same key.
var ErrGivenTwice = errors.New("is given twice")

// SetDefault reads one KEY=VALUE of -default. Unlike an annotation, it is refused for
// any mistake, because whoever made it is there to read the error.
func (p *Policy) SetDefault(text string) error {
	key, value, found := cut(text, "=")
	name, names := strings.TrimPrefix(key, Prefix), PolicyNames()
	switch {
	case !found:
		return errors.New("want KEY=VALUE, such as idle-timeout=1h")
	case !slices.Contains(names, name):
		return fmt.Errorf("%s cannot have a default; want one of %s", model.Quote(key), strings.Join(names, ", "))
	}
	from := "-default " + name
	if slices.ContainsFunc(p.settings(), func(s *Setting) bool { return s != nil && s.From == from }) {
		return fmt.Errorf("%s %w; separate the entries of a list with commas", name, ErrGivenTwice)
	}
	s := p.set(name, Setting{From: from, Value: value})
	if mistake := s.Cause + s.Warning; mistake != "" {
		return errors.New(strings.TrimPrefix(mistake, from+": "))
	}
	return nil
}

// set parses the value of one of PolicyNames, and returns it with its mistakes.
func (p *Policy) set(name string, s Setting) *Setting {
	s.Inherited = true
	for key := range NumKeys {
		if table[key].name == name {
			p.Defaults.set(key, s)
			return p.Defaults.Settings[key]
		}
	}
	return p.Limits.set(name, s)
}

func (p *Policy) settings() []*Setting { return append(p.Limits.settings(), p.Defaults.Settings[:]...) }

// IsZero reports whether the Policy changes nothing about any Service.
func (p *Policy) IsZero() bool {
	return p.Defaults.warnings == nil && p.Defaults.Settings == [NumKeys]*Setting{} && cmp.Or(p.Limits.settings()...) == nil
}

// Inherit fills in the traffic settings that c lacks from defaults, and adds their deny
// ranges. Call it with the nearest level first. It writes to nothing that a copy of c shares.
func (c *Config) Inherit(defaults *Config) {
	c.warnings = slices.Concat(c.warnings, defaults.warnings)
	for key := range NumKeys {
		switch {
		case !defaults.Has(key):
		case key == DenyRanges:
			c.addDenyRanges(defaults)
		case c.Invalid(key) && table[key].ifInvalid == usesDefault:
			c.warnings = append(c.warnings, c.Settings[key].problem(table[key].name, c.Settings[key].Error, true))
			fallthrough
		case !c.Has(key):
			c.Settings[key] = defaults.Settings[key]
			trafficSettings[key](c, defaults)
		}
	}
}

func (c *Config) addDenyRanges(more *Config) {
	// One invalid level closes the Service, so its Setting stands for them all.
	if !c.Has(DenyRanges) || more.Invalid(DenyRanges) && !c.Invalid(DenyRanges) {
		c.Settings[DenyRanges] = more.Settings[DenyRanges]
	}
	if c.DenyRanges == nil {
		c.DenyRanges = more.DenyRanges
	} else {
		c.DenyRanges = distinctRanges(slices.Concat(c.DenyRanges, more.DenyRanges))
	}
}

// Inherited reports whether a setting comes from a Policy and not from the Service.
func (c *Config) Inherited(key Key) bool { return c.Has(key) && c.Settings[key].Inherited }
