package report

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/sidecar"
	"github.com/portico-proxy/portico/internal/status"
	"github.com/portico-proxy/portico/internal/store"
)

// maxExplained bounds the answer for a shared port, which may have thousands.
const maxExplained = 20

// Explanation is what `portico explain` shows.
type Explanation struct {
	Query string `json:"query"`
	// PlannedFrom names the source when no running process was asked.
	PlannedFrom string `json:"plannedFrom,omitempty"`
	// AnsweredBy names the replica that was asked through the API server.
	AnsweredBy string `json:"answeredBy,omitempty"`
	// Notes say what could not be read.
	Notes []string `json:"notes,omitempty"`
	// Services start with the one that the query leads to.
	Services []Service `json:"services"`
	// Omitted counts further Services that match.
	Omitted int `json:"omitted,omitempty"`
	// NotFound says why there is no Service.
	NotFound string `json:"notFound,omitempty"`
}

// Service tells how one Service is exposed, or why it is not.
type Service struct {
	Service string `json:"service"`
	Role    Role   `json:"role,omitempty"`
	// Client is set when the user has asked about one.
	Client *Client `json:"client,omitempty"`
	// Refused is set when some of what the Service asks for was denied.
	Refused bool `json:"refused"`
	// NotExposed says why a Service has no port, and Hint what to run to give it one.
	NotExposed string          `json:"notExposed,omitempty"`
	Hint       string          `json:"hint,omitempty"`
	Modes      []model.Mode    `json:"modes"`
	Routes     []Route         `json:"routes"`
	Settings   []model.Setting `json:"settings"`
	Backends   []Backend       `json:"backends"`
	Problems   []Problem       `json:"problems"`
	Conditions []Condition     `json:"conditions"`
	// Certificates are those with which Envoy terminates TLS.
	Certificates []Certificate `json:"certificates,omitempty"`
	// Recorded is set when the Service was only read from the API server. It then has
	// no modes, routes, backends or certificates.
	Recorded *Recorded `json:"recorded,omitempty"`
}

// Certificate is what is public of one key of a Secret.
type Certificate struct {
	Secret  string    `json:"secret"`
	Key     string    `json:"key"`
	Subject string    `json:"subject"`
	Names   string    `json:"names,omitempty"`
	Expires time.Time `json:"expires"`
}

// Route is a port, or a hostname on a shared port, and where it leads.
type Route struct {
	Port      uint16         `json:"port"`
	Protocol  model.Protocol `json:"protocol"`
	Mode      model.Mode     `json:"mode"`
	Addresses []netip.Addr   `json:"addresses,omitempty"`
	Host      string         `json:"host,omitempty"`
	// Backend is empty for a hostname that is held but closed.
	Backend string `json:"backend"`
	// Ordinal is set for a port that leads to one pod, and Pod while that pod exists.
	Ordinal *int   `json:"ordinal,omitempty"`
	Pod     string `json:"pod,omitempty"`
	// Sources are the only clients let in. Without any, all are.
	Sources []netip.Prefix `json:"sources,omitempty"`
	// Denied are kept out even if Sources has them.
	Denied []netip.Prefix `json:"denied,omitempty"`
	State  model.Reason   `json:"state"`
}

// Condition is one of Portico's conditions, without the installation's prefix.
type Condition struct {
	model.Condition
	// Recorded is set for what the Service's status says, where this process has
	// no view of its own or another one. The status speaks for all replicas.
	Recorded bool `json:"recorded,omitempty"`
}

// Explain answers a query.
func (v View) Explain(ctx context.Context, q Query) (Explanation, error) {
	matches := v.find(q)
	x := Explanation{Query: q.String(), Services: []Service{}, Omitted: max(len(matches)-maxExplained, 0)}
	for _, m := range matches[:len(matches)-x.Omitted] {
		detail, found, err := v.Explanation(ctx, m.service)
		if err != nil {
			return Explanation{}, fmt.Errorf("explaining %s: %w", m.service, err)
		}
		if !found {
			continue
		}
		hosts, err := v.hosts(ctx, detail.Outcome)
		if err != nil {
			v.Envoys = nil // One wait for an Envoy that hangs is enough.
		}
		x.Services = append(x.Services, v.service(m, detail, hosts))
	}
	if len(x.Services) == 0 {
		x.NotFound = v.notFoundMessage(q)
	}
	return x, nil
}

