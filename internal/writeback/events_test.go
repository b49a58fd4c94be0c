package writeback

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/portico-proxy/portico/internal/model"
)

func TestNews(t *testing.T) {
	typo := model.Problem{Reason: model.UnknownAnnotation, Message: "typo", Warning: true}
	exposed := func(reason model.Reason, message string) model.Condition {
		return model.Condition{Type: model.Exposed, True: reason == model.Serving, Reason: reason, Message: message}
	}
	elected := func(message string) model.Condition {
		return model.Condition{Type: model.Active, True: true, Reason: model.Elected, Message: message}
	}
	for _, tt := range []struct {
		name          string
		before, after model.Condition
		want          []note
	}{
		{name: "claims", after: model.Condition{Type: model.Claims, True: true, Reason: model.ClaimsHeld}},
		{name: "pending is no warning", after: exposed(model.Pending, "wait"), want: []note{{false, model.Pending, "wait"}}},
		{name: "a new warning", before: exposed(model.Serving, "80"), after: exposed(model.Serving, "80 typo"),
			want: []note{{false, model.Serving, "80 typo"}, {true, model.UnknownAnnotation, "typo"}}},
		{name: "an old warning", before: exposed(model.Serving, "80 typo"), after: exposed(model.PortInUse, "taken typo"),
			want: []note{{true, model.PortInUse, "taken typo"}}},
		{name: "a standby comes", before: elected(model.ActiveMessage("a", 0)), after: elected("a is active, with 1 standby")},
		{name: "a switch", before: elected("a is active, with 1 standby"), after: elected("b is active, with 1 standby"),
			want: []note{{false, model.Elected, "b is active, with 1 standby"}}},
	} {
		got := news(&model.Outcome{Problems: []model.Problem{typo}}, model.Conditions{tt.before}, model.Conditions{tt.after})
		if diff := cmp.Diff(tt.want, got, cmp.AllowUnexported(note{})); diff != "" {
			t.Errorf("%s (-want +got):\n%s", tt.name, diff)
		}
	}
}
