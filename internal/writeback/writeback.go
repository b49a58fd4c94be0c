// Package writeback writes the plan back to Kubernetes: conditions, Events and
// addresses on Services, the front Service's ports, elections and companions.
//
// Each writer reads the latest Outcome from the board, compares, and writes only
// a difference. None of them can delay a push or end the process, and none knows
// how an Outcome was planned or what Envoy's resources look like.
package writeback

import (
	"context"
	"errors"
	"net/netip"
	"sync"

	"go.uber.org/zap"

	"github.com/portico-proxy/portico/internal/board"
	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/lease"
	"github.com/portico-proxy/portico/internal/model"
)

// Config says what to write, and as whom.
type Config struct {
	Client *kube.Client
	Board  *board.Board
	Log    *zap.Logger

	// Name is the installation's, Identity the replica's, and Home the namespace
	// of their Leases.
	Name, Identity, Home string
	// Namespaces are those whose Services are on the Board. Empty is all.
	Namespaces []string

	// Front is the Service in front of Envoy, if there is one.
	Front      model.Name
	FixedPorts []FixedPort
	// FrontOnly writes nothing but the front Service, and uses no Lease.
	FrontOnly bool

	NodeName         string
	LoadBalancers    bool
	PublishAddresses []string

	// Envoys is required unless FrontOnly is set.
	Envoys Envoys
	// Passing asks Envoy which hosts of some clusters pass their health check.
	// It may be nil.
	Passing func(ctx context.Context, clusters []string) (map[string][]netip.AddrPort, error)
}

// FixedPort is a TCP port that the front Service has whatever is exposed.
type FixedPort struct {
	Name   string
	Number uint16
}

// Envoys tells what this process's Envoys have answered.
type Envoys interface {
	Answers() model.Answers
	// OnAnswer registers a call for whenever Answers may have changed.
	OnAnswer(func())
}

// Writers are all the writers of one replica.
type Writers struct {
	*shared
	replica *lease.Replica
	monitor *monitor

	// stopping ends on SIGTERM, and the campaign for leader with it.
	stopping    context.Context
	stop        context.CancelFunc
	campaigning sync.Mutex // held while the campaign runs
}

// shared is what every writer works with.
type shared struct {
	Config
	denials *denials
}

// New prepares the writers. They do nothing until Run.
func New(c Config) *Writers {
	w := &Writers{shared: &shared{Config: c, denials: &denials{log: c.Log, starting: c.Client.Starting}}}
	w.stopping, w.stop = context.WithCancel(context.Background())
	if !c.FrontOnly {
		w.monitor = newMonitor(w.shared)
		w.replica = &lease.Replica{
			Client: c.Client, Log: c.Log, Namespace: c.Home, Installation: c.Name, Identity: c.Identity,
			Refused: func(err error) { w.denials.note(statusJob, err) },
		}
	}
	return w
}

// Run writes until ctx ends. A writer that lacks a permission says so once, and
// the others go on.
func (w *Writers) Run(ctx context.Context) {
	if w.FrontOnly {
		together(ctx, w.onceSynced(w.keepFront))
		return
	}
	// The Lease is renewed from the start, so that a replica that is back from a
	// crash counts as alive while it still reads the cluster.
	renew := func(ctx context.Context) { w.replica.Keep(ctx, w.monitor.report, w.monitor.renew) }
	together(ctx, renew, w.monitor.run,
		w.onceSynced(w.monitor.probe), w.onceSynced(w.keepElections), w.onceSynced(w.campaign))
}

// Stopping tells the other replicas that this one is about to go, and hands on
// the lead. If that fails, its Leases expire as those of a killed replica do.
func (w *Writers) Stopping(ctx context.Context) {
	if w.FrontOnly {
		return
	}
	w.stop()
	w.campaigning.Lock()
	defer w.campaigning.Unlock()
	w.monitor.stopping.Store(true)
	if err := errors.Join(w.replica.Renew(ctx, w.monitor.report), w.replica.Resign(ctx)); err != nil {
		w.Log.Debug("cannot tell the other replicas of the stop", zap.Error(err))
	}
}

func (w *Writers) campaign(ctx context.Context) {
	w.campaigning.Lock()
	defer w.campaigning.Unlock()
	if w.stopping.Err() != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.stopping, cancel)()
	w.replica.Campaign(ctx, w.serveTerm)
}

// serveTerm runs the writers that would fight if two replicas ran them with
// different flags. Where there can be no leader, those that need no replica's
// report run on every replica.
func (w *Writers) serveTerm(ctx context.Context, role lease.Role) {
	if role == lease.Unelected {
		together(ctx, w.keepFront, w.keepCompanions)
		return
	}
	w.Log.Info("this replica leads, and writes status", zap.String("identity", w.Identity))
	together(ctx, w.keepFront, w.keepCompanions, w.keepStatus, w.sweepElections)
	w.Log.Info("this replica no longer leads", zap.String("identity", w.Identity))
}

// onceSynced delays a job until the Board holds a whole plan.
func (s *shared) onceSynced(job func(context.Context)) func(context.Context) {
	return func(ctx context.Context) {
		if await(ctx, s.Board.Synced()) {
			job(ctx)
		}
	}
}
