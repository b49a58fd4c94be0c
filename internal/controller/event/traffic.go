package event

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/portico-proxy/portico/internal/controller"
	"github.com/portico-proxy/portico/internal/disruption"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/traffic"
)

// Each reconcile reads the Envoys' counters once, for all the edits since the last.
var editOptions = controller.Options{Subject: "Events about edits", Workers: 1, Rate: 1, Burst: 2, MaxBackoff: time.Second}

const (
	deniedPeriod = 10 * time.Minute
	// editPeriod is how far apart two replicas may see one edit.
	editPeriod = 30 * time.Second
)

// Traffic writes the Events that depend on what one replica's Envoys carry: that source
// ranges reject clients, and that an edit affects open connections. Every replica runs it,
// and when several see the same, one Event is written.
type Traffic struct {
	*controller.Controller[struct{}]
	envoys     traffic.Fleet
	events     *Recorder
	lastDenied controller.Memory[model.Name, time.Time]

	mu    sync.Mutex
	edits []edit
}

type edit struct {
	outcome            *model.Outcome
	closed, outOfReach []disruption.Disruption
}

// NewTraffic returns a Traffic for the Envoys of this process. It must be run.
func NewTraffic(env *controller.Env, envoys traffic.Fleet) *Traffic {
	c := &Traffic{envoys: envoys, events: NewRecorder(env)}
	c.Controller = controller.New(env, editOptions, c)
	return c
}

// Run writes Events until ctx ends.
func (c *Traffic) Run(ctx context.Context) {
	c.Store.Follow(ctx, c.outcomeChanged)
	c.Controller.Run(ctx, c.events.Run)
}

// Denied tells a Service that its source or deny ranges rejected clients on some ports.
func (c *Traffic) Denied(o *model.Outcome, ports []model.Port) {
	if time.Since(c.lastDenied.Get(o.Service)) < deniedPeriod {
		return
	}
	c.lastDenied.Set(o.Service, time.Now())
	c.events.warnOnce(o, "", deniedPeriod, model.ClientsDenied, fmt.Sprintf(
		"The source ranges or deny ranges rejected clients on %s. If they should be allowed, correct the ranges, "+
			"and check that Envoy sees the client's address and not a load balancer's.", model.List(ports, 12)))
}

func (c *Traffic) outcomeChanged(change model.Change) {
	if change.New == nil {
		c.lastDenied.Delete(change.Service)
	}
	if change.Old == nil || change.New == nil || change.Old.UID != change.New.UID {
		return
	}
	e := edit{change.New, disruption.Closed(change.Old, change.New), disruption.OutOfReach(change.Old, change.New)}
	if e.closed == nil && e.outOfReach == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.edits = append(c.edits, e)
	c.Queue.Add(struct{}{})
}

// Reconcile tells of the edits that affect a route with open connections.
func (c *Traffic) Reconcile(ctx context.Context, _ struct{}) (done reconcile.Result, err error) {
	if err := c.Limiter.Wait(ctx); err != nil {
		return done, err
	}
	c.mu.Lock()
	edits := c.edits
	c.edits = nil
	c.mu.Unlock()
	stats, _ := c.envoys.Stats(ctx) // of those that answer
	idle := func(d disruption.Disruption) bool { return stats.Open(d.Frontend, d.Backend) == 0 }
	drainTime := sync.OnceValue(func() string {
		if d, err := c.envoys.DrainTime(ctx); err == nil {
			return "in " + d.String() + ", when its drain time is over"
		}
		return "when its drain time (--drain-time-s) is over"
	})
	for _, e := range edits {
		if closed := slices.DeleteFunc(e.closed, idle); len(closed) > 0 {
			c.warn(e.outcome, model.ConnectionsClosing, closed, "Envoy closes the open connections on %s "+drainTime()+", because %s.")
		}
		if lost := slices.DeleteFunc(e.outOfReach, idle); len(lost) > 0 {
			c.warn(e.outcome, model.SettingIgnored, lost, "A failover cannot close the connections that are open now on %s, "+
				"because %s. Have those clients reconnect.")
		}
	}
	return done, nil
}

// warn takes a format for the routes and the causes.
func (c *Traffic) warn(o *model.Outcome, reason model.Reason, disruptions []disruption.Disruption, format string) {
	where, why := disruption.Summary(disruptions)
	c.events.warnOnce(o, why, editPeriod, reason, fmt.Sprintf(format, where, why))
}
