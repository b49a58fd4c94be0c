package annotation

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

// DefaultConnectTimeout applies without ConnectTimeout. It is short so that a client
// gets past dead pods before it gives up. An active/passive Service has no other pod
// to try, and another value would replace its clusters.
func DefaultConnectTimeout(active model.ActiveMode) time.Duration {
	if active != "" {
		return 5 * time.Second
	}
	return time.Second
}

func parseIdleTimeout(c *Config, in Setting) error {
	d, err := parseDuration(in.Value, 0, 365*24*time.Hour)
	if d > 0 && d < time.Millisecond {
		return errors.New("Envoy counts in whole milliseconds") //nolint:staticcheck // Envoy is a proper name.
	}
	c.IdleTimeout = &d
	return err
}

func parseConnectTimeout(c *Config, in Setting) (err error) {
	c.ConnectTimeout, err = parseDuration(in.Value, time.Millisecond, time.Hour)
	return err
}

func parseMaxConnections(c *Config, in Setting) (err error) {
	c.MaxConnections, err = parseNumber(in.Value, 1, math.MaxInt32)
	return err
}

func parseBalance(c *Config, in Setting) (err error) {
	c.Balance, err = parseKeyword(in.Value, model.RoundRobin, model.LeastConnections, model.SourceIP)
	return err
}

func parseAcceptProxy(c *Config, in Setting) (err error) {
	c.AcceptProxyProtocol, err = parseBool(in.Value)
	return err
}

// ProxyRule is one entry of ProxyProtocol.
type ProxyRule struct {
	Port    PortRef // empty for all ports
	Version uint8
}

func parseProxyProtocol(c *Config, in Setting) (err error) {
	if isKeyword(in.Value, "off") {
		return nil
	}
	c.ProxyProtocol, err = parseList(in.Value, maxEntries, func(item string) (ProxyRule, error) {
		port, value, err := cutPort(item)
		if err != nil {
			return ProxyRule{}, err
		}
		version, err := parseKeyword(value, "v1", "v2")
		return ProxyRule{port, map[string]uint8{"v1": 1, "v2": 2}[version]}, err
	})
	return err
}

// Check is the value of HealthCheck.
type Check struct {
	model.HealthCheck
	Port uint16 // the pod's port to check; zero for the one that serves
}

// DefaultCheck is a TCP check with every option at its default.
var DefaultCheck = Check{HealthCheck: model.HealthCheck{Interval: time.Second, Timeout: time.Second, Fall: 3, Rise: 1}}

const (
	// maxTimeout is short because a starting Envoy opens no port, of any
	// Service, until the first check of every endpoint has ended.
	maxTimeout = 3 * time.Second
	// minInterval keeps one Service from overloading Envoy's main thread.
	minInterval = 100 * time.Millisecond
	maxPath     = 1024
)

func parseHealthCheck(c *Config, in Setting) error {
	if isKeyword(in.Value, "none") {
		return nil
	}
	check := DefaultCheck
	c.HealthCheck = &check
	target, options, _ := cut(in.Value, ";")
	if err := check.parseTarget(target); err != nil {
		return err
	}
	return parseOptions(options, map[string]func(string) error{
		"interval": func(s string) (err error) { check.Interval, err = parseDuration(s, minInterval, time.Hour); return },
		"timeout": func(s string) (err error) {
			check.Timeout, err = parseDuration(s, time.Millisecond, maxTimeout)
			return
		},
		"fall": func(s string) (err error) { check.Fall, err = parseNumber(s, 1, 100); return },
		"rise": func(s string) (err error) { check.Rise, err = parseNumber(s, 1, 100); return },
	})
}

func (h *Check) parseTarget(target string) error {
	word, port, hasPort := cut(target, ":")
	kind, err := parseKeyword(word, "tcp", "http")
	switch {
	case err != nil || kind == "tcp" && !hasPort:
		return err
	case !hasPort:
		return errors.New("an HTTP check needs a port")
	case kind == "http":
		port, h.Path, _ = cut(port, "/")
		h.Path = "/" + h.Path
		if len(h.Path) > maxPath || strings.ContainsFunc(h.Path, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return fmt.Errorf("the path must be at most %d characters of ASCII, without spaces", maxPath)
		}
	}
	h.Port, err = ParsePort(port)
	return err
}
