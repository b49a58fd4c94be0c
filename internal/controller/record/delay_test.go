package record

import (
	"testing"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

func TestWhenAProposalWaits(t *testing.T) {
	type plan = *model.Outcome
	proposing := func(revision string) plan {
		return &model.Outcome{Election: &model.Election{Revision: revision, Proposal: &model.Record{}}}
	}
	missing := func(revision string) plan {
		o := proposing(revision)
		o.Election.ActiveMissing = true
		return o
	}
	content := func(revision string, serving bool) plan {
		return &model.Outcome{Election: &model.Election{Revision: revision}, Conditions: model.Conditions{{Type: model.Active, True: serving}}}
	}
	start := time.Unix(1_000_000, 0)
	const step = 100 * time.Millisecond // between plans
	for _, tt := range []struct {
		name    string
		written string
		plans   []plan
		want    time.Duration
	}{
		{"the first election", "", []plan{proposing("")}, 0},
		{"a failover", "", []plan{content("1", true), proposing("1")}, 0},
		{"a failover soon after another's election", "", []plan{content("1", true), content("2", true), proposing("2")}, 0},
		{"a failover before our own election is back", "2", []plan{proposing("1"), proposing("2")}, 0},
		{"a lost Lease", "", []plan{content("1", true), proposing("")}, 0},
		{"a start", "", []plan{proposing("1")}, catchUpTime},
		{"another's election is disputed", "1", []plan{content("1", true), proposing("2")}, disputeTime},
		{"seeing nobody is no agreement", "", []plan{content("1", true), content("2", false), proposing("2")}, disputeTime - step},
		{"the pod is missing", "", []plan{content("1", true), missing("1"), missing("1")}, catchUpTime - step},
		{"the pod is missing again", "", []plan{missing("1"), content("1", true), missing("1")}, catchUpTime},
	} {
		now, d := start, newProposalDelay(tt.plans[0].Election, start.Add(step))
		d.written = tt.written
		for _, o := range tt.plans {
			now = now.Add(step)
			d.observe(o, now)
		}
		if got := d.remaining(now); got != tt.want {
			t.Errorf("%s: waits %v, want %v", tt.name, got, tt.want)
		}
		if d.lostAPI(now); d.remaining(now) < catchUpTime {
			t.Errorf("%s: does not wait in an outage", tt.name)
		}
	}
}
