package writeback

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/portico-proxy/portico/internal/lease"
	"github.com/portico-proxy/portico/internal/model"
)

// TestExposed gives each row's Service the status that it earns under the
// witnesses of before, and then decides again under those of now.
func TestExposed(t *testing.T) {
	front := func(ports ...model.Port) func(*situation) {
		return func(s *situation) {
			s.frontName = model.Name{Namespace: "sys", Name: "front"}
			if ports != nil {
				s.front = &model.Outcome{Front: &model.Front{Ports: ports}, Recorded: model.Status{Ingress: []model.Ingress{{Hostname: "lb.example"}}}}
			}
		}
	}
	problem := func(p model.Problem) func(*situation) { return func(s *situation) { s.Problems = []model.Problem{p} } }
	fine, refused := []witness{accepting("")}, []witness{accepting("a"), refusing("b", "81/tcp")}
	for _, tt := range []struct {
		name        string
		before, now []witness
		edit        func(*situation)
		reason      model.Reason
		text        string
		hold        time.Duration
		unchanged   bool
	}{
		{name: "accepted", now: fine, reason: model.Serving, text: "Serving 80/tcp, 81/tcp."},
		{name: "no Envoy", reason: model.Pending, text: "portico status", hold: moment},
		{name: "not answered", now: []witness{settling("")}, reason: model.Pending, hold: moment},
		{name: "one acceptance is enough", now: []witness{settling("a"), accepting("b")}, reason: model.Serving},
		{name: "a refusal may be about to be confirmed", now: []witness{accepting("a"), unheard(refusing("b", "81/tcp"))}, reason: model.Pending, hold: moment},
		{name: "refused elsewhere", now: refused, reason: model.BindFailed, text: "81/tcp on node b: cannot bind."},
		{name: "a low port", reason: model.BindFailed, text: "from 1024 up",
			now: []witness{{answered: true, refusals: []lease.Refusal{{Ports: []string{"81/tcp"}, Why: "cannot bind: Permission denied"}}}}},
		{name: "the other port is told apart", now: refused, reason: model.BindFailed, text: "Not affected: 80/tcp."},

		{name: "restart", before: fine, now: []witness{settling("")}, unchanged: true},
		{name: "every Envoy is gone", before: fine, unchanged: true},
		{name: "every Envoy is gone after a refusal", before: refused, unchanged: true},
		{name: "the refuser restarts", before: refused, now: []witness{accepting("a"), settling("b")}, unchanged: true},
		{name: "new leader", before: refused, now: []witness{accepting("a"), unheard(refused[1])}, unchanged: true},
		{name: "new leader finds a dead refuser", before: fine, now: []witness{accepting("a"), unheard(refused[1])}, unchanged: true},
		{name: "the port is free again", before: refused, now: []witness{accepting("a"), accepting("b")}, reason: model.Serving},
		{name: "an edit awaits Envoy", before: fine, now: []witness{settling("")},
			edit: func(s *situation) { s.Entry = entry(model.ChosenPort, 90) }, reason: model.Pending, hold: round},

		{name: "a mistake outranks a refusal", before: refused, now: []witness{settling("b")},
			edit: problem(model.Problem{Reason: model.InvalidAnnotation, Message: "bad"}), reason: model.InvalidAnnotation, text: "bad."},
		{name: "no endpoints", now: fine, edit: problem(model.Problem{Reason: model.NoReadyEndpoints, Message: "none"}), reason: model.NoReadyEndpoints, hold: moment},
		{name: "warning", now: fine, edit: problem(model.Problem{Warning: true, Message: "did you mean x?"}), reason: model.Serving, text: "Warning: did you mean x?"},
		{name: "fault", now: fine, edit: func(s *situation) { s.Fault = "too long" }, reason: model.BindFailed, text: "too long"},
		{name: "election in flight", now: fine, edit: func(s *situation) { s.Election = &model.Election{Proposal: &model.Record{}} }, reason: model.Serving, hold: moment},

		{name: "no front Service", now: fine, edit: front(), reason: model.Pending, text: "sys/front does not exist", hold: moment},
		{name: "front lacks a port", now: fine, edit: front(tcp(80)), reason: model.Pending, text: "does not have 81/tcp", hold: moment},
		{name: "front has the ports", now: fine, edit: front(tcp(80), tcp(81)), reason: model.Serving, text: "at lb.example."},
	} {
		t.Run(tt.name, func(t *testing.T) {
			s := situation{Entry: entry(model.ChosenPort, 80, 81), witnesses: tt.before}
			if tt.before != nil {
				s.recorded = decide(s).Status
			}
			if s.witnesses = tt.now; tt.edit != nil {
				tt.edit(&s)
			}
			v := decide(s)
			c, _ := v.Conditions.Get(model.Exposed)
			if same := sameStatus(v.Status, s.recorded); same != tt.unchanged {
				t.Fatalf("from %+v to %+v", s.recorded.Conditions, c)
			}
			if !tt.unchanged && (c.Reason != tt.reason || c.True != (c.Reason == model.Serving) || !strings.Contains(c.Message, tt.text) || v.hold != tt.hold) {
				t.Errorf("got %+v after %s, want %s with %q after %s", c, v.hold, tt.reason, tt.text, tt.hold)
			}
		})
	}
}

