package report

import (
	"cmp"
	"context"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/status"
	"github.com/portico-proxy/portico/internal/store"
	"github.com/portico-proxy/portico/internal/traffic"
)

// Status is what `portico status` shows.
type Status struct {
	// Build is Portico's version, and Version that of the configuration.
	Build   string `json:"build"`
	Version string `json:"version"`
	// Pod is the one that the process runs in, if it knows.
	Pod string `json:"pod,omitempty"`
	// Synced is false until the first plan, and nothing is served until then.
	Synced bool `json:"synced"`
	// Draining is set from SIGTERM on.
	Draining bool `json:"draining"`
	// StaleSeconds is how long the API server has been unreachable.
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
	Healthy         *uint64 `json:"healthy"`
	Connections     *uint64 `json:"connections"`
	Denied          *uint64 `json:"denied"`
	ConnectFailures *uint64 `json:"connectFailures"`
	// OverLimit counts the clients that portico/max-connections rejected.
	OverLimit *uint64 `json:"overLimit"`
	// FailedHandshakes is only for a port on which Envoy terminates TLS. On the SNI port it
	// counts for all names together.
	FailedHandshakes *uint64 `json:"failedHandshakes,omitempty"`
	// State is the reason of the Exposed condition, or of Degraded if that is Serving.
	State model.Reason `json:"state"`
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
	s.Draining = v.Self.Stopping
	var stats *traffic.Stats
	if v.Envoys != nil {
		if all, err := v.Envoys.Stats(ctx); err != nil {
			s.CountersError = err.Error()
		} else {
			stats = &all
		}
	}
	for _, e := range v.Entries {
		ports := v.ports(e, stats)
		s.Ports = append(s.Ports, ports...)
		s.Problems = append(s.Problems, problemsIn(e.Service.String(), status.Decide(v.input(e)))...)
		if e.Exposing && (len(ports) == 0 || slices.ContainsFunc(e.Problems, model.Problem.Blocks)) {
			s.Ports = append(s.Ports, Port{Service: e.Service.String(), State: v.ExposedReason(e)})
		}
	}
	slices.SortStableFunc(s.Ports, comparePorts)
	return s
}

// comparePorts puts the entries that have no port last.
func comparePorts(a, b Port) int {
	if a.Port == 0 || b.Port == 0 {
		return cmp.Compare(b.Port, a.Port)
	}
	return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.Protocol, b.Protocol))
}

func (v View) ports(e store.Entry, stats *traffic.Stats) []Port {
	var ports []Port
	for _, f := range e.Frontends {
		for _, r := range f.Routes {
			b := e.Backend(r.Backend)
			p := Port{
				Port: f.Port.Number, Protocol: f.Port.Protocol, Mode: f.Mode, Host: r.Host,
				Service: e.Service.String(), State: status.RouteState(v.input(e), f, b),
			}
			if b != nil {
				p.Ready = b.Ready()
			}
			if b != nil && stats != nil {
				cluster := stats.Cluster(b)
				p.Healthy, p.ConnectFailures, p.OverLimit = &cluster[traffic.Healthy], &cluster[traffic.Failed], &cluster[traffic.Overflow]
				if p.Connections = new(stats.Open(f, b)); !f.Mode.Shared() {
					p.Denied = new(stats.Listener(f)[traffic.Denied])
				}
				if r.TLS.On {
					p.FailedHandshakes = new(stats.Listener(f)[traffic.BadHandshake])
				}
			}
			ports = append(ports, p)
		}
	}
	return ports
}