func (v View) hosts(ctx context.Context, o *model.Outcome) (map[string]sidecar.Hosts, error) {
	if v.Envoys == nil || o == nil {
		return nil, nil
	}
	var clusters []string
	for _, b := range o.Backends {
		clusters = append(clusters, b.Name)
	}
	return v.Envoys.Hosts(ctx, clusters)
}

func newService(name model.Name, detail model.Explanation) Service {
	return Service{
		Service: name.String(), NotExposed: detail.NotExposed, Hint: detail.Hint,
		Modes: append([]model.Mode{}, detail.Modes...), Settings: append([]model.Setting{}, detail.Settings...),
		Routes: []Route{}, Backends: []Backend{}, Problems: []Problem{}, Conditions: []Condition{},
	}
}

func (v View) service(m match, detail model.Explanation, hosts map[string]sidecar.Hosts) Service {
	s := newService(m.service, detail)
	s.Role = m.role
	if detail.Outcome == nil {
		return s
	}
	e := v.entry(detail.Outcome)
	for _, f := range e.Frontends {
		for _, r := range f.Routes {
			s.Routes = append(s.Routes, Route{
				Port: f.Port.Number, Protocol: f.Port.Protocol, Mode: f.Mode, Addresses: f.Addresses,
				Host: r.Host, Backend: r.Backend, Sources: r.Sources, Denied: r.Denied, State: status.RouteState(v.input(e), f, e.Backend(r.Backend)),
			})
			if b, route := e.Backend(r.Backend), &s.Routes[len(s.Routes)-1]; b != nil && b.Pod != nil {
				route.Ordinal, route.Pod = &b.Pod.Ordinal, b.Pod.Name
			}
		}
	}
	for i := range e.Backends {
		if pod := e.Backends[i].Pod; pod != nil && pod.Name == "" {
			continue // Its Route says that there is no such pod.
		}
		s.Backends = append(s.Backends, describeBackend(&e.Backends[i], hosts[e.Backends[i].Name], v.failing(e, &e.Backends[i])))
	}
	for _, c := range e.Certificates() {
		s.Certificates = append(s.Certificates, Certificate{c.Secret, c.Key, c.Subject, model.Text(model.List(c.DNSNames, 10), model.MaxMessage), c.NotAfter.UTC()})
	}
	result := status.Decide(v.input(e))
	s.Problems, s.Refused = problemsIn("", result), slices.ContainsFunc(result.Problems, model.Problem.Blocks)
	s.Conditions = conditions(result.Conditions, e.Recorded.Conditions)
	return s
}

// entry joins an Outcome, which may be newer than the View, to its Entry.
func (v View) entry(o *model.Outcome) store.Entry {
	e := store.Entry{Sequence: store.Unpublished}
	if i, found := slices.BinarySearchFunc(v.Entries, o.Service, func(e store.Entry, n model.Name) int { return e.Service.Compare(n) }); found {
		e = v.Entries[i]
	}
	e.Outcome = o
	return e
}

func conditions(own, recorded model.Conditions) []Condition {
	conditions := []Condition{}
	for _, t := range model.ConditionTypes {
		c, known := own.Get(t)
		if known {
			conditions = append(conditions, Condition{c, false})
		}
		if r, has := recorded.Get(t); has && r.Reason != c.Reason {
			conditions = append(conditions, Condition{r, true})
		}
	}
	return conditions
}

// failing reports whether this process's Envoys have lately failed to connect to a Backend.
func (v View) failing(e store.Entry, b *model.Backend) bool {
	return slices.ContainsFunc(v.Self.Failures[e.Service.String()], func(f model.Failure) bool {
		return f.Port == b.Port.Port && (f.Kind == model.Refused || f.Kind == model.TimedOut)
	})
}
