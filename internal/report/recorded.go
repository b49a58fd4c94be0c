package report

import (
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

// Recorded is what the API server holds about a Service, besides its conditions and settings.
type Recorded struct {
	Installation string         `json:"installation,omitempty"`
	Endpoints    []SliceAddress `json:"endpoints"`
	Events       []Event        `json:"events"`
}

// SliceAddress is an address in one of a Service's own EndpointSlices.
type SliceAddress struct {
	Address string `json:"address"`
	Pod     string `json:"pod,omitempty"`
	Node    string `json:"node,omitempty"`
	// State is "ready", "not ready" or "terminating".
	State string `json:"state"`
}

// Event is one that Portico wrote on a Service.
type Event struct {
	Time    time.Time    `json:"time"`
	Reason  model.Reason `json:"reason"`
	Message string       `json:"message"`
}

// RecordedService tells of a Service by what Portico has written on it. mistakes are those
// in its annotations, and are shown only where no Exposed condition has them.
func RecordedService(name model.Name, asks bool, written model.Conditions, settings []model.Setting, mistakes []model.Problem) Service {
	s := newService(name, model.Explanation{Settings: settings})
	s.Conditions = conditions(written, nil)
	if exposed, ok := written.Get(model.Exposed); ok {
		s.Refused = !exposed.True && exposed.Reason != model.Pending && model.Problem{Reason: exposed.Reason}.Blocks()
		return s
	}
	s.Problems, s.NotExposed = ProblemsOf("", mistakes), "Not exposed: it has no expose annotation, and no Exposed condition."
	if asks {
		s.NotExposed = "It asks to be exposed. " + unreportedMessage
	}
	return s
}

func (p *page) recordedObjects(r *Recorded) {
	section(p, "Endpoints", "ADDRESS,POD?,NODE?,STATE", r.Endpoints, func(e SliceAddress) []cell {
		return []cell{plain(e.Address), plain(e.Pod), plain(e.Node), plain(e.State)}
	})
	section(p, "Events", "TIME,REASON,MESSAGE", r.Events, func(e Event) []cell {
		return []cell{plain(e.Time.Format(time.RFC3339)), plain(string(e.Reason)), plain(e.Message)}
	})
}
