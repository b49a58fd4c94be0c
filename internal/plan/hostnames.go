package plan

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/portico-proxy/portico/internal/model"
)

const portMappingKey = "nodeport-proxy.k8s.io/port-mapping"

// hostname is one entry of the hostnames annotation or of the port mapping.
type hostname struct {
	name, port string
	// mapped is set for the port mapping, where port is only ever a name.
	mapped bool
}

// host is a server name that a Service wants.
type host struct {
	name string
	to   *servicePort // nil while the name is held and leads nowhere
}

func portMapping(o *corev1.Service) (from, value string, ok bool) {
	value, ok = o.Annotations[portMappingKey]
	return portMappingKey, value, ok
}

func parseHostnames(w *wish, in input) (err error) {
	if in.from == portMappingKey {
		w.hostnames, err = parsePortMapping(in.value)
		return err
	}
	w.hostnames, err = parseList(in.value, maxHostnames, func(item string) (h hostname, err error) {
		if h.port, h.name, err = cutPort(item); err == nil {
			h.name, err = parseServerName(h.name)
		}
		return h, err
	})
	return err
}

func parsePortMapping(value string) ([]hostname, error) {
	var mapping map[string]string
	if json.Unmarshal([]byte(value), &mapping) != nil {
		return nil, errors.New("it is not a JSON object of strings")
	}
	if len(mapping) == 0 || len(mapping) > maxHostnames {
		return nil, fmt.Errorf("it has %d entries, and must have from 1 to %d", len(mapping), maxHostnames)
	}
	var hostnames []hostname
	for _, port := range slices.Sorted(maps.Keys(mapping)) {
		name, err := parseServerName(mapping[port])
		if err != nil {
			return nil, err
		}
		hostnames = append(hostnames, hostname{name: name, port: port, mapped: true})
	}
	return hostnames, nil
}

// parseServerName is strict because one name that Envoy refuses would stop
// every change to the shared listener.
func parseServerName(s string) (string, error) {
	name := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(s)), ".")
	domain, wildcard := strings.CutPrefix(name, "*.")
	switch {
	case len(validation.IsDNS1123Subdomain(domain)) > 0:
		return "", fmt.Errorf("%s is not a hostname", model.Quote(s))
	case parseIP(domain).IsValid():
		return "", fmt.Errorf("%s is an address, which TLS clients do not send as a name", model.Quote(s))
	case wildcard && !strings.Contains(domain, "."):
		return "", fmt.Errorf("the wildcard %s needs at least two labels after the *", model.Quote(s))
	}
	return name, nil
}

func (w *wish) resolveHosts(c *Config, s *service) {
	switch {
	case c.SNIPort == 0:
		w.refuse(model.ModeDisabled, "SNI is off in this installation; ask for -envoy-sni-port, or use another mode")
		return
	case !w.has("hostnames"):
		w.refuse(model.InvalidAnnotation, `SNI needs a name; add %shostnames: "shop.example.com"`, prefix)
	}
	ports := s.portsWhere(isTCP)
	for _, h := range w.hostnames {
		to, err := h.target(ports)
		earlier := slices.IndexFunc(w.hosts, func(other host) bool { return other.name == h.name })
		if earlier < 0 {
			w.hosts = append(w.hosts, host{h.name, to})
		} else if err == nil && w.hosts[earlier].to != to {
			err = fmt.Errorf("%s is on two ports; give each port its own name", h.name)
		}
		if err != nil {
			w.reject("hostnames", err)
		}
	}
}

func (h hostname) target(ports []*servicePort) (*servicePort, error) {
	if h.port == "" && !h.mapped {
		if len(ports) != 1 {
			return nil, fmt.Errorf(`the Service's TCP ports are %s; name one as in "SERVICE_PORT=%s"`, listOf(ports), h.name)
		}
		return ports[0], nil
	}
	for _, p := range ports {
		if p.Name == h.port || !h.mapped && p.is(h.port) {
			return p, nil
		}
	}
	return nil, fmt.Errorf("%s is not a TCP port of the Service; name one of %s", model.Quote(h.port), listOf(ports))
}
