package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// listener is a port that a Service asks for, with the Service port behind it.
type listener struct {
	mode   model.Mode
	port   model.Port
	target *servicePort
}

func (req *request) nodePorts(c *Config, s *service) []listener {
	if s.kind != corev1.ServiceTypeNodePort {
		advice := "change its type"
		if chosen := c.suggestPorts(s); chosen != "" {
			advice += fmt.Sprintf(", or choose the ports with %s: %q", req.Settings[annotation.Expose].From, chosen)
		}
		req.problems.Add(model.NotNodePort, "the Service is of type %s and not NodePort; %s", s.kind, advice)
		return nil
	}
	var wanted []listener
	for _, p := range s.ports {
		switch {
		case c.NodePortProxy && !isTCP(p):
		case p.nodePort == 0:
			req.problems.Add(model.NotNodePort, "port %s has no nodePort; give it one", p)
		default:
			wanted = append(wanted, listener{model.NodePort, s.resourcePort(p), p})
		}
	}
	return wanted
}

// suggestPorts returns a value of the expose annotation that would open the ports
// of a Service of any type. It is empty if there is none.
func (c *Config) suggestPorts(s *service) string {
	var items []string
	for _, p := range filter(s.ports, (*servicePort).supported) {
		own := int(p.Port.Number)
		for n := own; n <= 65535; n += 10000 {
			if c.isOwnPort(model.Port{Number: uint16(n), Protocol: model.TCP}) || c.Reserved.contains(uint16(n)) {
				continue
			}
			item := strconv.Itoa(n)
			if n != own {
				item += ":" + strconv.Itoa(own)
			}
			if !slices.Contains(items, item) && len(items) < maxListed && !c.NodePortProxy {
				items = append(items, item)
			}
			break
		}
	}
	return strings.Join(items, ",")
}

// chosenPorts returns the listeners of the chosen ports. The unmatched ones are those
// that no Service port matches.
func (req *request) chosenPorts(c *Config, s *service) (wanted []listener, unmatched map[claim]bool) {
	if c.NodePortProxy && len(req.Expose.Chosen) > 0 {
		req.problems.Add(model.ModeDisabled, "chosen ports need `portico serve`, and this is envoy-manager; use true, SNI or Tunneling")
		return nil, nil
	}
	unmatched = map[claim]bool{}
	var numbers []int
	for _, chosen := range req.Expose.Chosen {
		for n := int(chosen.Listen.First); n <= int(chosen.Listen.Last); n++ {
			targets := s.targetsOf(chosen, uint16(n))
			for _, p := range targets {
				wanted = append(wanted, listener{model.ChosenPort, model.Port{Number: uint16(n), Protocol: p.Port.Protocol}, p})
			}
			if len(targets) == 0 {
				numbers = append(numbers, n)
				// A chosen port without a protocol stands for both.
				unmatched[portClaim(model.Port{Number: uint16(n), Protocol: cmp.Or(chosen.Protocol, model.TCP)})] = true
				unmatched[portClaim(model.Port{Number: uint16(n), Protocol: cmp.Or(chosen.Protocol, model.UDP)})] = true
			}
		}
	}
	if len(numbers) > 0 {
		req.reportUnmatched(s, annotation.Expose, listOf(numbers), "LISTEN")
	}
	return wanted, unmatched
}

// reportUnmatched reports the entries of a setting that lead to no Service port. form is how an entry starts.
func (req *request) reportUnmatched(s *service, key annotation.Key, entries, form string) {
	setting := req.Settings[key]
	req.problems.Add(model.InvalidAnnotation, `%s: %s: no Service port fits %s; the Service has %s; name one as in "%s:SERVICE_PORT"`,
		setting.From, model.Quote(setting.Value), entries, listOf(s.ports), form).At(setting.From)
}

// targetsOf returns the Service ports, one per protocol, behind one number of a chosen port.
func (s *service) targetsOf(c annotation.ChosenPort, number uint16) []*servicePort {
	fits := func(p *servicePort) bool { return c.Protocol == "" || p.Port.Protocol == c.Protocol }
	if c.Port != "" {
		return filter(s.ports, func(p *servicePort) bool { return fits(p) && p.is(c.Port) })
	}
	same := filter(s.ports, func(p *servicePort) bool { return fits(p) && p.Port.Number == number })
	if len(same) > 0 || c.Listen.First != c.Listen.Last {
		return same
	}
	all := filter(s.ports, fits)
	if slices.ContainsFunc(all, func(p *servicePort) bool { return p.Port.Number != all[0].Port.Number }) {
		return nil
	}
	return all
}

