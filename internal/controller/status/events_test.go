package status

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/portico-proxy/portico/internal/controller/event"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/status"
)

func TestEventsForAWrite(t *testing.T) {
	typo := model.Problem{Reason: model.UnknownAnnotation, Message: "typo", Warning: true}
	exposed := func(reason model.Reason, problems ...model.Problem) status.Result {
		c := model.Condition{Type: model.Exposed, True: reason == model.Serving, Reason: reason, Message: string(rune('0' + len(problems)))}
		return status.Result{Status: model.Status{Conditions: model.Conditions{c}}, Problems: problems}
	}
	elected := func(pod string, standbys int) status.Result {
		c := model.Condition{Type: model.Active, True: true, Reason: model.Elected, Message: model.ActiveMessage(pod, standbys)}
		return status.Result{Status: model.Status{Conditions: model.Conditions{c}}, ActivePod: pod}
	}
	for _, tt := range []struct {
		name          string
		before, after status.Result
		want          []event.Event
	}{
		{name: "claims", after: status.Result{Status: model.Status{Conditions: model.Conditions{{Type: model.Claims, True: true, Reason: model.ClaimsHeld}}}}},
		{name: "pending is no warning", after: exposed(model.Pending), want: []event.Event{{Reason: model.Pending, Message: "0"}}},
		{name: "a new warning", before: exposed(model.Serving), after: exposed(model.Serving, typo),
			want: []event.Event{{Reason: model.Serving, Message: "1"}, {Warning: true, Reason: model.UnknownAnnotation, Message: "typo"}}},
		{name: "an old warning", before: exposed(model.Serving, typo), after: exposed(model.PortInUse, typo),
			want: []event.Event{{Warning: true, Reason: model.PortInUse, Message: "1"}}},
		{name: "a standby comes", before: elected("a", 0), after: elected("a", 1)},
		{name: "a switch", before: elected("a", 1), after: elected("b", 1),
			want: []event.Event{{Reason: model.Elected, Message: "b is active, with 1 standby"}}},
	} {
		o := &model.Outcome{Exposing: true}
		if diff := cmp.Diff(tt.want, eventsFor(o, tt.before.Conditions, announcedOf(tt.before), tt.after)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", tt.name, diff)
		}
	}
}
