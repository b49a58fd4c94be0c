package reconcile

import (
	"context"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// startAssignments watches the Leases of assigned ports. It returns a function that
// waits for their first list, to be called once the Services are known.
//
// A first plan without these Leases would close every assigned port. So a 403 ends the
// wait only while no Service's status shows one, as where Leases were never allowed.
func (w *watches) startAssignments(ctx context.Context, home string, needs *needs) (await func()) {
	denied := make(chan error, 1)
	listed := w.start(ctx, query{
		List: &coordinationv1.LeaseList{}, Namespace: home, Labels: model.AssignmentLabel + "=" + w.config.Installation(),
		Forbidden: func(err error) {
			w.log.Info("without a permission, no port is assigned", zap.Error(err))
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
				if w.giveUp != nil || !needs.anyHoldsAssignedPort() {
					return
				}
				w.log.Error("Services have assigned ports, so nothing is served until their Leases can be read; "+
					"grant the permission, or remove -auto-ports to close those ports", zap.Error(err))
				poll = time.Tick(freshnessInterval)
			case <-poll:
				if !needs.anyHoldsAssignedPort() {
					return
				}
			}
		}
	}
}
