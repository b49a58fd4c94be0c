package status

import (
	"slices"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/internal/model"
)

// TestExposed gives each row's Service the status that it earns under the
// replicas of before, and then decides again under those of now.
func TestExposed(t *testing.T) {
	type replicas = []Replica
	front := func(ports ...model.Port) func(*Input) {
		return func(in *Input) {
			if in.Network = withFronts(frontOf("front", "lb.example", ports...)); ports == nil {
				in.Network.Fronts = nil
			}
		}
	}
	problem := func(p model.Problem) func(*Input) { return func(in *Input) { in.Problems = []model.Problem{p} } }
	elected := func(in *Input) { in.Backends[0].Active = model.Elect }
	partial := inStep("b")
	partial.Partial = true
	fine, refused := replicas{inStep("")}, replicas{inStep("a"), cannotBind(inStep("b"), 81)}
	noStats := replicas{rejecting(inStep("a"), model.StatsListener, "cannot bind")}
	for _, tt := range []struct {
		name               string
		before, now        replicas
		edit               func(*Input)
		reason             model.Reason
		text               string
		delayed, unchanged bool
	}{
		{name: "accepted", now: fine, reason: model.Serving, text: "Serving 80/tcp, 81/tcp."},
		{name: "our own ACK", now: replicas{self("", 5)}, edit: func(in *Input) { in.Now = in.Since }, reason: model.Serving},
		{name: "our own ACK of an earlier update", now: replicas{self("", 4)}, reason: model.Pending, delayed: true},
		{name: "no Envoy", reason: model.Pending, text: "portico status", delayed: true},
		{name: "no ACK", now: replicas{settling("")}, reason: model.Pending, delayed: true},
		{name: "one ACK is enough", now: replicas{settling("a"), inStep("b")}, reason: model.Serving},
		{name: "a replica that may be dead", now: replicas{onlyListed(inStep(""))}, reason: model.Pending, delayed: true},
		{name: "a replica that is stopping", now: replicas{stopping(inStep(""))}, reason: model.Pending, delayed: true},
		{name: "a partial report", now: replicas{partial}, reason: model.Pending, delayed: true},

		{name: "refused elsewhere", now: refused, reason: model.BindFailed, text: "81/tcp on node b: cannot bind. Stop the process"},
		{name: "the other port is told apart", now: refused, reason: model.BindFailed, text: "Not affected: 80/tcp."},
		{name: "a low port", now: replicas{rejecting(inStep(""), "ns/db", "cannot bind: Permission denied", tcp(81))},
			reason: model.BindFailed, text: "from 1024 up"},
		{name: "a cluster is not a held port", now: replicas{rejecting(inStep(""), "ns/db", "bad cluster")},
			reason: model.BindFailed, text: "refused the configuration: bad cluster. Undo the last edit"},
		{name: "a port that the Service no longer has", now: replicas{cannotBind(inStep(""), 82)}, reason: model.Serving},
		{name: "the stats port, for an elected Service", now: noStats, edit: elected, reason: model.BindFailed, text: "-envoy-stats-port"},
		{name: "the stats port, for another", now: noStats, reason: model.Serving},
		{name: "a shared listener", now: replicas{rejecting(inStep(""), model.SNIListener, "held", tcp(80))}, reason: model.BindFailed, text: "80/tcp: held",
			edit: func(in *Input) { in.Frontends[0].Mode, in.Frontends[0].Name = model.SNI, model.SNIListener }},

		{name: "restart", before: fine, now: replicas{settling("")}, unchanged: true},
		{name: "every Envoy is gone", before: fine, unchanged: true},
		{name: "every Envoy is gone after a refusal", before: refused, unchanged: true},
		{name: "the refuser restarts", before: refused, now: replicas{inStep("a"), cannotBind(settling("b"), 81)}, unchanged: true},
		{name: "the refuser stops", before: refused, now: replicas{inStep("a"), stopping(refused[1])}, unchanged: true},
		{name: "the refusal is cut from the report", before: refused, now: replicas{inStep("a"), partial}, unchanged: true},
		{name: "new leader", before: refused, now: replicas{inStep("a"), onlyListed(refused[1])}, unchanged: true},
		{name: "new leader finds a dead refuser", before: fine, now: replicas{inStep("a"), onlyListed(refused[1])}, unchanged: true},
		{name: "new leader finds a draining refuser", before: fine, now: replicas{inStep("a"), stopping(refused[1])}, unchanged: true},
		{name: "a refuser of the first release restarts", before: refused, now: replicas{inStep("a"), settling("b")}, unchanged: true},
		{name: "an edit before a new leader has heard the others", before: fine, now: replicas{onlyListed(inStep(""))},
			edit: problem(model.Problem{Warning: true, Message: "typo"}), unchanged: true},
		{name: "the port is free again", before: refused, now: replicas{inStep("a"), inStep("b")}, reason: model.Serving},
		{name: "and another replica drains", before: refused, now: replicas{stopping(inStep("a")), inStep("b")}, reason: model.Serving},
		{name: "an edit awaits Envoy", before: fine, now: replicas{settling("")},
			edit: func(in *Input) { in.Entry = input(model.ChosenPort, 90).Entry }, reason: model.Pending, delayed: true},

		{name: "a mistake outranks a refusal", before: refused, now: refused,
			edit: problem(model.Problem{Reason: model.InvalidAnnotation, Message: "bad"}), reason: model.InvalidAnnotation, text: "bad. Envoy refused"},
		{name: "no endpoints", now: fine, edit: problem(model.Problem{Reason: model.NoReadyEndpoints, Message: "none"}), reason: model.NoReadyEndpoints, delayed: true},
		{name: "a refusal outranks that", now: refused, edit: problem(model.Problem{Reason: model.NoReadyEndpoints, Message: "none"}), reason: model.BindFailed},
		{name: "warning", now: fine, edit: problem(model.Problem{Warning: true, Message: "did you mean x?"}), reason: model.Serving, text: "Warning: did you mean x?"},
		{name: "not valid for Envoy", now: fine, edit: func(in *Input) { in.Invalid = "too long" }, reason: model.BindFailed, text: "too long"},
		{name: "election in flight", now: fine, edit: func(in *Input) { in.Election = &model.Election{Proposal: &model.Record{}} }, reason: model.Serving, delayed: true},

		{name: "no front Service", now: fine, edit: front(), reason: model.Pending, text: "sys/front does not exist", delayed: true},
		{name: "front lacks a port", now: fine, edit: front(tcp(80)), reason: model.Pending, text: "does not have 81/tcp", delayed: true},
		{name: "front has the ports", now: fine, edit: front(tcp(80), tcp(81)), reason: model.Serving, text: "at lb.example."},
	} {
		t.Run(tt.name, func(t *testing.T) {
			in := input(model.ChosenPort, 80, 81)
			if in.Replicas = tt.before; tt.before != nil {
				in.Current = Decide(in).Status
			}
			if in.Replicas = tt.now; tt.edit != nil {
				tt.edit(&in)
			}
			result := Decide(in)
			c := exposedOf(result)
			for _, others := range []replicas{nil, fine, {settling("")}, {partial}, {self("", 4)}, {onlyListed(inStep(""))}} {
				if in.Replicas = others; result.Steady && !Decide(in).Equal(result.Status) {
					t.Errorf("it is steady, and changes with %+v", others)
				}
			}
			if same := result.Equal(in.Current); same != tt.unchanged || same && result.Write {
				t.Fatalf("from %+v to %+v", in.Current.Conditions, c)
			}
			if !tt.unchanged && (c.Reason != tt.reason || c.True != (c.Reason == model.Serving) || !strings.Contains(c.Message, tt.text) || result.Write == tt.delayed) {
				t.Errorf("got %+v, written at once: %t", c, result.Write)
			}
		})
	}
}