func TestMessageIsTheSameForAnyLeader(t *testing.T) {
	witnesses := []witness{refusing("b", "81/tcp"), refusing("a", "80/tcp"), accepting("c")}
	witnesses[0].refusals[0].Why = "other words"
	s := situation{Entry: entry(model.ChosenPort, 80, 81), witnesses: witnesses}
	first := decide(s)
	slices.Reverse(witnesses)
	if second := decide(s); !sameStatus(first.Status, second.Status) {
		t.Errorf("%+v\n%+v", first.Conditions, second.Conditions)
	}
}

func TestExposure(t *testing.T) {
	e := entry(model.ChosenPort, 7000, 7001, 7002, 7003, 7010)
	for want, a := range map[string]model.Answers{
		"Serving 7000-7003/tcp, 7010/tcp.": {Envoys: 2, Most: 5},
		awaitingEnvoy:                      {Envoys: 1, Least: 4, Most: 4},
		"Envoy refused 7001/tcp: held.":    {Envoys: 1, Least: 5, Most: 5, Refused: map[model.Name][]model.Refusal{db: {{Port: tcp(7001), Message: "held"}}}},
	} {
		if got := Exposure(e, a).Message; !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestActiveInProbeMode(t *testing.T) {
	passing := func(pods ...string) witness { return witness{answered: true, probed: true, passing: pods} }
	probed := model.Condition{Type: model.Active, True: true, Reason: model.Probed, Message: "db-0 is active, with 1 standby"}
	for _, tt := range []struct {
		name      string
		witnesses []witness
		reason    model.Reason
		text      string
		hold      time.Duration
	}{
		{"switch", []witness{passing("db-1"), passing()}, model.Probed, "db-1 is active, with 1 standby", 0},
		{"replicas differ", []witness{passing("db-1"), passing("db-0")}, model.Ambiguous, "db-0, db-1", failover},
		{"none", []witness{passing()}, model.NoEligiblePod, "no pod passes", failover},
		{"no admin interface", []witness{accepting("")}, model.NoEligiblePod, "-envoy-admin-port", round},
		{"restart", []witness{settling("")}, model.Probed, probed.Message, 0},
		{"no Envoy", nil, model.Probed, probed.Message, 0},
	} {
		s := situation{Entry: entry(model.ChosenPort, 80), witnesses: tt.witnesses, recorded: model.Status{Conditions: model.Conditions{probed}}}
		s.Exposing, s.Backends[0].Active = false, model.Probe
		s.Backends[0].Endpoints = append(s.Backends[0].Endpoints, endpoint("db-1", "10.0.0.2:80"))
		v := decide(s)
		if c, _ := v.Conditions.Get(model.Active); c.Reason != tt.reason || !strings.Contains(c.Message, tt.text) || v.hold != tt.hold {
			t.Errorf("%s: got %+v after %s", tt.name, c, v.hold)
		}
	}
}
