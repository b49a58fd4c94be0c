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
	// A cluster is asked a question every pulse, and has pulsePatience to answer.
	pulse, pulsePatience = 3 * time.Second, 5 * time.Second
	// remoteTick is how often time is turned into a fact.
	remoteTick = 250 * time.Millisecond
)

// remote follows one remote cluster, through changes of its Secret.
type remote struct {
	local Cluster
	inbox *inbox
	log   *zap.Logger

	// settled is called once the planner has a fact of the cluster, or never will.
	settled func()

	secret secret
	stop   func() // ends the goroutine that owns the fields below, and waits for it

	feeds   map[string]*feed
	fact    plan.Cluster // as the planner has it; without a State, not at all
	contact time.Time    // when the planner's knowledge was last complete
}

func newRemote(name string, local Cluster, in *inbox, settled func()) *remote {
	return &remote{
		local: local, inbox: in, log: in.log.With(zap.String("cluster", name)), settled: sync.OnceFunc(settled),
		stop: func() {}, feeds: map[string]*feed{}, fact: plan.Cluster{Name: name},
	}
}

// use follows the cluster by a Secret. What is known of it stays meanwhile.
func (r *remote) use(ctx context.Context, s secret) {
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
	running.Go(func() {
		w := &watches{cluster: r.fact.Name, client: client, inbox: r.inbox, log: r.log, namespaces: r.local.Namespaces, feeds: r.feeds}
		r.follow(ctx, w, reach)
	})
}

func (r *remote) remove() {
	r.stop()
	r.inbox.put(item{id: r.fact.Key()})
	r.forget()
	r.settled()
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
	r.settled()
}

// follow watches the cluster, and tells the planner how fresh its facts are.
func (r *remote) follow(ctx context.Context, w *watches, reach plan.Reach) {
	var answering, stumbled, listed atomic.Bool
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { r.takePulse(ctx, w, &answering) })
	watching.Go(func() {
		source, err := w.findSource(ctx, false)
		if err != nil {
			stumbled.Store(true)
			var ok bool
			if source, ok = w.awaitSource(ctx, false); !ok {
				return
			}
			stumbled.Store(false)
		}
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
		well := answering.Load() && !stumbled.Load() && w.client.Current()
		switch lost, waited := time.Since(r.contact), time.Since(start); {
		case listed.Load() && well:
			r.contact, next.Reach, next.State = time.Now(), reach, model.Synced
		case r.contact.IsZero() && (waited < answerPatience || well && waited < listPatience):
			continue
		case lost < staleAfter:
			next.State = model.Synced
		case lost < staleAfter+r.local.RemoteTTL:
			next.State = model.Stale
		}
		if r.tell(next); listed.Load() && well {
			w.dropUnwatched()
		}
	}
}

// takePulse keeps asking the cluster for a Service. A watch cannot tell a quiet
// cluster from a silent connection, and a gateway may keep that alive for ever.
func (r *remote) takePulse(ctx context.Context, w *watches, answering *atomic.Bool) {
	for {
		bounded, cancel := context.WithTimeout(ctx, pulsePatience)
		err := w.client.TryList(bounded, &corev1.ServiceList{}, w.scopes()[0])
		cancel()
		if ctx.Err() != nil {
			return
		}
		if answering.Swap(err == nil) && err != nil {
			r.log.Warn("a remote cluster has stopped answering", zap.Error(err))
		}
		pause := pulse
		if err != nil {
			pause = time.Second
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}
