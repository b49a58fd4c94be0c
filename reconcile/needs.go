package reconcile

import (
	"context"
	"sync"

	"github.com/portico-proxy/portico/internal/plan"
)

// needs passes the local cluster's facts on to the inbox, and notes which
// Services need Leases or remote clusters.
//
// Remote clusters are read only while some Service names one. The fact of such a
// Service is held back until they have been read: planned any earlier, it would
// lose its endpoints for a moment, and report its clusters as unknown.
type needs struct {
	inbox *inbox
	send  func(...item) // to the inbox, perhaps by way of tlsSecrets
	// remotesNamed has a value when usingRemotes may no longer be empty.
	remotesNamed chan struct{}

	mu                     sync.Mutex
	electing, usingRemotes map[plan.Key]struct{}
	withAssignedPorts      map[plan.Key]struct{}
	withElectedPods        map[plan.Key]struct{}
	holding                bool
	held                   map[plan.Key]plan.Fact
	stopRemotes            context.CancelFunc // nil while they are not read
}

// newNeeds holds nothing back for a process that never reads remote clusters.
func newNeeds(in *inbox, readsRemotes bool) *needs {
	return &needs{
		inbox: in, send: in.put, remotesNamed: make(chan struct{}, 1), holding: readsRemotes,
		electing: map[plan.Key]struct{}{}, usingRemotes: map[plan.Key]struct{}{}, withAssignedPorts: map[plan.Key]struct{}{},
		withElectedPods: map[plan.Key]struct{}{}, held: map[plan.Key]plan.Fact{},
	}
}

func (n *needs) put(items ...item) {
	n.mu.Lock()
	defer n.mu.Unlock()
	passed := make([]item, 0, len(items))
	for _, each := range items {
		delete(n.electing, each.id)
		delete(n.usingRemotes, each.id)
		delete(n.withAssignedPorts, each.id)
		delete(n.withElectedPods, each.id)
		delete(n.held, each.id)
		needed := plan.NeedsOf(each.fact)
		if needed.AssignmentLeases {
			n.withAssignedPorts[each.id] = struct{}{}
		}
		if needed.ElectedPod {
			n.withElectedPods[each.id] = struct{}{}
		}
		if needed.ElectionLease {
			n.electing[each.id] = struct{}{}
		}
		if needed.RemoteClusters {
			n.usingRemotes[each.id] = struct{}{}
			notify(n.remotesNamed)
		}
		if needed.RemoteClusters && n.holding {
			n.held[each.id] = each.fact
		} else {
			passed = append(passed, each)
		}
	}
	n.send(passed...)
	if len(n.usingRemotes) == 0 && n.stopRemotes != nil {
		n.stopRemotes()
		n.stopRemotes, n.holding = nil, true
	}
}

func (n *needs) anyElects() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.electing) > 0
}

func (n *needs) anyHasElectedPod() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.withElectedPods) > 0
}

func (n *needs) anyHoldsAssignedPort() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.withAssignedPorts) > 0
}

// whileRemotesNamed returns a context that ends once no Service names a remote
// cluster. It reports false if none does now.
func (n *needs) whileRemotesNamed(ctx context.Context) (context.Context, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.usingRemotes) == 0 {
		return nil, false
	}
	ctx, n.stopRemotes = context.WithCancel(ctx)
	return ctx, true
}

// release passes on what was held back, and holds nothing more until the context
// from whileRemotesNamed ends. It reports false if that has ended already.
func (n *needs) release(named context.Context) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if named.Err() != nil {
		return false
	}
	var items []item
	for id, fact := range n.held {
		items = append(items, item{id, fact})
	}
	n.send(items...)
	clear(n.held)
	n.holding = false
	return true
}
