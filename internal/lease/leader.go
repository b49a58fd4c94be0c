package lease

import (
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/portico-proxy/portico/internal/kube"
)

// Role is a replica's part in the election of a leader.
type Role uint8

// The roles.
const (
	Follower Role = iota
	Leader
	// Unelected is the role of every replica where the API refuses them Leases,
	// so that none can lead.
	Unelected
)

// lapse is how long a leader goes on without a renewal. With one request's
// timeout on top, it has stopped before another replica may start.
const lapse = 10 * time.Second

// ballot is what one replica knows of the leader's Lease.
type ballot struct {
	identity string
	lease    *coordinationv1.Lease // nil until known; blank if there is none
	seen     time.Time             // when lease last changed
	renewed  time.Time             // when this replica last set out to write it, and did
	// unwatchable and unwritable are set while the API refuses to do so.
	unwatchable, unwritable bool
}

func (b *ballot) observe(l *coordinationv1.Lease, now time.Time) {
	if b.lease == nil || b.lease.ResourceVersion != l.ResourceVersion {
		b.lease, b.seen = l, now
	}
}

// open reports whether this replica may write the Lease. One that bears its own
// identity is its own, also after a restart.
func (b *ballot) open(now, contactSince time.Time) bool {
	if b.lease == nil {
		return false
	}
	holder := holderOf(b.lease)
	return holder == "" || holder == b.identity || silence(now, b.seen, contactSince) > Duration
}

// heldWithin reports whether this replica holds the Lease and renewed it so lately.
func (b *ballot) heldWithin(now time.Time, d time.Duration) bool {
	return b.lease != nil && holderOf(b.lease) == b.identity && now.Sub(b.renewed) < d
}

func (b *ballot) role(now, contactSince time.Time) Role {
	switch {
	case b.heldWithin(now, lapse):
		return Leader
	case b.unwatchable, b.unwritable && b.open(now, contactSince):
		return Unelected
	}
	return Follower
}

// Campaign stands for leader until ctx ends. For each spell as Leader or
// Unelected it calls serve, which must return once its context ends. No two
// such calls overlap, and none outlasts Campaign.
func (r *Replica) Campaign(ctx context.Context, serve func(context.Context, Role)) {
	var watching sync.WaitGroup
	defer watching.Wait()
	news := make(chan *coordinationv1.Lease)
	watching.Go(func() { r.watchLeader(ctx, news) })

	b := ballot{identity: r.Identity}
	role, endTerm := Follower, func() {}
	defer func() { endTerm() }()
	var nextTry time.Time
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case l := <-news:
			if b.unwatchable = l == nil; l != nil {
				b.observe(l, time.Now())
			}
		}
		if now := time.Now(); now.After(nextTry) && b.open(now, r.contactSince()) && !b.heldWithin(now, Period) {
			// A term that has lapsed, as when the process was frozen, is over even if
			// the renewal succeeds: what it knows of the others is too old.
			if role == Leader && !b.heldWithin(now, lapse) {
				endTerm()
				role, endTerm = Follower, func() {}
			}
			if r.claim(ctx, &b); b.unwritable {
				nextTry = now.Add(Period)
			}
		}
		if next := b.role(time.Now(), r.contactSince()); next != role {
			endTerm()
			role, endTerm = next, startTerm(ctx, next, serve)
		}
	}
}

// startTerm returns the function that ends the term and waits for serve.
func startTerm(ctx context.Context, role Role, serve func(context.Context, Role)) (end func()) {
	if role == Follower {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	serving.Go(func() { serve(ctx, role) })
	return func() {
		cancel()
		serving.Wait()
	}
}

// claim takes or renews the leader's Lease.
func (r *Replica) claim(ctx context.Context, b *ballot) {
	start, l := time.Now(), b.lease.DeepCopy()
	err := r.write(ctx, l, r.Identity)
	b.unwritable = refused(err)
	if err == nil {
		b.renewed = start
	} else if kube.IsWriteConflict(err) {
		l, err = r.read(ctx, r.leaderName())
	}
	if err == nil {
		b.observe(l, time.Now())
	}
}

// watchLeader sends each state of the leader's Lease, or nil if it may not look.
func (r *Replica) watchLeader(ctx context.Context, news chan<- *coordinationv1.Lease) {
	send := func(l *coordinationv1.Lease) {
		select {
		case news <- l:
		case <-ctx.Done():
		}
	}
	kube.Watch[*coordinationv1.Lease, *coordinationv1.Lease]{
		List:      &coordinationv1.LeaseList{},
		Namespace: r.Namespace,
		Fields:    "metadata.name=" + r.leaderName(),
		Parse:     (*coordinationv1.Lease).DeepCopy,
		Replace: func(found []*coordinationv1.Lease) {
			send(append(found, r.blank(r.leaderName()))[0])
		},
		Put:    send,
		Delete: func(*coordinationv1.Lease) { send(r.blank(r.leaderName())) },
		Forbidden: func(err error) {
			r.Refused(err)
			send(nil)
		},
	}.Run(ctx, r.Client, r.Log)
}

// Resign frees the leader's Lease if this replica holds it, so that another need
// not wait for it to expire. Call it after Campaign has returned.
func (r *Replica) Resign(ctx context.Context) error {
	l, err := r.read(ctx, r.leaderName())
	if err != nil || holderOf(l) != r.Identity {
		return err
	}
	return r.write(ctx, l, "")
}
