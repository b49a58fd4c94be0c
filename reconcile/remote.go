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
	"github.com/portico-proxy/portico/internal/poll"
)

const (
	// answerTimeout is how long start-up waits for a cluster or an optional watch that
	// does not answer, and listTimeout how long for a cluster that is still listing.
	answerTimeout = 4 * time.Second
	listTimeout   = 30 * time.Second
	// staleAfter lets a watch be renewed, or a Secret rotated, with no change of status.
	staleAfter = 2 * time.Second
	// A cluster is probed every probeInterval, and has probeTimeout to answer.
	probeInterval, probeTimeout = 3 * time.Second, 5 * time.Second
	// freshnessInterval is how often the state of a cluster's watches is looked at.
	freshnessInterval = 250 * time.Millisecond
)

// remote follows one remote cluster, through changes of its Secret.
type remote struct {
	local Cluster
	inbox *inbox
	log   *zap.Logger

	// reported is closed once the planner has a fact of the cluster, or never will.
	reported     chan struct{}
	markReported func()

	secret secret
	stop   func() // ends the goroutine that owns the fields below, and waits for it

	feeds      map[string]*feed
	fact       plan.Cluster // as the planner has it; without a State, not at all
	lastSynced time.Time    // when the planner's knowledge was last complete
}

func newRemote(name string, local Cluster, in *inbox) *remote {
	reported := make(chan struct{})
	return &remote{
		local: local, inbox: in, log: in.log.With(zap.String("cluster", name)), reported: reported, markReported: closeOnce(reported),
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
		r.report(plan.Cluster{Name: r.fact.Name, Fault: err.Error()})
		r.dropFacts()
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	r.stop = func() { cancel(); running.Wait() }
	running.Go(func() {
		w := &watches{cluster: r.fact.Name, client: client, config: r.inbox.config, send: r.inbox.put, log: r.log, namespaces: r.local.Namespaces, feeds: r.feeds}
		r.follow(ctx, w, reach)
	})
}

func (r *remote) remove() {
	r.stop()
	r.inbox.put(item{id: r.fact.Key()})
	r.dropFacts()
	r.markReported()
}

func (r *remote) dropFacts() {
	for _, f := range r.feeds {
		f.replace(nil)
	}
	r.lastSynced = time.Time{}
}

func (r *remote) report(fact plan.Cluster) {
	if fact != r.fact {
		r.fact = fact
		r.inbox.put(item{fact.Key(), &fact})
	}
	r.markReported()
}

// follow watches the cluster, and tells the planner how fresh its facts are.
func (r *remote) follow(ctx context.Context, w *watches, reach plan.Reach) {
	var answering, unreadable, listed atomic.Bool
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { r.probe(ctx, w, &answering) })
	watching.Go(func() {
		source, err := w.findSource(ctx, false)
		if err != nil {
			unreadable.Store(true)
			var ok bool
			if source, ok = w.awaitSource(ctx, false); !ok {
				return
			}
			unreadable.Store(false)
		}
		lists := w.startServices(ctx, source)
		if reach == plan.ReachNodePort {
			lists = append(lists, w.start(ctx, query{List: &corev1.NodeList{}}, permissionRequired))
		}
		listed.Store(awaitAll(ctx, lists...))
		w.running.Wait()
	})

	for start := time.Now(); poll.Sleep(ctx, freshnessInterval); {
		next := plan.Cluster{Name: r.fact.Name, Reach: r.fact.Reach, State: model.Expired}
		healthy := answering.Load() && !unreadable.Load() && w.client.Current()
		switch age, waited := time.Since(r.lastSynced), time.Since(start); {
		case listed.Load() && healthy:
			r.lastSynced, next.Reach, next.State = time.Now(), reach, model.Synced
		case r.lastSynced.IsZero() && (waited < answerTimeout || healthy && waited < listTimeout):
			continue
		case age < staleAfter:
			next.State = model.Synced
		case age < staleAfter+r.local.RemoteTTL:
			next.State = model.Stale
		}
		if r.report(next); listed.Load() && healthy {
			w.dropUnwatched()
		}
	}
}

// probe keeps asking the cluster for a Service. A watch cannot tell a quiet
// cluster from a silent connection, and a gateway may keep that alive for ever.
func (r *remote) probe(ctx context.Context, w *watches, answering *atomic.Bool) {
	for pause := time.Duration(0); poll.Sleep(ctx, pause); {
		bounded, cancel := context.WithTimeout(ctx, probeTimeout)
		err := w.client.TryList(bounded, &corev1.ServiceList{}, w.scopes()[0])
		cancel()
		if ctx.Err() != nil {
			return
		}
		if answering.Swap(err == nil) && err != nil {
			r.log.Warn("a remote cluster has stopped answering", zap.Error(err))
		}
		pause = probeInterval
		if err != nil {
			pause = time.Second
		}
	}
}
