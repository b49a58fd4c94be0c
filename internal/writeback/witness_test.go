package writeback

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/portico-proxy/portico/internal/lease"
	"github.com/portico-proxy/portico/internal/model"
)

func TestOtherWitness(t *testing.T) {
	inStep := lease.Report{State: lease.InStep}
	for _, tt := range []struct {
		name                      string
		member                    lease.Member
		present, answered, unsure bool
	}{
		{"renewed since", lease.Member{Report: inStep, Renewed: at(1)}, true, true, false},
		{"renewed before", lease.Member{Report: inStep, Renewed: at(-1)}, true, false, true},
		{"renewed since, about an earlier time", lease.Member{Report: lease.Report{State: lease.InStep, Age: 2 * time.Second}, Renewed: at(1)}, true, false, true},
		{"only found", lease.Member{Report: inStep}, true, false, true},
		{"cut short", lease.Member{Report: lease.Report{State: lease.InStep, Partial: true}, Renewed: at(1)}, true, false, true},
		{"stopping", lease.Member{Report: lease.Report{State: lease.InStep, Stopping: true}, Renewed: at(1)}, true, false, true},
		{"stuck, and not waited for", lease.Member{Report: lease.Report{State: lease.Behind}, Renewed: at(1)}, true, false, false},
		{"no Envoy", lease.Member{Report: lease.Report{State: lease.NoEnvoy}, Renewed: at(1)}, false, false, true},
	} {
		w, present := otherWitness(entry(model.ChosenPort, 80), tt.member, at(2))
		if present != tt.present || w.answered != tt.answered || w.unsure != tt.unsure {
			t.Errorf("%s: present %t, %+v", tt.name, present, w)
		}
	}
}

func TestProgress(t *testing.T) {
	var p progress
	expect := func(why string, seconds float64, a model.Answers, want lease.State) {
		t.Helper()
		if got, _ := p.advance(at(seconds), a, true); got != want {
			t.Fatalf("%s: %s at %v s, want %s", why, got, seconds, want)
		}
	}
	expect("start", 0, model.Answers{Published: 1}, lease.Settling)
	expect("nobody came", 16, model.Answers{Published: 1}, lease.NoEnvoy)
	expect("answered", 17, model.Answers{Envoys: 1, Published: 1, Least: 1}, lease.InStep)
	for i := range uint64(30) {
		expect("always one behind", 18+float64(i), model.Answers{Envoys: 1, Published: i + 2, Least: i + 1}, lease.InStep)
	}
	expect("reconnected", 48, model.Answers{Envoys: 1, Published: 40}, lease.Settling)
	expect("stuck", 64, model.Answers{Envoys: 1, Published: 41}, lease.Behind)
	caughtUp := model.Answers{Envoys: 1, Published: 41, Least: 41}
	expect("caught up", 65, caughtUp, lease.InStep)
	if got, _ := p.advance(at(200), caughtUp, false); got != lease.Settling {
		t.Errorf("without the API: %s", got)
	}
}

func TestSharedRefusalIsReportedOnce(t *testing.T) {
	sni := model.Refusal{Listener: model.SNIListener, Port: tcp(443), Message: "held"}
	got := summarize(map[model.Name][]model.Refusal{
		db:                           {sni, {Port: tcp(81), Message: "z"}, {Port: tcp(80), Message: "a"}},
		{Namespace: "ns", Name: "x"}: {sni},
	})
	want := map[string]lease.Refusal{
		"ns/db":           {Ports: []string{"80/tcp", "81/tcp"}, Why: "a"},
		model.SNIListener: {Ports: []string{"443/tcp"}, Why: "held"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
	e := entry(model.SNI, 443)
	e.Service.Name, e.Frontends[0].Name = "x", model.SNIListener
	if diff := cmp.Diff([]lease.Refusal{want[model.SNIListener]}, refusalsOf(e, got)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
