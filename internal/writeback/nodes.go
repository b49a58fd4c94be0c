package writeback

import (
	"context"
	"maps"
	"reflect"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/plan"
)

// nodeList is the leader's copy of the Nodes.
type nodeList struct {
	mu sync.Mutex
	// nodes is nil until listed. It is replaced, never changed.
	nodes map[string]*plan.Node
}

func (l *nodeList) get() map[string]*plan.Node {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.nodes
}

// watch follows the Nodes until ctx ends. It calls ready, perhaps more than once,
// when they are listed or may not be.
func (l *nodeList) watch(ctx context.Context, s *shared, ready, changed func()) {
	set := func(nodes map[string]*plan.Node) {
		l.mu.Lock()
		l.nodes = nodes
		l.mu.Unlock()
		changed()
	}
	kube.Watch[*corev1.Node, *plan.Node]{
		List:  &corev1.NodeList{},
		Parse: plan.NodeOf,
		Replace: func(found []*plan.Node) {
			nodes := make(map[string]*plan.Node, len(found))
			for _, n := range found {
				nodes[n.Name] = n
			}
			set(nodes)
			ready()
		},
		Put: func(n *plan.Node) {
			if !reflect.DeepEqual(l.get()[n.Name], n) {
				nodes := maps.Clone(l.get())
				nodes[n.Name] = n
				set(nodes)
			}
		},
		Delete: func(n *plan.Node) {
			nodes := maps.Clone(l.get())
			delete(nodes, n.Name)
			set(nodes)
		},
		Forbidden: func(err error) {
			s.denials.note(job{subject: "the addresses of LoadBalancer Services"}, err)
			ready()
		},
	}.Run(ctx, s.Client, s.Log)
}