// addListeners keeps the wanted listeners that a Service may have, and reports the others.
func (req *request) addListeners(c *Config, wanted []listener) {
	var unsupported, own, reserved, duplicate []model.Port
	first := map[model.Port]listener{}
	for _, l := range wanted {
		earlier, seen := first[l.port]
		switch {
		case seen && earlier.target == l.target:
		case seen && earlier.mode == model.ChosenPort && l.mode == model.ChosenPort:
			req.Reject(annotation.Expose, fmt.Errorf("it maps %s to both %s and %s; remove one", l.port, earlier.target, l.target))
		case seen:
			duplicate = append(duplicate, l.port)
		case !l.target.supported():
			unsupported = append(unsupported, l.port)
		case c.isOwnPort(l.port):
			own = append(own, l.port)
		case l.mode != model.NodePort && c.Reserved.contains(l.port.Number):
			reserved = append(reserved, l.port)
		default:
			req.listeners = append(req.listeners, l)
		}
		if !seen {
			first[l.port] = l
		}
	}
	req.reserved = slices.Concat(req.reserved, own, reserved)
	report := func(ports []model.Port, reason model.Reason, text string) {
		if len(ports) > 0 {
			req.problems.Add(reason, "%s %s", listOf(ports), text).At(req.fieldOfMode(first[ports[0]].mode))
		}
	}
	report(duplicate, model.PortInUse, "already maps to another port of this Service; choose another number")
	report(own, model.PortReserved, "is used by Envoy or Portico itself; choose another number")
	report(reserved, model.PortReserved, "is reserved; choose a number outside "+c.Reserved.String())
	report(unsupported, model.UnsupportedProtocol, "is not served, since Envoy carries only TCP and UDP; move it to another Service")
}

func (req *request) resolveTunnels(c *Config, s *service) {
	switch ports := filter(s.ports, isTCP); {
	case c.TunnelPort == 0:
		req.problems.Add(model.ModeDisabled, "Tunneling is off in this installation; ask the operator to set -envoy-tunneling-port, or use another mode")
	case len(ports) == 0:
		req.problems.Add(model.UnsupportedProtocol, "Tunneling carries only TCP, and the Service has no TCP port; use another mode")
	default:
		req.tunnels = ports
	}
}

// serverName is a TLS server name that a Service asks for.
type serverName struct {
	name   string
	target *servicePort // nil while the Service keeps the name but cannot serve it
}

func (req *request) resolveServerNames(c *Config, s *service) {
	switch {
	case c.SNIPort == 0:
		req.problems.Add(model.ModeDisabled, "SNI is off in this installation; ask the operator to set -envoy-sni-port, or use another mode")
		return
	case !req.Has(annotation.Hostnames):
		req.problems.Add(model.InvalidAnnotation, `SNI needs a name; add %s: "shop.example.com"`, annotation.Hostnames)
	}
	ports := filter(s.ports, isTCP)
	for _, h := range req.Hostnames {
		target, err := hostnameTarget(h, ports)
		earlier := slices.IndexFunc(req.serverNames, func(other serverName) bool { return other.name == h.Name })
		if earlier < 0 {
			req.serverNames = append(req.serverNames, serverName{h.Name, target})
		} else if err == nil && req.serverNames[earlier].target != target {
			err = fmt.Errorf("%s is on two ports; give each port its own name", h.Name)
		}
		if err != nil {
			req.Reject(annotation.Hostnames, err)
		}
	}
}

// hostnameTarget picks a hostname's Service port from the TCP ones.
func hostnameTarget(h annotation.Hostname, ports []*servicePort) (*servicePort, error) {
	if h.Port == "" && !h.ByPortName {
		if len(ports) != 1 {
			return nil, fmt.Errorf(`the Service's TCP ports are %s; name one as in "SERVICE_PORT=%s"`, listOf(ports), h.Name)
		}
		return ports[0], nil
	}
	for _, p := range ports {
		if p.Name == string(h.Port) || !h.ByPortName && p.is(h.Port) {
			return p, nil
		}
	}
	return nil, fmt.Errorf("%s is not a TCP port of the Service; name one of %s", model.Quote(string(h.Port)), listOf(ports))
}
