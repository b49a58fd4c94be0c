package reconcile

import (
	"context"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// leaseKind is a kind of Lease that records a choice.
type leaseKind struct {
	label string
	// recorded is the dependency of a Service whose status shows such a choice.
	recorded plan.Dependency
	// These are for the log: what a missing permission means, and why Portico waits for it.
	consequence, whyWaiting string
}

var (
	electionLeases = leaseKind{
		model.ElectionLabel, plan.RecordedElection, "Services that elect an active pod are not served",
		"Services have elected pods, so nothing is served until their Leases can be read; " +
			"grant the permission, or remove portico/active from those Services",
	}
	assignmentLeases = leaseKind{
		model.AssignmentLabel, plan.RecordedAssignment, "no port is assigned",
		"Services have assigned ports, so nothing is served until their Leases can be read; " +
			"grant the permission, or remove -auto-ports to close those ports",
	}
)

// startLeases watches the Leases of one kind. It returns a function that waits for
// their first list, to be called once the Services are known.
//
// A first plan without these Leases would close every assigned port, or drop every
// elected pod. So a 403 ends the wait only while no Service's status shows such a
// choice, as where Leases were never allowed.
func (w *watches) startLeases(ctx context.Context, kind leaseKind, home string, needed *dependencies) (await func()) {
	denied := make(chan error, 1)
	listed := w.start(ctx, query{
		List: &coordinationv1.LeaseList{}, Namespace: home, Labels: kind.label + "=" + w.config.Installation(),
		Forbidden: func(err error) {
			w.log.Info("without a permission, "+kind.consequence, zap.Error(err))
			select {
			case denied <- err:
			default:
			}
		},
	}, permissionRequired)

	return func() {
		var poll <-chan time.Time
		for {
			select {
			case <-listed:
				return
			case <-ctx.Done():
				return
			case err := <-denied:
				// A command that runs once has no port to keep open. Its plan says what is missing.
				if w.giveUp != nil || !needed.anyNeeds(kind.recorded) {
					return
				}
				w.log.Error(kind.whyWaiting, zap.Error(err))
				poll = time.Tick(freshnessInterval)
			case <-poll:
				if !needed.anyNeeds(kind.recorded) {
					return
				}
			}
		}
	}
}
