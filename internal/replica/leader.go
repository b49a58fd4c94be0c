package replica

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/model"
)

// Role is a replica's part in the election of a leader.
type Role uint8

// The roles.
const (
	Follower Role = iota
	Leader
	// LeasesForbidden is the role of every replica where the API does not allow
	// them Leases, so that none can lead.
	LeasesForbidden
)

// Campaign stands for leader until ctx ends, and then frees the Lease if it holds
// it. Each time that the role becomes Leader or LeasesForbidden it calls serve,
// which must return once its context ends. No two such calls overlap.
func (r *Replica) Campaign(ctx context.Context, serve func(context.Context, Role)) {
	r.campaign(ctx, serve, &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: r.Namespace, Name: r.Installation + "-leader"},
		Client:     r.Client.Coordination,
		LockConfig: resourcelock.ResourceLockConfig{Identity: r.Identity},
	})
}

func (r *Replica) campaign(ctx context.Context, serve func(context.Context, Role), lease resourcelock.Interface) {
	lock := &leaderLock{Interface: lease, replica: r, ctx: ctx, serve: serve, cancel: func() {}}
	// Run returns when the lead is lost. A new elector then waits out whichever
	// leader it finds, since it has not been watching that one.
	for ctx.Err() == nil {
		leaderelection.RunOrDie(logr.NewContext(ctx, logr.Discard()), leaderelection.LeaderElectionConfig{
			Lock:          lock,
			LeaseDuration: model.LeaseDuration, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(context.Context) {},
				OnStoppedLeading: func() { lock.setRole(Follower) },
			},
		})
	}
	lock.release(context.WithoutCancel(ctx))
}

// leaderLock takes the replica's role from what happens to the elector's
// requests. The elector's own callbacks do not tell of a missing permission, and
// go on leading for RenewDeadline after another replica has taken over.
type leaderLock struct {
	resourcelock.Interface
	replica *Replica
	lastRaw []byte // the record as last read

	ctx     context.Context
	serve   func(context.Context, Role)
	role    Role
	cancel  context.CancelFunc // ends the running call of serve
	serving sync.WaitGroup
}

func (l *leaderLock) Get(ctx context.Context) (record *resourcelock.LeaderElectionRecord, raw []byte, err error) {
	failure := l.replica.request(ctx, func(ctx context.Context) error {
		if record, raw, err = l.Interface.Get(ctx); apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
	if errors.Is(failure, errForbidden) {
		l.setRole(LeasesForbidden)
	} else if err == nil && !bytes.Equal(raw, l.lastRaw) && record.HolderIdentity != "" && record.HolderIdentity != l.Identity() {
		l.setRole(Follower)
	}
	l.lastRaw = raw
	return record, raw, err
}

func (l *leaderLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, func(ctx context.Context) error { return l.Interface.Create(ctx, record) })
}

func (l *leaderLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, func(ctx context.Context) error { return l.Interface.Update(ctx, record) })
}

func (l *leaderLock) write(ctx context.Context, send func(context.Context) error) error {
	err := l.replica.request(ctx, send)
	if err == nil {
		l.setRole(Leader)
	} else if errors.Is(err, errForbidden) {
		l.setRole(LeasesForbidden)
	}
	return err
}

func (l *leaderLock) setRole(role Role) {
	if role == l.role {
		return
	}
	l.cancel()
	l.serving.Wait()
	if l.role = role; role != Follower {
		var ctx context.Context
		ctx, l.cancel = context.WithCancel(l.ctx)
		l.serving.Go(func() { l.serve(ctx, role) })
	}
}

// release spares the other replicas the wait for the Lease to expire. The
// elector's ReleaseOnCancel would do it while serve is still running.
func (l *leaderLock) release(ctx context.Context) {
	_ = l.replica.request(ctx, func(ctx context.Context) error { // If it fails, the Lease expires.
		record, _, err := l.Interface.Get(ctx)
		if err != nil || record.HolderIdentity != l.Identity() {
			return client.IgnoreNotFound(err)
		}
		record.HolderIdentity = ""
		return l.Interface.Update(ctx, *record)
	})
}
