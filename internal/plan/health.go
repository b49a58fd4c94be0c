package plan

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

// healthCheck is a check with the pod's port that it goes to.
type healthCheck struct {
	model.HealthCheck
	port uint16 // zero for the one that serves
}

var defaultCheck = healthCheck{HealthCheck: model.HealthCheck{Interval: time.Second, Timeout: time.Second, Fall: 3, Rise: 1}}

const (
	// longestCheck is short because a starting Envoy opens no port, for anybody,
	// until all first checks have ended.
	longestCheck = 3 * time.Second
	// quickestCheck keeps one Service from filling Envoy's main thread.
	quickestCheck = 100 * time.Millisecond
	maxPath       = 1024
)

func parseHealthCheck(w *wish, in input) error {
	check := defaultCheck
	target, options, _ := cut(in.value, ";")
	if err := check.parseTarget(target); err != nil {
		return err
	}
	err := parseOptions(options, map[string]func(string) error{
		"interval": func(s string) (err error) { check.Interval, err = parseDuration(s, quickestCheck, time.Hour); return },
		"timeout": func(s string) (err error) {
			check.Timeout, err = parseDuration(s, time.Millisecond, longestCheck)
			return
		},
		"fall": func(s string) (err error) { check.Fall, err = parseNumber(s, 1, 100); return },
		"rise": func(s string) (err error) { check.Rise, err = parseNumber(s, 1, 100); return },
	})
	if err == nil {
		w.healthCheck = &check
	}
	return err
}

func (h *healthCheck) parseTarget(target string) error {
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
	h.port, err = parsePort(port)
	return err
}

// checkOf returns the check that Envoy runs for a Service port, or nil.
func (s *service) checkOf(p *servicePort) *healthCheck {
	w := s.wish
	switch {
	case w.elects():
		return nil // Envoy's one check is taken: it closes a deposed pod's connections.
	case w.healthCheck != nil && (w.healthCheck.port != 0 || s.tcpPort(p.Port.Number) != nil):
		return w.healthCheck
	case w.usesRemotes() && isTCP(p):
		return &defaultCheck // A reachable API says nothing of the data path.
	}
	return nil
}

// tcpPort returns the Service's TCP port of a number, or nil.
func (s *service) tcpPort(number uint16) *servicePort {
	if i := slices.IndexFunc(s.ports, func(p *servicePort) bool { return isTCP(p) && p.Port.Number == number }); i >= 0 {
		return s.ports[i]
	}
	return nil
}

// server is an endpoint without its port.
type server struct {
	origin model.Origin
	ip     netip.Addr
}

// twinTargets returns where each server takes the TCP twin of a UDP port, if the
// check goes there. The two may have different targetPorts or nodePorts.
func (m *membership) twinTargets(p *servicePort, check *healthCheck) map[server]uint16 {
	if isTCP(p) || check == nil || check.port != 0 {
		return nil
	}
	twin, targets := m.owner.tcpPort(p.Port.Number), map[server]uint16{}
	for _, c := range m.pool(twin, m.clusters(twin, check)).weigh(ready) {
		targets[server{c.Origin, c.Address.Addr()}] = c.Address.Port()
	}
	return targets
}
