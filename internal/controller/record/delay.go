package record

import (
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

const (
	// catchUpTime is how long an active pod may be missing as it moves between
	// slices, and how long a watch that has just begun may take to catch up.
	catchUpTime = 700 * time.Millisecond
	// disputeTime is how long a replica leaves alone another's record that it has not
	// agreed with. This delays no failover while the author lives.
	disputeTime = 10 * time.Second
)

// proposalDelay holds back the proposals for one Service while this replica may not know
// enough. Compare-and-swap shows that it has read the latest Lease, but not the
// latest slices: with those behind, it would elect the former pod again.
type proposalDelay struct {
	revision string // of the Lease in the latest plan
	written  string // the revision that this replica wrote last

	// Each is the end of a wait: for a record that this replica has not agreed
	// with, for an active pod that is missing, and for watches after an outage.
	disputed, missing, recovering time.Time
}

func newProposalDelay(e *model.Election, now time.Time) *proposalDelay {
	return &proposalDelay{revision: e.Revision, disputed: now.Add(catchUpTime)}
}

// observe takes in the latest plan, which has an Election.
func (d *proposalDelay) observe(o *model.Outcome, now time.Time) {
	e := o.Election
	if e.Revision != d.revision {
		d.revision, d.disputed, d.missing = e.Revision, now.Add(disputeTime), time.Time{}
	}
	active, _ := o.Conditions.Get(model.Active)
	if agreed := active.True && e.Proposal == nil; agreed || e.Revision == "" || e.Revision == d.written {
		d.disputed = time.Time{}
	}
	if !e.ActiveMissing {
		d.missing = time.Time{}
	} else if d.missing.IsZero() {
		d.missing = now.Add(catchUpTime)
	}
}

// lostAPI notes that the API is lost. A proposal from before an outage may replace
// a pod that has long been well.
func (d *proposalDelay) lostAPI(now time.Time) { d.recovering = now.Add(catchUpTime) }

// remaining returns how long a proposal must still wait.
func (d *proposalDelay) remaining(now time.Time) time.Duration {
	return max(0, d.disputed.Sub(now), d.missing.Sub(now), d.recovering.Sub(now))
}
