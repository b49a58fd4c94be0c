package replica

import (
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/status"
)

// overdue is how long after one renewal the next counts as missed.
const overdue = model.RenewInterval * 3 / 2

// WatchAll is for the leader. Until ctx ends it follows the reports of all
// replicas, this one included, and deletes the Leases that expire. Once the
// Leases are listed it calls update, by Lease name, whenever a report may have changed.
func (r *Replica) WatchAll(ctx context.Context, update func(map[string]status.Replica)) {
	select {
	case <-r.restored:
	case <-ctx.Done():
		return
	}
	var running sync.WaitGroup
	defer running.Wait()
	events := make(chan func(*peers))
	send := func(event func(*peers)) {
		select {
		case events <- event:
		case <-ctx.Done():
		}
	}
	watch := kube.Watch[*coordinationv1.Lease, peerLease]{
		List: &coordinationv1.LeaseList{}, Namespace: r.Namespace, Labels: replicaLabel + "=" + r.Installation, Optional: true,
		Parse: func(l *coordinationv1.Lease) peerLease {
			return peerLease{name: l.Name, version: l.ResourceVersion, report: decode(l.Annotations[reportAnnotation])}
		},
		Replace:   func(all []peerLease) { send(func(p *peers) { p.listed(all, time.Now()) }) },
		Put:       func(l peerLease) { send(func(p *peers) { p.renewed(l, time.Now()) }) },
		Delete:    func(peerLease) {}, // A live replica makes its Lease again, and a dead one expires.
		Forbidden: r.OnForbidden,
	}
	running.Go(func() { watch.Run(ctx, r.Client, r.Log) })

	p := peers{own: r.leaseName()}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-events:
			event(&p)
		case <-r.Reporter.anyChange:
		case <-ticker.C:
		}
		if p.byName == nil {
			continue
		}
		for _, l := range p.expire(time.Now()) {
			running.Go(func() { r.deleteLease(ctx, l) })
		}
		all, own := p.replicas(time.Now()), r.Reporter.Latest()
		own.Rejected = withFewerPorts(own.Rejected) // so that any leader writes the same message
		all[p.own] = own
		update(all)
	}
}

// Others returns the other replicas' reports as the API has them now. The leader
// deletes those that expire, so all are taken for alive.
func (r *Replica) Others(ctx context.Context) ([]status.Replica, error) {
	var leases coordinationv1.LeaseList
	err := r.Client.List(ctx, &leases, client.InNamespace(r.Namespace), client.MatchingLabels{replicaLabel: r.Installation})
	var others []status.Replica
	for _, l := range leases.Items {
		if l.Name != r.leaseName() {
			others = append(others, status.Replica{Report: decode(l.Annotations[reportAnnotation]), Alive: true})
		}
	}
	return others, err
}

func (r *Replica) deleteLease(ctx context.Context, l peerLease) {
	_ = r.request(ctx, func(ctx context.Context) error { // If it fails, the next leader tries again.
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: l.name}}
		return client.IgnoreNotFound(r.Client.Delete(ctx, lease, client.Preconditions{ResourceVersion: &l.version}))
	})
}

// peerLease is one version of a replica's Lease.
type peerLease struct {
	name, version string
	report        model.Report
}

type peer struct {
	peerLease
	// changed is when the Lease was last seen to change, and stopping when it first
	// said that its replica is stopping.
	changed, stopping time.Time
	// renewed is zero for a Lease that was only listed. Unlike changed, it does not
	// move during an outage.
	renewed time.Time
}

// peers are the other replicas' Leases.
type peers struct {
	own string
	// ownSeen is when the watch last showed a renewal of this replica's own Lease,
	// which proves that Leases can be renewed and that we would see it.
	ownSeen time.Time
	byName  map[string]*peer // nil until listed
}

func (p *peers) listed(all []peerLease, now time.Time) {
	if p.byName == nil {
		p.byName, p.ownSeen = map[string]*peer{}, now
	}
	for _, l := range all {
		if known := p.byName[l.name]; known != nil && known.version != l.version {
			p.renewed(l, now)
		} else if known == nil && l.name != p.own {
			p.put(l, now)
		}
	}
}

func (p *peers) renewed(l peerLease, now time.Time) {
	if l.name == p.own {
		p.pauseWithoutAPI(now)
		p.ownSeen = now
		return
	}
	p.put(l, now).renewed = now
}

func (p *peers) put(l peerLease, now time.Time) *peer {
	next := &peer{peerLease: l, changed: now, stopping: now}
	if known := p.byName[l.name]; known != nil && known.report.Stopping {
		next.stopping = known.stopping
	}
	p.byName[l.name] = next
	return next
}

// pauseWithoutAPI keeps Leases from ageing while our own renewals do not come
// back, since the others' would not either.
func (p *peers) pauseWithoutAPI(now time.Time) {
	if now.Sub(p.ownSeen) > overdue {
		for _, each := range p.byName {
			each.changed = now
		}
	}
}

// expire forgets the Leases that have expired, and returns them.
func (p *peers) expire(now time.Time) (expired []peerLease) {
	p.pauseWithoutAPI(now)
	for name, each := range p.byName {
		if now.Sub(each.changed) > model.LeaseDuration {
			delete(p.byName, name)
			expired = append(expired, each.peerLease)
		}
	}
	return expired
}

// replicas leaves out one that has been stopping for longer than a restart takes.
// It may go on draining for hours, but gets no new clients.
func (p *peers) replicas(now time.Time) map[string]status.Replica {
	all := make(map[string]status.Replica, len(p.byName)+1)
	for name, each := range p.byName {
		if !each.report.Stopping || now.Sub(each.stopping) <= model.LeaseDuration {
			all[name] = status.Replica{Report: each.report, Alive: now.Sub(each.renewed) <= overdue}
		}
	}
	return all
}
