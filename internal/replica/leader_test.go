package replica

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/portico-proxy/portico/internal/kube/kubetest"
)

// memoryLock is the leader's Lease, and the role that the campaign gives "me".
type memoryLock struct {
	resourcelock.Interface
	mu                 sync.Mutex
	record             resourcelock.LeaderElectionRecord
	readErr, updateErr error
	role               Role
}

func (*memoryLock) Identity() string   { return "me" }
func (*memoryLock) Describe() string   { return "" }
func (*memoryLock) RecordEvent(string) {}

func (l *memoryLock) Get(context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return new(l.record), fmt.Append(nil, l.record), l.readErr
}

func (l *memoryLock) Update(_ context.Context, record resourcelock.LeaderElectionRecord) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.updateErr == nil {
		l.record = record
	}
	return l.updateErr
}

func (l *memoryLock) with(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func TestCampaign(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &memoryLock{record: resourcelock.LeaderElectionRecord{HolderIdentity: "other", LeaseDurationSeconds: 15}}
		r := New(Config{Client: kubetest.ReadyClient(t), Log: zap.NewNop(), Identity: "me", OnForbidden: func(error) {}})
		ctx, stop := context.WithCancel(t.Context())
		go r.campaign(ctx, func(ctx context.Context, role Role) {
			l.with(func() { l.role = role })
			<-ctx.Done()
			l.with(func() { l.role = Follower })
		}, l)
		expect := func(why string, after time.Duration, want Role) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			l.with(func() {
				if l.role != want {
					t.Fatalf("%s: role %d, want %d", why, l.role, want)
				}
			})
		}
		fail := func(read, update error) { l.with(func() { l.readErr, l.updateErr = read, update }) }
		const poll = 5 * time.Second // the elector's longest wait between two tries
		leases := coordinationv1.Resource("leases")
		down, forbidden := errors.New("no answer"), apierrors.NewForbidden(leases, "", errors.New("no"))

		expect("another leads", 14*time.Second, Follower)
		expect("it has died", time.Second+poll, Leader)
		fail(down, down)
		expect("a short outage", 9*time.Second, Leader)
		expect("a long one, before another may take over", 4*time.Second, Follower)
		fail(nil, nil)
		expect("the API is back", poll, Leader)

		l.with(func() { l.record.HolderIdentity = "other" })
		fail(nil, apierrors.NewConflict(leases, "", errors.New("changed")))
		expect("another took over while we were frozen", 2*time.Second, Follower)
		fail(nil, forbidden)
		expect("we may not write, but it may", 5*time.Second, Follower)
		expect("it has died too", 30*time.Second, LeasesForbidden)
		fail(forbidden, forbidden)
		expect("we may not even read", poll, LeasesForbidden)
		fail(nil, nil)
		expect("the permission is granted", poll, Leader)

		stop()
		expect("stopped", 0, Follower)
		if l.record.HolderIdentity != "" {
			t.Errorf("the Lease is still held by %q", l.record.HolderIdentity)
		}
	})
}
