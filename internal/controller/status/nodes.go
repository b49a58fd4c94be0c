package status

import (
	"context"
	"maps"
	"reflect"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/plan"
)

// watchNodes follows the Nodes until ctx ends, if Services get their addresses.
func (r *reconciler) watchNodes(ctx context.Context) {
	if !r.network.OnNodes {
		return
	}
	var nodes map[string]*plan.Node
	publish := func() {
		r.nodes.Store(new(maps.Clone(nodes)))
		r.queueAll()
	}
	kube.Watch[*corev1.Node, *plan.Node]{
		List: &corev1.NodeList{}, Optional: true, Parse: plan.NodeOf,
		Replace: func(all []*plan.Node) {
			nodes = make(map[string]*plan.Node, len(all))
			for _, n := range all {
				nodes[n.Name] = n
			}
			publish()
		},
		Put: func(n *plan.Node) {
			if !reflect.DeepEqual(nodes[n.Name], n) {
				nodes[n.Name] = n
				publish()
			}
		},
		Delete: func(n *plan.Node) {
			delete(nodes, n.Name)
			publish()
		},
		Forbidden: func(err error) {
			r.LogDenial("the addresses of LoadBalancer Services", err)
			publish() // Conditions are written all the same.
		},
	}.Run(ctx, r.Client, r.Log)
}
