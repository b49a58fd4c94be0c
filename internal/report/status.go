package report

import (
	"cmp"
	"context"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/sidecar"
	"github.com/portico-proxy/portico/internal/status"
	"github.com/portico-proxy/portico/internal/store"
)

// Status is what `portico status` shows.
type Status struct {
	// Build is Portico's version, and Version that of the configuration.
	Build   string `json:"build"`
	Version string `json:"version"`
	// Synced is false until the first plan, and nothing is served until then.
	Synced bool `json:"synced"`
	// StaleSeconds is how long the API server has been out of reach.
	StaleSeconds int       `json:"staleSeconds"`
	Ports        []Port    `json:"ports"`
	Problems     []Problem `json:"problems"`
	Envoys       []Envoy   `json:"envoys"`
	// CountersError says why the ports have no counters.
	CountersError string `json:"countersError,omitempty"`
}

// Port is one way in to one Service. A Service that has none, or was refused
// one, has a Port with only Service and State.
type Port struct {
	Port     uint16         `json:"port,omitempty"`
	Protocol model.Protocol `json:"protocol,omitempty"`
	Mode     model.Mode     `json:"mode,omitempty"`
	Host     string         `json:"host,omitempty"`
	Service  string         `json:"service"`
	Ready    int            `json:"ready"`
	// The counters are nil where Envoy could not be asked or does not count.
	Healthy         *uint64      `json:"healthy"`
	Connections     *uint64      `json:"connections"`
	Denied          *uint64      `json:"denied"`
	ConnectFailures *uint64      `json:"connectFailures"`
	State           model.Reason `json:"state"`
}

// Envoy is a connected Envoy.
type Envoy struct {
	Node     string `json:"node"`
	Address  string `json:"address"`
	Protocol string `json:"protocol"`
	Build    string `json:"build"`
	// Version is the last that it answered in full.
	Version string `json:"version"`
	// InStep is set when it has answered the latest version.
	InStep  bool      `json:"inStep"`
	Refused []Refusal `json:"refused"`
}

// Refusal is a resource that an Envoy refused, with its reason.
type Refusal struct {
	Resource string `json:"resource"`
	Message  string `json:"message"`
}

// Status fills in the ports and problems. The rest is the process's to say.
func (v View) Status(ctx context.Context) Status {
	s := Status{Ports: []Port{}, Problems: []Problem{}, Envoys: []Envoy{}}
	var counters sidecar.Counters
	if v.Sidecar != nil {
		if c, err := v.Sidecar.Counters(ctx); err != nil {
			s.CountersError = err.Error()
		} else {
			counters = c
		}
	}
	var portless []Port
	for _, e := range v.Entries {
		ports := v.ports(e, counters)
		s.Ports = append(s.Ports, ports...)
		s.Problems = append(s.Problems, problemsOf(e.Service.String(), status.Decide(v.input(e)).Problems)...)
		if e.Exposing && (len(ports) == 0 || slices.ContainsFunc(e.Problems, model.Problem.Blocks)) {
			portless = append(portless, Port{Service: e.Service.String(), State: v.ExposedReason(e)})
		}
	}
	slices.SortStableFunc(s.Ports, func(a, b Port) int {
		return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.Protocol, b.Protocol))
	})
	s.Ports = append(s.Ports, portless...)
	return s
}

func (v View) ports(e store.Entry, counters sidecar.Counters) []Port {
	var ports []Port
	for _, f := range e.Frontends {
		for _, r := range f.Routes {
			b := backendOf(e.Outcome, r)
			p := Port{
				Port: f.Port.Number, Protocol: f.Port.Protocol, Mode: f.Mode, Host: r.Host,
				Service: e.Service.String(), State: status.RouteState(v.input(e), f, b),
			}
			if b != nil {
				p.Ready = b.Ready()
			}
			if b != nil && counters != nil {
				t := counters.Of(f, b)
				p.Healthy, p.Connections, p.ConnectFailures = &t.Healthy, &t.Connections, &t.ConnectFailures
				if !f.Mode.Shared() {
					p.Denied = &t.Denied
				}
			}
			ports = append(ports, p)
		}
	}
	return ports
}

func backendOf(o *model.Outcome, r model.Route) *model.Backend {
	i, found := slices.BinarySearchFunc(o.Backends, r.Backend, func(b model.Backend, name string) int { return cmp.Compare(b.Name, name) })
	if !found {
		return nil
	}
	return &o.Backends[i]
}
