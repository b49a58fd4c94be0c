package lease

import (
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/kube"
)

// abandoned is how long a replica's Lease stays unchanged before it is removed.
const abandoned = 2 * time.Minute

// Member is another replica whose Lease has not expired.
type Member struct {
	Report
	// Renewed is when the reader saw the Lease change. It is zero for a Lease
	// that was only found, whose replica may have died long ago.
	Renewed time.Time
}

// Roster is a leader's view of the other replicas. It is safe for concurrent use.
type Roster struct {
	replica *Replica
	// onRenewal is called for a renewal that says nothing new, and onChange when
	// a member comes, goes or says something else.
	onRenewal, onChange func()
	synced              chan struct{}

	mu      sync.Mutex
	seats   map[string]*seat // by the Lease's name
	members []Member         // nil when it must be made again
}

// seat is one Lease. Once expired it stays so until it changes.
type seat struct {
	Member
	name, version string
	seen          time.Time
	expired       bool
}

// Roster returns a Roster that is empty until it runs. The callbacks must not block.
func (r *Replica) Roster(onRenewal, onChange func()) *Roster {
	return &Roster{replica: r, onRenewal: onRenewal, onChange: onChange, synced: make(chan struct{})}
}

// Synced is closed once the Leases have been listed.
func (r *Roster) Synced() <-chan struct{} { return r.synced }

// Members returns the members in no particular order. The slice is read-only.
func (r *Roster) Members() []Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.members == nil {
		r.members = make([]Member, 0, len(r.seats))
		for name, s := range r.seats {
			if !s.expired && name != r.replica.ownName() {
				r.members = append(r.members, s.Member)
			}
		}
	}
	return r.members
}

// Run follows the replicas' Leases, and removes abandoned ones, until ctx ends.
func (r *Roster) Run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watch := kube.Watch[*coordinationv1.Lease, *seat]{
		List:      &coordinationv1.LeaseList{},
		Namespace: r.replica.Namespace,
		Labels:    replicaLabel + "=" + r.replica.Installation,
		Parse: func(l *coordinationv1.Lease) *seat {
			report := decode(l.Annotations[reportAnnotation])
			return &seat{Member: Member{Report: report}, name: l.Name, version: l.ResourceVersion, seen: time.Now()}
		},
		Replace: r.replace, Put: r.put, Delete: r.delete, Forbidden: r.replica.Refused,
	}
	watching.Go(func() { watch.Run(ctx, r.replica.Client, r.replica.Log) })

	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if name, version := r.age(time.Now(), r.replica.contactSince()); name != "" {
				r.remove(ctx, name, version)
			}
		}
	}
}

func (r *Roster) replace(found []*seat) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.seats
	r.seats, r.members = make(map[string]*seat, len(found)), nil
	for _, s := range found {
		if known := old[s.name]; known != nil && known.version == s.version {
			s = known
		}
		r.seats[s.name] = s
	}
	if old == nil {
		close(r.synced)
	}
	r.onChange()
}

func (r *Roster) put(s *seat) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.seats[s.name]
	s.Renewed = s.seen
	r.seats[s.name], r.members = s, nil
	if old == nil || old.expired || old.Renewed.IsZero() || !old.Same(s.Report) {
		r.onChange()
	} else {
		r.onRenewal()
	}
}

// delete leaves the seat to expire: a live replica will make its Lease again.
func (r *Roster) delete(s *seat) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.seats[s.name]; known != nil {
		known.version = ""
	}
}

// age lets Leases expire, and returns one that is abandoned, if there is any.
func (r *Roster) age(now, contactSince time.Time) (name, version string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.seats {
		quiet := silence(now, s.seen, contactSince)
		if quiet > Duration && !s.expired {
			s.expired, r.members = true, nil
			r.onChange()
		}
		if s.expired && s.version == "" {
			delete(r.seats, s.name)
		} else if quiet > abandoned && name == "" {
			// If the removal fails, the next try is as far off again.
			name, version, s.seen = s.name, s.version, now
		}
	}
	return name, version
}

func (r *Roster) remove(ctx context.Context, name, version string) {
	// request has dealt with a failure, and age will offer the Lease again.
	_ = r.replica.request(ctx, func(ctx context.Context) error {
		l := r.replica.blank(name)
		return client.IgnoreNotFound(r.replica.Client.Delete(ctx, l, client.Preconditions{ResourceVersion: &version}))
	})
}
