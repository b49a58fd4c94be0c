package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

// indent sets a section's lines off from its heading.
const indent = "  "

// Text is the Status for people to read.
func (s Status) Text(style Style) string {
	p := &page{style: style}
	if !s.Synced {
		p.line(plain("Portico "+s.Build+" "), paint(yellow, "has not read the cluster or its files yet"), plain(", and serves nothing until it has."))
		return p.b.String()
	}
	p.line(plain("Portico " + s.Build + ", configuration " + s.Version))
	if s.Draining {
		p.line(paint(yellow, "This replica is draining: it stops once its connections have ended, or after -drain-timeout."))
	}
	if s.StaleSeconds > 0 {
		p.line(paint(yellow, fmt.Sprintf("The API server has been unreachable for %s: this is the last known state.", time.Duration(s.StaleSeconds)*time.Second)))
	}
	if p.ports(s.Ports); len(s.Ports) > 0 && s.CountersError != "" {
		p.line(paint(faint, "No counters: "+s.CountersError))
	}
	p.problemsAndEnvoys(s.Problems, s.Envoys)
	return p.b.String()
}

func (p *page) ports(ports []Port) {
	if len(ports) == 0 {
		p.paragraph(plain("No Service asks to be exposed."))
		return
	}
	p.paragraph()
	table(p, "", "PORT,PROTOCOL,SERVICE,HOST?,READY,HEALTHY,CONNECTIONS,DENIED,FAILURES,OVER-LIMIT?,FAILED-HANDSHAKES?,STATE", ports, func(port Port) []cell {
		return []cell{
			cellIf(port.Port != 0, number(port.Port)), plain(string(port.Protocol)), plain(port.Service), plain(port.Host),
			cellIf(port.Port != 0, number(port.Ready)), counter(port.Healthy), counter(port.Connections), counter(port.Denied),
			counter(port.ConnectFailures), cellIf(port.OverLimit != nil && *port.OverLimit > 0, counter(port.OverLimit)),
			counter(port.FailedHandshakes), state(port.State),
		}
	})
}

func (p *page) problemsAndEnvoys(problems []Problem, envoys []Envoy) {
	if len(problems) > 0 {
		p.paragraph()
		p.problems("", problems)
	}
	if len(envoys) == 0 {
		p.paragraph(paint(yellow, "No Envoy is connected."))
		return
	}
	p.paragraph()
	table(p, "", "ENVOY,ADDRESS,XDS,BUILD,ACCEPTED,STATE", envoys, func(e Envoy) []cell {
		stateCell := paint(green, "up to date")
		if len(e.Refused) > 0 {
			stateCell = paint(red, fmt.Sprintf("rejected %d", len(e.Refused)))
		} else if !e.InStep {
			stateCell = paint(yellow, "behind")
		}
		return []cell{plain(e.Node), plain(e.Address), plain(e.Protocol), plain(e.Build), plain(e.Version), stateCell}
	})
	for _, e := range envoys {
		for _, r := range e.Refused {
			p.line(plain(e.Node + " rejected " + r.Resource + ": " + r.Message))
		}
	}
}

// ProblemsText has a line for each problem.
func ProblemsText(problems []Problem, style Style) string {
	p := &page{style: style}
	p.problems("", problems)
	return p.b.String()
}

func (p *page) problems(indent string, problems []Problem) {
	for _, problem := range problems {
		level := paint(yellow, "warning: ")
		if problem.Blocks() {
			level = paint(red, "refused: ")
		}
		p.line(plain(indent), level, problemText(problem.Service, problem.Problem))
	}
}

// problemText starts with the object, if one is given.
func problemText(object string, p model.Problem) cell {
	return plain(strings.TrimPrefix(object+": "+string(p.Reason)+": "+p.Message, ": "))
}

// Text is the Explanation for people to read.
func (x Explanation) Text(style Style) string {
	p := &page{style: style}
	if x.PlannedFrom != "" {
		p.line(paint(faint, "Planned from "+x.PlannedFrom+", as if Envoy accepted it. No running Portico was asked."))
	}
	if x.AnsweredBy != "" {
		p.line(paint(faint, "Answered by the replica "+x.AnsweredBy+"."))
	}
	for _, note := range x.Notes {
		p.line(paint(faint, note))
	}
	for _, s := range x.Services {
		p.service(s, x.Query)
	}
	if x.Omitted > 0 {
		p.paragraph(plain(fmt.Sprintf("%d more Services match; 'portico status' lists them all.", x.Omitted)))
	}
	return p.b.String()
}

