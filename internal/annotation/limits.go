package annotation

import (
	"fmt"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

// The keys of the limits, without Prefix.
const (
	allowedPorts     = "allowed-ports"
	allowedHostnames = "allowed-hostnames"
	maxPorts         = "max-ports"
)

var limitNames = []string{allowedPorts, allowedHostnames, maxPorts}

// maxAllowed is the most entries in a limit's list.
const maxAllowed = 1024

// Limits say what the Services of a namespace may ask for.
type Limits struct {
	Ports     Limit[AllowedPorts]
	Hostnames Limit[AllowedHostnames]
	MaxPorts  Limit[int]
}

// Limit is one limit. Its Setting is nil if there is none, and Allowed is zero unless it parses.
type Limit[T any] struct {
	*Setting
	Allowed T
}

// Exists reports whether there is a limit, valid or not.
func (l Limit[T]) Exists() bool { return l.Setting != nil }

// Admits reports whether a Service may have something. A limit that does not parse
// admits only what the Service holds already; otherwise within decides.
func (l Limit[T]) Admits(held bool, within func(T) bool) bool {
	switch {
	case !l.Exists():
		return true
	case l.Error != "":
		return held
	}
	return within(l.Allowed)
}

func (l Limit[T]) or(other Limit[T]) Limit[T] {
	if l.Exists() {
		return l
	}
	return other
}

// Or returns l, with other's limits where it has none.
func (l *Limits) Or(other *Limits) Limits {
	return Limits{l.Ports.or(other.Ports), l.Hostnames.or(other.Hostnames), l.MaxPorts.or(other.MaxPorts)}
}

// settings are in the order of limitNames.
func (l *Limits) settings() []*Setting {
	return []*Setting{l.Ports.Setting, l.Hostnames.Setting, l.MaxPorts.Setting}
}

// Problems has a warning for each limit that does not parse.
func (l *Limits) Problems() (warnings []model.Problem) {
	for i, s := range l.settings() {
		if s != nil && s.Error != "" {
			warnings = append(warnings, s.problem(limitNames[i], s.Error, true))
		}
	}
	return warnings
}

// Explain returns the limits that exist, and where each came from.
func (l *Limits) Explain() []model.Setting {
	var settings []model.Setting
	for i, s := range l.settings() {
		if s != nil {
			settings = append(settings, s.explain(limitNames[i]))
		}
	}
	return settings
}

func (l *Limits) set(name string, s Setting) *Setting {
	switch name {
	case allowedPorts:
		l.Ports = parseLimit(&s, parseAllowedPorts, `"5432, 7000-7099" or "none"`)
	case allowedHostnames:
		l.Hostnames = parseLimit(&s, parseAllowedHostnames, `"shop.example.com, *.shop.example.com", "*" or "none"`)
	case maxPorts:
		l.MaxPorts = parseLimit(&s, parseMaxPorts, `"20"`)
	}
	return &s
}

func parseLimit[T any](s *Setting, parse func(string) (T, error), example string) Limit[T] {
	allowed, err := parse(s.Value)
	if err != nil {
		s.reject(fmt.Errorf("%w; write it like %s", err, example), admitsNothingNew)
		return Limit[T]{Setting: s}
	}
	return Limit[T]{s, allowed}
}

// AllowedPorts are port numbers, of either protocol.
type AllowedPorts []PortRange

// Has reports whether a number is allowed.
func (a AllowedPorts) Has(number uint16) bool {
	return slices.ContainsFunc(a, func(r PortRange) bool { return r.Has(number) })
}

// AllowedHostnames are exact names, "*.DOMAIN" for every name below a domain, and "*".
type AllowedHostnames []string

// Has reports whether a name is allowed. A wildcard is only if all that it matches are.
func (a AllowedHostnames) Has(name string) bool {
	return slices.ContainsFunc(a, func(allowed string) bool {
		suffix, isWildcard := strings.CutPrefix(allowed, "*")
		return allowed == name || isWildcard && strings.HasSuffix(name, suffix)
	})
}

func parseAllowedPorts(s string) (AllowedPorts, error) {
	if isKeyword(s, "none") {
		return nil, nil
	}
	return parseList(s, maxAllowed, ParsePortRange)
}

func parseAllowedHostnames(s string) (AllowedHostnames, error) {
	if isKeyword(s, "none") {
		return nil, nil
	}
	return parseList(s, maxAllowed, func(item string) (string, error) {
		if item == "*" {
			return item, nil
		}
		return ParseServerName(item)
	})
}

func parseMaxPorts(s string) (int, error) {
	const everyPort = 2 * 65535 // of TCP and UDP
	n, err := parseNumber(s, 0, everyPort)
	return int(n), err
}