func TestMessageIsTheSameForAnyLeader(t *testing.T) {
	in := input(model.ChosenPort, 80, 81)
	in.Replicas = []Replica{rejecting(inStep("b"), "ns/db", "other words", tcp(81)), cannotBind(inStep("a"), 80), inStep("c")}
	first := Decide(in)
	slices.Reverse(in.Replicas)
	if second := Decide(in); !first.Equal(second.Status) {
		t.Errorf("%+v\n%+v", first.Conditions, second.Conditions)
	}
}

func TestPortsInARowAreARange(t *testing.T) {
	in := input(model.ChosenPort, 7000, 7001, 7002, 7003, 7010)
	in.Replicas = []Replica{self("", 5)}
	if got, want := exposedOf(Decide(in)).Message, "Serving 7000-7003/tcp, 7010/tcp."; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestActiveInProbeMode(t *testing.T) {
	passing := func(pods ...string) Replica {
		r := inStep("")
		r.Passing = map[string][]string{db.String(): pods}
		return r
	}
	probed := model.Condition{Type: model.Active, True: true, Reason: model.Probed, Message: "db-0 is active, with 1 standby"}
	for _, tt := range []struct {
		name     string
		replicas []Replica
		reason   model.Reason
		text     string
		delayed  bool
	}{
		{"switch", []Replica{passing("db-1"), passing()}, model.Probed, "db-1 is active, with 1 standby", false},
		{"replicas differ", []Replica{passing("db-1"), passing("db-0")}, model.Ambiguous, "db-0, db-1", true},
		{"one of them may be dead", []Replica{passing("db-1"), onlyListed(passing("db-0"))}, model.Probed, "db-1 is active", false},
		{"none", []Replica{passing()}, model.NoEligiblePod, "no pod passes", true},
		{"no admin interface", []Replica{inStep("")}, model.NoEligiblePod, "-envoy-admin-port", true},
		{"restart", []Replica{settling("")}, model.Probed, probed.Message, false},
		{"no Envoy", nil, model.Probed, probed.Message, false},
	} {
		in := input(model.ChosenPort, 80)
		in.Replicas, in.Current.Conditions = tt.replicas, model.Conditions{probed}
		in.Exposing, in.Backends[0].Active = false, model.Probe
		in.Backends[0].Endpoints = append(in.Backends[0].Endpoints, endpoint("db-1", "10.0.0.2:80"))
		result := Decide(in)
		if c, _ := result.Conditions.Get(model.Active); c.Reason != tt.reason || !strings.Contains(c.Message, tt.text) || result.DelayedSince.IsZero() == tt.delayed {
			t.Errorf("%s: got %+v", tt.name, result)
		}
	}
}
