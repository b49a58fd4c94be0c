package plan

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// exposure is the value of the expose annotation.
type exposure struct {
	nodePort, sni, tunneling bool
	chosen                   []chosenPort
}

// chosenPort is LISTEN[-LAST][:SERVICE_PORT][/PROTOCOL].
type chosenPort struct {
	numbers  portRange
	port     string
	protocol model.Protocol // empty for every one that the port has
}

// listen is a port that a Service wants for itself.
type listen struct {
	mode model.Mode
	on   model.Port
	to   *servicePort
}

func parseExpose(w *wish, in input) error {
	items, err := parseList(in.value, maxChosenPorts, func(s string) (string, error) { return strings.ToLower(s), nil })
	if err != nil || slices.Equal(items, []string{"false"}) {
		return err
	}
	var e exposure
	count := 0
	for _, item := range items {
		switch item {
		case "true", "nodeport":
			e.nodePort = true
		case "sni":
			e.sni = true
		case "tunneling":
			e.tunneling = true
		case "false":
			return errors.New("false must stand alone")
		default:
			chosen, err := parseChosen(item)
			if err != nil {
				return err
			}
			e.chosen = append(e.chosen, chosen)
			count += int(chosen.numbers.last-chosen.numbers.first) + 1
		}
	}
	if count > maxChosenPorts {
		return fmt.Errorf("it chooses %d ports, and the limit is %d", count, maxChosenPorts)
	}
	w.exposure = e
	return nil
}

func parseChosen(item string) (c chosenPort, err error) {
	if item[0] < '0' || item[0] > '9' {
		return c, fmt.Errorf("%s is neither a mode nor a port", model.Quote(item))
	}
	ports, protocol, hasProtocol := cut(item, "/")
	numbers, port, hasPort := cut(ports, ":")
	if hasPort && port == "" {
		return c, fmt.Errorf("%s has no Service port after the colon", model.Quote(item))
	}
	if hasProtocol {
		if c.protocol, err = parseKeyword(protocol, model.TCP, model.UDP); err != nil {
			return c, fmt.Errorf("the protocol of %s is neither tcp nor udp", model.Quote(item))
		}
	}
	c.port = port
	c.numbers, err = parsePortRange(numbers)
	return c, err
}

// resolve works out the ports, hostnames and tunnels that the Service wants,
// and reports those that it cannot have whatever other Services do.
func (w *wish) resolve(c *Config, s *service) {
	if !w.exposing() {
		return
	}
	if s.front != nil {
		w.refuse(model.ModeDisabled, "this is Portico's front Service, which is never itself served; remove %s", w.find("expose").from)
		return
	}
	var wanted []listen
	if w.exposure.nodePort {
		wanted = w.nodePorts(c, s)
	}
	if w.loadBalancer {
		for _, p := range s.ports {
			wanted = append(wanted, listen{model.LoadBalancer, p.Port, p})
		}
	}
	w.admit(c, append(wanted, w.chosenPorts(c, s)...))
	if w.exposure.sni {
		w.resolveHosts(c, s)
	}
	if w.exposure.tunneling {
		w.resolveTunnels(c, s)
	}
	if chains := len(w.sources) * (len(w.listens) + len(w.hosts) + len(w.tunnels)); chains > maxChains {
		w.reject("source-ranges", fmt.Errorf("ranges times ports and hostnames make %d, and the limit is %d; merge some ranges", chains, maxChains))
	}
	w.stakeClaims(c, s)
}

func (w *wish) refuse(reason model.Reason, format string, args ...any) {
	w.problems = append(w.problems, refusal(reason, format, args...))
}

func (w *wish) nodePorts(c *Config, s *service) []listen {
	if s.kind != corev1.ServiceTypeNodePort {
		advice := "change its type"
		if chosen := c.chosenFor(s); chosen != "" {
			advice += fmt.Sprintf(", or choose the ports with %s: %q", w.find("expose").from, chosen)
		}
		w.refuse(model.NotNodePort, "the Service is of type %s and not NodePort; %s", s.kind, advice)
		return nil
	}
	var wanted []listen
	for _, p := range s.ports {
		switch {
		case c.NodePortProxy && !isTCP(p):
		case p.nodePort == 0:
			w.refuse(model.NotNodePort, "port %s has no nodePort; give it one", p)
		default:
			wanted = append(wanted, listen{model.NodePort, s.resource(p), p})
		}
	}
	return wanted
}

