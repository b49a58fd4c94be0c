package reconcile

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

const (
	// answerPatience is how long start-up waits for a cluster that says nothing,
	// and listPatience how long for one that answers and is still listing.
	answerPatience = 4 * time.Second
	listPatience   = 30 * time.Second
	// staleAfter lets a watch be renewed, or a Secret rotated, without a word.
	staleAfter = 2 * time.Second
	// remoteTick is how often time is turned into a fact.
	remoteTick = 250 * time.Millisecond
)

// remote follows one remote cluster, through changes of its Secret.
type remote struct {
	local Cluster
	inbox *inbox
	log   *zap.Logger

	secret secret
	stop   func() // ends the goroutine that owns the fields below, and waits for it

	feeds   map[string]*feed
	fact    plan.Cluster // as the planner has it; without a State, not at all
	contact time.Time    // when the planner's knowledge was last complete
}

func newRemote(name string, local Cluster, in *inbox) *remote {
	return &remote{
		local: local, inbox: in, log: in.log.With(zap.String("cluster", name)),
		stop: func() {}, feeds: map[string]*feed{}, fact: plan.Cluster{Name: name},
	}
}

// use follows the cluster by a Secret. What is known of it stays meanwhile.
// settled waits until the planner has a fact of the cluster.
func (r *remote) use(ctx context.Context, s secret, settled *sync.WaitGroup) {
	if s == r.secret {
		return
	}
	r.stop()
	r.secret = s
	client, reach, err := s.connect()
	if err != nil {
		r.log.Error("cannot use a remote cluster's Secret", zap.String("secret", s.name), zap.Error(err))
		r.tell(plan.Cluster{Name: r.fact.Name, Fault: err.Error()})
		r.forget()
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	r.stop = func() { cancel(); running.Wait() }
	settled.Add(1)
	running.Go(func() {
		w := &watches{cluster: r.fact.Name, client: client, inbox: r.inbox, log: r.log, namespaces: r.local.Namespaces, feeds: r.feeds}
		r.follow(ctx, w, reach, sync.OnceFunc(settled.Done))
	})
}

func (r *remote) remove() {
	r.stop()
	r.inbox.put(item{id: r.fact.Key()})
	r.forget()
}

func (r *remote) forget() {
	for _, f := range r.feeds {
		f.replace(nil)
	}
	r.contact = time.Time{}
}

func (r *remote) tell(fact plan.Cluster) {
	if fact != r.fact {
		r.fact = fact
		r.inbox.put(item{fact.Key(), &fact})
	}
}

// follow watches the cluster, and tells the planner how fresh its facts are.
func (r *remote) follow(ctx context.Context, w *watches, reach plan.Reach, settled func()) {
	defer settled()
	var answered, listed atomic.Bool
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() {
		source, ok := w.awaitSource(ctx, false)
		if !ok {
			return
		}
		answered.Store(true)
		forbidden := func(err error) { r.log.Error("a permission is missing in a remote cluster", zap.Error(err)) }
		w.startServices(ctx, source, forbidden)
		if reach == plan.ReachNodePort {
			w.start(ctx, query{list: &corev1.NodeList{}, forbidden: forbidden})
		}
		w.listed.Wait()
		listed.Store(ctx.Err() == nil)
		w.running.Wait()
	})

	start, tick := time.Now(), time.NewTicker(remoteTick)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		next := plan.Cluster{Name: r.fact.Name, Reach: r.fact.Reach, State: model.Expired}
		switch lost, waited := time.Since(r.contact), time.Since(start); {
		case listed.Load() && w.client.Current():
			r.contact, next.Reach, next.State = time.Now(), reach, model.Synced
		case r.contact.IsZero() && (waited < answerPatience || answered.Load() && waited < listPatience):
			continue
		case lost < staleAfter:
			next.State = model.Synced
		case lost < staleAfter+r.local.RemoteTTL:
			next.State = model.Stale
		}
		r.tell(next)
		settled()
	}
}
