package annotation

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	netutils "k8s.io/utils/net"

	"github.com/portico-proxy/portico/internal/model"
)

// Exposure is the value of Expose.
type Exposure struct {
	NodePort, SNI, Tunneling bool
	Chosen                   []ChosenPort
	// Auto has the Service ports that get an assigned number. An empty entry stands for all.
	Auto []PortRef
}

// ChosenPort is LISTEN[-LAST][:SERVICE_PORT][/PROTOCOL].
type ChosenPort struct {
	Listen   PortRange
	Port     PortRef
	Protocol model.Protocol // empty for every protocol that the Service port has
}

// PortRange is a range of port numbers, with both ends included.
type PortRange struct{ First, Last uint16 }

// Size returns how many numbers the range has.
func (r PortRange) Size() int { return int(r.Last) - int(r.First) + 1 }

// Has reports whether a number is in the range.
func (r PortRange) Has(number uint16) bool { return r.First <= number && number <= r.Last }

func (r PortRange) String() string {
	if r.First == r.Last {
		return fmt.Sprint(r.First)
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

func parseExpose(c *Config, in Setting) error {
	items, err := parseList(in.Value, MaxChosenPorts, func(s string) (string, error) { return strings.ToLower(s), nil })
	if err != nil || slices.Equal(items, []string{"false"}) {
		return err
	}
	count := 0
	for _, item := range items {
		if word, port, hasPort := cut(item, ":"); word == "auto" {
			if hasPort && port == "" {
				return fmt.Errorf("%s has no Service port after the colon", model.Quote(item))
			}
			c.Expose.Auto = append(c.Expose.Auto, PortRef(port))
			continue
		}
		switch item {
		case "true", "nodeport":
			c.Expose.NodePort = true
		case "sni":
			c.Expose.SNI = true
		case "tunneling":
			c.Expose.Tunneling = true
		case "false":
			return errors.New("false must stand alone")
		default:
			chosen, err := parseChosen(item)
			if err != nil {
				return err
			}
			c.Expose.Chosen = append(c.Expose.Chosen, chosen)
			count += chosen.Listen.Size()
		}
	}
	if count > MaxChosenPorts {
		return fmt.Errorf("it chooses %d ports, and the limit is %d", count, MaxChosenPorts)
	}
	return nil
}

func parseChosen(item string) (c ChosenPort, err error) {
	if item[0] < '0' || item[0] > '9' {
		return c, fmt.Errorf("%s is neither a mode nor a port", model.Quote(item))
	}
	ports, protocol, hasProtocol := cut(item, "/")
	numbers, port, hasPort := cut(ports, ":")
	if hasPort && port == "" {
		return c, fmt.Errorf("%s has no Service port after the colon", model.Quote(item))
	}
	if hasProtocol {
		if c.Protocol, err = parseKeyword(protocol, model.TCP, model.UDP); err != nil {
			return c, fmt.Errorf("the protocol of %s is neither tcp nor udp", model.Quote(item))
		}
	}
	c.Port = PortRef(port)
	c.Listen, err = ParsePortRange(numbers)
	return c, err
}

// ParsePortRange reads "FIRST[-LAST]".
func ParsePortRange(s string) (PortRange, error) {
	from, to, isRange := strings.Cut(s, "-")
	first, err := ParsePort(from)
	if err != nil || !isRange {
		return PortRange{first, first}, err
	}
	last, err := ParsePort(to)
	if err == nil && last < first {
		err = fmt.Errorf("the range %s runs backwards", model.Quote(s))
	}
	return PortRange{first, last}, err
}

const portMappingKey = "nodeport-proxy.k8s.io/port-mapping"

// Hostname is one entry of Hostnames, or of nodeport-proxy's port mapping.
type Hostname struct {
	Name string
	Port PortRef
	// ByPortName is set for the port mapping, where Port is always a name, even if empty.
	ByPortName bool
}

func parseHostnames(c *Config, in Setting) (err error) {
	if in.From == portMappingKey {
		c.Hostnames, err = parsePortMapping(in.Value)
		return err
	}
	c.Hostnames, err = parseList(in.Value, maxHostnames, func(item string) (h Hostname, err error) {
		if h.Port, h.Name, err = cutPort(item); err == nil {
			h.Name, err = ParseServerName(h.Name)
		}
		return h, err
	})
	return err
}

func parsePortMapping(value string) ([]Hostname, error) {
	var mapping map[string]string
	if json.Unmarshal([]byte(value), &mapping) != nil {
		return nil, errors.New("it is not a JSON object of strings")
	}
	if len(mapping) == 0 || len(mapping) > maxHostnames {
		return nil, fmt.Errorf("it has %d entries, and must have from 1 to %d", len(mapping), maxHostnames)
	}
	var hostnames []Hostname
	for _, port := range slices.Sorted(maps.Keys(mapping)) {
		name, err := ParseServerName(mapping[port])
		if err != nil {
			return nil, err
		}
		hostnames = append(hostnames, Hostname{Name: name, Port: PortRef(port), ByPortName: true})
	}
	return hostnames, nil
}

// ParseServerName reads a TLS server name. It is strict, because a NACK for one
// name would block every change to the shared SNI listener.
func ParseServerName(s string) (string, error) {
	name := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(s)), ".")
	domain, wildcard := strings.CutPrefix(name, "*.")
	switch {
	case len(validation.IsDNS1123Subdomain(domain)) > 0:
		return "", fmt.Errorf("%s is not a hostname", model.Quote(s))
	case netutils.ParseIPSloppy(domain) != nil:
		return "", fmt.Errorf("%s is an address, which TLS clients do not send as a name", model.Quote(s))
	case wildcard && !strings.Contains(domain, "."):
		return "", fmt.Errorf("the wildcard %s needs at least two labels after the *", model.Quote(s))
	}
	return name, nil
}
