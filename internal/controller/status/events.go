package status

import (
	"slices"

	"github.com/portico-proxy/portico/internal/controller/event"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/status"
)

// announced is what a Service's status said when it was last as it should be.
// A new leader learns it from the first Result that needs no write.
type announced struct {
	problems  []model.Problem
	activePod string
}

func announcedOf(result status.Result) announced {
	return announced{result.Problems, result.ActivePod}
}

// eventsFor lists the Events for a status that has just replaced the conditions before.
func eventsFor(o *model.Outcome, before model.Conditions, last announced, result status.Result) []event.Event {
	var events []event.Event
	for _, c := range result.Conditions {
		old, _ := before.Get(c.Type)
		onlyStandbysChanged := c.Type == model.Active && c.True && old.True && result.ActivePod == last.activePod
		onlyLists := c.Type == model.Claims || c.Type == model.Address || c.Type == model.InheritedRanges
		if c != old && !onlyLists && !onlyStandbysChanged {
			warning := c.Type == model.Degraded || !c.True && c.Reason != model.Pending
			events = append(events, event.Event{Warning: warning, Reason: c.Reason, Message: c.Message})
		}
	}
	for _, p := range result.Problems {
		if o.Exposing && p.Warning && !slices.Contains(last.problems, p) {
			events = append(events, event.Event{Warning: true, Reason: p.Reason, Message: p.Message})
		}
	}
	return events
}

// warnWithoutCondition tells of the problems of a Service that is not exposed,
// and so has no Exposed condition to hold them.
func (r *reconciler) warnWithoutCondition(o *model.Outcome) {
	problems := slices.DeleteFunc(slices.Clone(o.Problems), func(p model.Problem) bool {
		return o.Exposing || p.Reason == model.NoReadyEndpoints
	})
	r.events.SetWarnings(o.Service, o.UID, problems...)
}