func (p *page) service(s Service, query string) {
	p.paragraph(paint(bold, s.Service), plain(map[Role]string{
		Holder:   " has " + query,
		Shadowed: " covers " + query + " with a wildcard, but a more specific name takes precedence",
		Claimant: " asks for " + query + " and does not get it",
	}[s.Role]))
	if len(s.Modes) > 0 {
		p.line(plain(indent + "Modes: " + join(s.Modes)))
	}
	if s.Recorded != nil && s.Recorded.Installation != "" {
		p.line(plain(indent + "Installation: " + s.Recorded.Installation))
	}
	if s.NotExposed != "" {
		p.line(plain(indent + s.NotExposed))
	}
	if s.Hint != "" {
		p.line(plain(indent + indent + s.Hint))
	}
	if s.Client != nil {
		p.client(s.Client)
	}
	if len(s.Problems) > 0 {
		p.paragraph(paint(bold, "Problems"))
		p.problems(indent, s.Problems)
	}
	section(p, "Conditions", "TYPE,STATUS,REASON,MESSAGE", s.Conditions, func(c Condition) []cell {
		name, status := string(c.Type), paint(red, "False")
		if c.Recorded {
			name += " (on the Service)"
		}
		if c.True {
			status = paint(green, "True")
		}
		return []cell{plain(name), status, plain(string(c.Reason)), plain(c.Message)}
	})
	section(p, "Ports", "PORT,MODE,POD?,HOST?,BINDS?,ONLY FROM?,NOT FROM?,BACKEND,STATE", s.Routes, func(r Route) []cell {
		return []cell{
			plain(model.Port{Number: r.Port, Protocol: r.Protocol}.String()), plain(string(r.Mode)), plain(r.podText()), plain(r.Host),
			plain(join(r.Addresses)), plain(join(r.Sources)), plain(join(r.Denied)), plain(r.Backend), state(r.State),
		}
	})
	section(p, "Certificates", "SECRET,KEY,SUBJECT,NAMES?,EXPIRES", s.Certificates, func(c Certificate) []cell {
		return []cell{plain(c.Secret), plain(c.Key), plain(c.Subject), plain(c.Names), plain(c.Expires.Format(time.RFC3339))}
	})
	section(p, "Settings", "NAME,VALUE,FROM", s.Settings, func(s model.Setting) []cell {
		return []cell{plain(s.Name), plain(s.Value), plain(s.From)}
	})
	for _, b := range s.Backends {
		p.backend(s.Service, b)
	}
	if s.Recorded != nil {
		p.recordedObjects(s.Recorded)
	}
}

func (r Route) podText() string {
	if r.Ordinal != nil && r.Pod == "" {
		return fmt.Sprintf("(ordinal %d)", *r.Ordinal)
	}
	return r.Pod
}

func (p *page) backend(owner string, b Backend) {
	port := model.Port{Number: b.ServicePort, Protocol: b.Protocol}.String()
	title := fmt.Sprintf("%s (Service port %s)", b.Name, strings.TrimSpace(b.PortName+" "+port))
	if len(b.Endpoints) == 0 {
		p.paragraph(paint(bold, "Endpoints of "+title))
		p.line(plain(indent + "none"))
		return
	}
	pooled := slices.ContainsFunc(b.Members, func(m Member) bool { return m.Cluster != "" || m.Service != owner })
	if pooled {
		section(p, "Members of "+title, "TIER,MEMBER,ENDPOINTS,SHARE,STATE", b.Members, func(m Member) []cell {
			stateCell := paint(green, "serving")
			if m.Endpoints == 0 {
				stateCell = paint(yellow, "no traffic")
			} else if !m.Serving {
				stateCell = plain("standby")
			}
			return []cell{number(m.Tier), plain(member(m.Cluster, m.Service)), number(m.Endpoints), plain(fmt.Sprint(m.Share, "%")), stateCell}
		})
	}
	section(p, "Endpoints of "+title, "ADDRESS,POD?,NODE?,MEMBER?,USED,WHY", b.Endpoints, func(e Endpoint) []cell {
		used := paint(yellow, "no")
		if e.Used {
			used = paint(green, "yes")
		}
		return []cell{plain(e.Address), plain(e.Pod), plain(e.Node), cellIf(pooled, plain(member(e.Cluster, e.Service))), used, plain(e.Why)}
	})
}

func member(cluster, service string) string {
	if cluster == "" {
		return service
	}
	return service + " in " + cluster
}

func state(r model.Reason) cell {
	colours := map[model.Reason]colour{model.Serving: green, model.Pending: yellow, model.NoReadyEndpoints: yellow, Unreported: yellow}
	return paint(cmp.Or(colours[r], red), string(r))
}

func counter(n *uint64) cell {
	if n == nil {
		return cell{}
	}
	return number(*n)
}

func number[N int | uint16 | uint64](n N) cell { return plain(fmt.Sprint(n)) }

func join[T any](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprint(item)
	}
	return strings.Join(texts, ", ")
}
