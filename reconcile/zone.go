package reconcile

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/plan"
)

// startZone watches the Node whose label gives the zone, unless -node-name has it
// watched already. It returns a function that waits a short while for the Node.
func (w *watches) startZone(ctx context.Context) (await func()) {
	here := w.config.Locality
	if here.Zone != plan.AutoZone || w.config.NodeName != "" {
		return func() {}
	}
	listed := w.start(ctx, query{List: &corev1.NodeList{}, Fields: "metadata.name=" + here.Node, Optional: true},
		"the zone is unknown, and Envoy uses the pods of all zones")
	return func() { w.awaitOptional(ctx, listed, "the Node that gives the zone") }
}
