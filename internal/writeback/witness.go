package writeback

import (
	"slices"
	"time"

	"github.com/portico-proxy/portico/internal/board"
	"github.com/portico-proxy/portico/internal/lease"
	"github.com/portico-proxy/portico/internal/model"
)

const (
	// skew allows for another replica hearing of a change later than this one.
	skew = 250 * time.Millisecond
	// round is the time in which every live replica is heard from.
	round = lease.Period + 2*time.Second
)

// witness is what one replica with an Envoy says of one Service.
type witness struct {
	node     string
	stopping bool
	// answered: an Envoy has taken or refused the Service as it is now.
	answered bool
	// unsure: more will be known shortly. Such a witness can keep what a status
	// says, and cannot change it. That is why restarts and new leaders flap nothing.
	unsure   bool
	refusals []lease.Refusal
	// hearsay: its Lease may be that of a dead replica, or it is about to stop.
	hearsay bool
	// probed: passing has the pods that pass their health check.
	probed  bool
	passing []string
}

// ownWitness speaks for this replica, whose answers are known exactly.
func ownWitness(e board.Entry, r lease.Report, a model.Answers) (witness, bool) {
	w := witness{
		node:     r.Node,
		answered: a.Envoys > 0 && a.Most >= e.Sequence,
		unsure:   r.State != lease.Behind && (a.Envoys == 0 || a.Least < e.Sequence),
	}
	if refused := a.Refused[e.Service]; len(refused) > 0 {
		w.refusals = refusalsOf(e, summarize(map[model.Name][]model.Refusal{e.Service: refused}))
	}
	w.passing, w.probed = r.Passing[e.Service.String()]
	return w, a.Envoys > 0 || r.State != lease.NoEnvoy
}

// otherWitness speaks for a replica that is known by its Lease. Its updates have
// other numbers, so what counts is a renewal that came after the change.
func otherWitness(e board.Entry, m lease.Member, now time.Time) (witness, bool) {
	w := witness{node: m.Node, stopping: m.Stopping, hearsay: m.Renewed.IsZero() || m.Stopping, refusals: refusalsOf(e, m.Refused)}
	current := !w.hearsay && m.State == lease.InStep &&
		e.Sequence != board.Unpublished && m.Renewed.Add(-m.Age-skew).After(e.Since)
	w.answered = current && (!m.Partial || len(w.refusals) > 0)
	w.unsure = w.hearsay || !w.answered && m.State != lease.Behind
	if !w.hearsay && now.Sub(m.Renewed) < round {
		w.passing, w.probed = m.Passing[e.Service.String()]
	}
	return w, m.State != lease.NoEnvoy
}

// refusalsOf picks a Service's own refusal and those of its shared listeners.
func refusalsOf(e board.Entry, refused map[string]lease.Refusal) []lease.Refusal {
	if len(refused) == 0 {
		return nil
	}
	keys := []string{e.Service.String()}
	for _, f := range e.Frontends {
		if f.Mode.Shared() && !slices.Contains(keys, f.Name) {
			keys = append(keys, f.Name)
		}
	}
	var found []lease.Refusal
	for _, key := range keys {
		if r, ok := refused[key]; ok {
			found = append(found, r)
		}
	}
	return found
}

func isUnsure(w witness) bool { return w.unsure }
