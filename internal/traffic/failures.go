package traffic

import (
	"github.com/portico-proxy/portico/internal/model"
)

// interval is what one Envoy counted between two readings.
type interval struct {
	before, after Stats
	// stalledBefore and stalled have the clusters whose connects all failed, in the
	// last interval and in this one, and how they failed.
	stalledBefore, stalled map[string]model.FailureKind
}

// hasDetail reports whether both readings have a Backend's pods and successful connects.
func (i interval) hasDetail(b *model.Backend) bool {
	return i.before.query.hasDetail(b) && i.after.query.hasDetail(b)
}

// needsDetail reports whether connects failed, or clients found no pod.
func (i interval) needsDetail(b *model.Backend) bool {
	counts := i.after.Cluster(b).since(i.before.Cluster(b))
	return counts[Failed]+counts[NoHost] > 0
}

// failures says how a Backend's clients failed in the interval.
func (i interval) failures(o *model.Outcome, b *model.Backend) (kinds []model.FailureKind) {
	counts := i.after.Cluster(b).since(i.before.Cluster(b))
	if kind := i.connectFailure(b, counts); kind != "" {
		kinds = append(kinds, kind)
	}
	// Without a ready pod, or without one on this node, the plan says why.
	expectsPods := b.HasReady() && (o.Balancer == nil || !o.Balancer.Local)
	if counts[NoHost] > 0 && i.after.query.hasDetail(b) && counts[Healthy] == 0 && expectsPods {
		kinds = append(kinds, model.NoPod)
	}
	if counts[Overflow] > 0 {
		kinds = append(kinds, model.Overflow)
	}
	if b.Port.Port.Protocol == model.UDP && counts[Dropped]+i.onListeners(o, b, Dropped) > 0 {
		kinds = append(kinds, model.Dropped)
	}
	return kinds
}

// connectFailure leaves out a failed connect whose retry succeeds. Clients have
// failed once Envoy gives up on one. With timeouts that can take minutes, so it is
// also enough that connects failed and none succeeded then or in the next interval.
func (i interval) connectFailure(b *model.Backend, counts Counts) model.FailureKind {
	kind := model.Refused
	if counts[TimedOut] > counts[Failed]/2 {
		kind = model.TimedOut
	}
	if b.Port.Port.Protocol == model.UDP {
		// A datagram or two go to each pod that leaves, and UDP has no success to count.
		if counts[Failed] == 0 {
			return ""
		}
		i.stalled[b.Name] = kind
		return i.stalledBefore[b.Name]
	}

	succeeded := counts[Connected] > 0
	if total := i.after.Cluster(b); total[Connected]+total[TimedOut]+total[GaveUp] == 0 {
		succeeded = counts[Attempts] > counts[Failed] // An older bootstrap counts no more.
	}
	if counts[Failed] > 0 && !succeeded && i.hasDetail(b) {
		i.stalled[b.Name] = kind
	}
	switch {
	case counts[GaveUp] > 0:
		return kind
	case succeeded:
		return ""
	}
	return i.stalledBefore[b.Name]
}

// onListeners adds up a counter over the listeners that lead only to a Backend.
func (i interval) onListeners(o *model.Outcome, b *model.Backend, stat Stat) (total uint64) {
	for _, f := range o.Frontends {
		if !f.Mode.Shared() && f.Routes[0].Backend == b.Name {
			total += i.after.Listener(f).since(i.before.Listener(f))[stat]
		}
	}
	return total
}

// denied lists a Service's own ports on which its source ranges rejected clients.
func (i interval) denied(o *model.Outcome) (ports []model.Port) {
	for _, f := range o.Frontends {
		if !f.Mode.Shared() && f.Routes[0].Sources != nil && i.after.Listener(f).since(i.before.Listener(f))[Denied] > 0 {
			ports = append(ports, f.Port)
		}
	}
	return ports
}
