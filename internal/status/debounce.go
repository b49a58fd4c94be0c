package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

// schedule says when to write a Result, and when to decide again.
// A user's mistake, a NACK and Serving are
// written at once. A state that usually passes by itself is written only once
// it has lasted for SettleTime, so that an ordinary change causes one write.
func (d *decision) schedule(result *Result) {
	upToDate := result.Equal(d.Current)
	result.Steady = result.Steady && upToDate
	result.WaitsForUpdate = d.waiting != nil || d.noRoom != nil
	if !result.Steady {
		awaitsACK := func(r Replica) bool { return r.Self && !d.responded(r) }
		result.WaitsForUpdate = result.WaitsForUpdate || slices.ContainsFunc(d.Replicas, awaitsACK)
		result.recheckAt(d.Since.Add(model.SettleTime), d.Now)
	}
	for _, c := range d.Certificates() {
		result.recheckAt(c.ExpiringFrom(), d.Now)
		result.recheckAt(c.NotAfter, d.Now)
	}
	if upToDate {
		return
	}
	since := cmp.Or(d.DelayedSince, d.Now)
	due := since.Add(model.SettleTime)
	if !d.Now.Before(due) || !d.isTransient(result.Conditions) {
		result.Write = true
		return
	}
	result.DelayedSince = since
	result.recheckAt(due, d.Now)
}

// recheckAt keeps the nearest time that is still to come.
func (r *Result) recheckAt(at, now time.Time) {
	if left := at.Sub(now); left > 0 && (r.RecheckAfter == 0 || left < r.RecheckAfter) {
		r.RecheckAfter = left
	}
}

// isTransient reports whether the conditions describe a state that is often over in
// a moment.
func (d *decision) isTransient(conditions model.Conditions) bool {
	if d.Election != nil && d.Election.Proposal != nil {
		return true // The election is about to be recorded.
	}
	return slices.ContainsFunc(conditions, func(c model.Condition) bool {
		switch c.Type {
		case model.Exposed:
			// An ACK is on its way, or a new Service's EndpointSlices are.
			return c.Reason == model.Pending || c.Reason == model.NoReadyEndpoints
		case model.Active:
			// The replicas' health checks see a failover at different moments.
			return !c.True && d.HasActiveMode(model.Probe) && !slices.Contains(d.Current.Conditions, c)
		}
		return false
	})
}

// settled reports whether the Service's last change has had SettleTime to reach
// the other replicas.
func (d *decision) settled() bool { return d.Now.Sub(d.Since) >= model.SettleTime }
