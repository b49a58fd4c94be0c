package status

import (
	"slices"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

// schedule says when to write a Result. A user's mistake, a NACK and Serving are
// written at once. A state that usually passes by itself is written only once
// it has lasted for SettleTime, so that an ordinary change causes one write.
func (in Input) schedule(result *Result) {
	result.recheckAt(in.Since.Add(model.SettleTime), in.Now)
	result.recheckAt(in.NoEnvoySince.Add(NoProxyAfter), in.Now)
	in.recheckCertificates(result)
	if result.Equal(in.Current) {
		return
	}
	since := in.DelayedSince
	if since.IsZero() {
		since = in.Now
	}
	due := since.Add(model.SettleTime)
	if !in.Now.Before(due) || !in.isTransient(result.Conditions) {
		result.Write = true
		return
	}
	result.DelayedSince = since
	result.recheckAt(due, in.Now)
}

// recheckAt keeps the nearest time that is still to come.
func (r *Result) recheckAt(at, now time.Time) {
	if left := at.Sub(now); left > 0 && (r.RecheckAfter == 0 || left < r.RecheckAfter) {
		r.RecheckAfter = left
	}
}

// isTransient reports whether the conditions describe a state that is often over in
// a moment.
func (in Input) isTransient(conditions model.Conditions) bool {
	if in.Election != nil && in.Election.Proposal != nil {
		return true // The election is about to be recorded.
	}
	return slices.ContainsFunc(conditions, func(c model.Condition) bool {
		switch c.Type {
		case model.Exposed:
			// An ACK is on its way, or a new Service's EndpointSlices are.
			return c.Reason == model.Pending || c.Reason == model.NoReadyEndpoints
		case model.Active:
			// The replicas' health checks see a failover at different moments.
			return !c.True && in.HasActiveMode(model.Probe) && !slices.Contains(in.Current.Conditions, c)
		}
		return false
	})
}

// settled reports whether the Service's last change has had SettleTime to reach
// the other replicas.
func (in Input) settled() bool { return in.Now.Sub(in.Since) >= model.SettleTime }
