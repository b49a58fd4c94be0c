package app

import (
	"context"

	"go.uber.org/zap"

	"github.com/portico-proxy/portico/internal/controller"
	"github.com/portico-proxy/portico/internal/controller/companion"
	"github.com/portico-proxy/portico/internal/controller/event"
	"github.com/portico-proxy/portico/internal/controller/front"
	"github.com/portico-proxy/portico/internal/controller/record"
	statuscontroller "github.com/portico-proxy/portico/internal/controller/status"
	"github.com/portico-proxy/portico/internal/replica"
)

// controllers are all that a process writes to its cluster. One that lacks a
// permission says so once, and the others go on.
type controllers struct {
	*process
	env           *controller.Env
	replica       *replica.Replica
	trafficEvents *event.Traffic // nil with WritesFront

	// untilStop is the campaign's context, which ends on SIGTERM.
	untilStop     context.Context
	stopCampaign  context.CancelFunc
	campaignEnded chan struct{}
}

func newControllers(p *process, identity string) *controllers {
	env := &controller.Env{
		Client: p.Cluster.Client, Store: p.store, Log: p.log,
		Installation: p.Plan.Installation(), Home: p.Cluster.Home, Namespaces: p.Cluster.Namespaces,
	}
	c := &controllers{process: p, env: env, campaignEnded: make(chan struct{}), replica: replica.New(replica.Config{
		Client: env.Client, Log: p.log, Reporter: p.reporter, Namespace: env.Home, Installation: env.Installation, Identity: identity,
		OnForbidden: func(err error) { env.LogDenial(statuscontroller.Subject, err) },
	})}
	c.untilStop, c.stopCampaign = context.WithCancel(context.Background())
	if p.Writes == WritesAll {
		c.trafficEvents = event.NewTraffic(env, p.monitor.Fleet)
		p.monitor.OnDenied = c.trafficEvents.Denied
	}
	return c
}

func (c *controllers) run(ctx context.Context) {
	if c.Writes == WritesFront {
		c.onceSynced(c.keepFront)(ctx)
		return
	}
	// The Lease is renewed from the start, so that a replica that is back from a
	// crash counts as alive while it still reads the cluster.
	controller.Together(ctx, c.replica.KeepLease, c.campaign, c.trafficEvents.Run, c.onceSynced(c.ifAssigning(record.RunAssignments)),
		c.onceSynced(func(ctx context.Context) { record.RunElections(ctx, c.env) }))
}

// ifAssigning returns a job that does nothing without -auto-ports. The Leases are then
// left alone, so that the numbers return with the flag.
func (c *controllers) ifAssigning(run func(context.Context, *controller.Env)) func(context.Context) {
	return func(ctx context.Context) {
		if c.Plan.AssignsPorts() {
			run(ctx, c.env)
		}
	}
}

func (c *controllers) campaign(ctx context.Context) {
	defer close(c.campaignEnded)
	defer context.AfterFunc(ctx, c.stopCampaign)()
	c.onceSynced(func(ctx context.Context) { c.replica.Campaign(ctx, c.lead) })(c.untilStop)
}

// lead runs the controllers that would fight if two replicas ran them with
// different flags. Where there can be no leader, those that need no replica's
// report run on every replica.
func (c *controllers) lead(ctx context.Context, role replica.Role) {
	keepCompanions := func(ctx context.Context) { companion.Run(ctx, c.env) }
	if role == replica.LeasesForbidden {
		controller.Together(ctx, c.keepFront, keepCompanions)
		return
	}
	c.log.Info("this replica leads, and writes status", zap.String("identity", c.replica.Identity))
	controller.Together(ctx, c.keepFront, keepCompanions, c.ifAssigning(record.Assignments.RunCleanup),
		func(ctx context.Context) { statuscontroller.Run(ctx, c.env, c.network(), c.replica.WatchAll) },
		func(ctx context.Context) { record.Elections.RunCleanup(ctx, c.env) })
	c.log.Info("this replica no longer leads", zap.String("identity", c.replica.Identity))
}

func (c *controllers) keepFront(ctx context.Context) {
	config := front.Config{Fronts: c.Plan.Fronts, PlaceholderTarget: c.Envoy.PlaceholderPort, NodePortProxy: c.Writes == WritesFront}
	if config.NodePortProxy {
		config.Fixed = []front.FixedPort{{Name: "healthz", Number: c.Envoy.StatsPort}}
	}
	for _, shared := range []front.FixedPort{{Name: "sni-listener", Number: c.Plan.SNIPort}, {Name: "tunneling-listener", Number: c.Plan.TunnelPort}} {
		if shared.Number != 0 {
			config.Fixed = append(config.Fixed, shared)
		}
	}
	front.Run(ctx, c.env, config)
}

// resign writes this replica's latest report, and gives up
// the lead. If ctx ends first, its Leases expire as those of a killed replica do.
func (c *controllers) resign(ctx context.Context) {
	if c.Writes == WritesFront {
		return
	}
	c.replica.RenewNow(ctx)
	c.stopCampaign()
	select {
	case <-c.campaignEnded:
	case <-ctx.Done():
	}
}