// chosenFor returns a value of the expose annotation that would open the ports
// of a Service of any type, or nothing if there is none.
func (c *Config) chosenFor(s *service) string {
	var items []string
	for _, p := range s.portsWhere((*servicePort).carried) {
		own := int(p.Port.Number)
		for n := own; n <= 65535; n += 10000 {
			if c.owns(model.Port{Number: uint16(n), Protocol: model.TCP}) || c.Reserved.contains(uint16(n)) {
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

func (w *wish) chosenPorts(c *Config, s *service) []listen {
	if c.NodePortProxy && len(w.exposure.chosen) > 0 {
		w.refuse(model.ModeDisabled, "chosen ports need `portico serve`, and this is envoy-manager; use true, SNI or Tunneling")
		return nil
	}
	var wanted []listen
	var lost []claim
	for _, chosen := range w.exposure.chosen {
		for n := int(chosen.numbers.first); n <= int(chosen.numbers.last); n++ {
			targets := chosen.targets(s, uint16(n))
			for _, p := range targets {
				wanted = append(wanted, listen{model.ChosenPort, model.Port{Number: uint16(n), Protocol: p.Port.Protocol}, p})
			}
			if len(targets) == 0 {
				lost = append(lost, claim(strconv.Itoa(n)))
				w.setAdrift(uint16(n), chosen.protocol)
			}
		}
	}
	if len(lost) > 0 {
		g := w.find("expose")
		w.refuse(model.InvalidAnnotation, `%s: %s: no Service port fits %s; the Service has %s; name one as in "LISTEN:SERVICE_PORT"`,
			g.from, model.Quote(g.value), listOf(lost), listOf(s.ports))
	}
	return wanted
}

// setAdrift notes a number that leads nowhere, in one protocol or else in both.
func (w *wish) setAdrift(number uint16, protocol model.Protocol) {
	if w.adrift == nil {
		w.adrift = map[claim]bool{}
	}
	for _, each := range []model.Protocol{model.TCP, model.UDP} {
		if protocol == "" || protocol == each {
			w.adrift[claim(model.Port{Number: number, Protocol: each}.String())] = true
		}
	}
}

// targets returns the Service ports, one per protocol, that a number leads to.
func (c chosenPort) targets(s *service, number uint16) []*servicePort {
	fits := func(p *servicePort) bool { return c.protocol == "" || p.Port.Protocol == c.protocol }
	if c.port != "" {
		return s.portsWhere(func(p *servicePort) bool { return fits(p) && p.is(c.port) })
	}
	same := s.portsWhere(func(p *servicePort) bool { return fits(p) && p.Port.Number == number })
	if len(same) > 0 || c.numbers.first != c.numbers.last {
		return same
	}
	all := s.portsWhere(fits)
	if slices.ContainsFunc(all, func(p *servicePort) bool { return p.Port.Number != all[0].Port.Number }) {
		return nil
	}
	return all
}

// admit keeps the wanted ports that are open to a Service at all.
func (w *wish) admit(c *Config, wanted []listen) {
	var unsupported, own, reserved, twice []model.Port
	first := map[model.Port]listen{}
	for _, l := range wanted {
		earlier, seen := first[l.on]
		switch {
		case seen && earlier.to == l.to:
		case seen && earlier.mode == model.ChosenPort:
			w.reject("expose", fmt.Errorf("it leads %s to both %s and %s; remove one", l.on, earlier.to, l.to))
		case seen:
			twice = append(twice, l.on)
		case !l.to.carried():
			unsupported = append(unsupported, l.on)
		case c.owns(l.on):
			own = append(own, l.on)
		case l.mode != model.NodePort && c.Reserved.contains(l.on.Number):
			reserved = append(reserved, l.on)
		default:
			w.listens = append(w.listens, l)
		}
		if !seen {
			first[l.on] = l
		}
	}
	w.reserved = slices.Concat(own, reserved)
	if len(twice) > 0 {
		w.refuse(model.PortInUse, "%s already leads to another port of this Service; choose another number", listOf(twice))
	}
	if len(own) > 0 {
		w.refuse(model.PortReserved, "%s is kept for Envoy or Portico itself; choose another number", listOf(own))
	}
	if len(reserved) > 0 {
		w.refuse(model.PortReserved, "%s is reserved; choose a number outside %s", listOf(reserved), &c.Reserved)
	}
	if len(unsupported) > 0 {
		w.refuse(model.UnsupportedProtocol, "%s is not served, since Envoy carries only TCP and UDP; move it to another Service", listOf(unsupported))
	}
}

func (w *wish) resolveTunnels(c *Config, s *service) {
	switch ports := s.portsWhere(isTCP); {
	case c.TunnelPort == 0:
		w.refuse(model.ModeDisabled, "Tunneling is off in this installation; ask for -envoy-tunneling-port, or use another mode")
	case len(ports) == 0:
		w.refuse(model.UnsupportedProtocol, "Tunneling carries only TCP, and the Service has no TCP port; use another mode")
	default:
		w.tunnels = ports
	}
}
