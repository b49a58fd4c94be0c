// Package lease lets replicas agree through the API server alone. Each keeps a
// Lease of its own that holds its Report, one holds the leader's Lease, and the
// leader keeps a Roster of them all.
//
// No clock is ever compared with another: a Lease expires when the reader has
// not seen it change for a while. Losing a Lease or the API ends a term of
// office and nothing else. The package does not know what a leader does.
package lease

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/kube"
)

const (
	// Period is how often a Lease is renewed.
	Period = 5 * time.Second
	// Duration is how long a Lease lasts after its reader saw it change.
	Duration = 15 * time.Second

	requestTimeout = 4 * time.Second
	// tick is how often time is looked at, and a failed request tried again.
	tick = 500 * time.Millisecond

	// replicaLabel is on a replica's Lease; its value is the installation's name.
	replicaLabel     = "portico/replica-of"
	reportAnnotation = "portico/report"
)

// Replica is one process's part in the Leases of an installation.
type Replica struct {
	Client *kube.Client
	Log    *zap.Logger
	// Namespace holds the Leases.
	Namespace, Installation, Identity string
	// Refused is called each time that the API refuses Leases outright.
	Refused func(error)

	contact contact
	// own is the replica's Lease as last written, or nil if it must be read.
	own      *coordinationv1.Lease
	renewing sync.Mutex // guards own, and is held throughout a renewal
}

// contact remembers when the API was last seen to be out of reach. Nobody can
// renew without it, so no Lease ages until it is back.
type contact struct {
	mu   sync.Mutex
	lost time.Time
}

func (c *contact) lose() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lost = time.Now()
}

// contactSince returns the start of the present spell with a working API.
func (r *Replica) contactSince() time.Time {
	if r.Client.Staleness() > 0 {
		r.contact.lose()
	}
	r.contact.mu.Lock()
	defer r.contact.mu.Unlock()
	return r.contact.lost
}

// silence is how long a Lease has gone unchanged while its reader could tell.
func silence(now, seen, contactSince time.Time) time.Duration {
	return min(now.Sub(seen), now.Sub(contactSince))
}

func (r *Replica) leaderName() string { return r.Installation + "-leader" }

func (r *Replica) ownName() string {
	name := r.Installation + "-replica-" + r.Identity
	if len(validation.IsDNS1123Subdomain(name)) == 0 {
		return name
	}
	return fmt.Sprintf("%s-replica-%.8x", r.Installation, sha256.Sum256([]byte(r.Identity)))
}

// blank returns a Lease that does not exist yet.
func (r *Replica) blank(name string) *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: name}}
}

// read returns a blank Lease if there is none of that name.
func (r *Replica) read(ctx context.Context, name string) (*coordinationv1.Lease, error) {
	l := r.blank(name)
	return l, r.request(ctx, func(ctx context.Context) error {
		return client.IgnoreNotFound(r.Client.Get(ctx, client.ObjectKeyFromObject(l), l))
	})
}

// write renews l for a holder by compare-and-swap, or creates it if it is blank.
func (r *Replica) write(ctx context.Context, l *coordinationv1.Lease, holder string) error {
	now := metav1.NowMicro()
	if holderOf(l) != holder {
		l.Spec.AcquireTime = &now
	}
	l.Spec.HolderIdentity, l.Spec.RenewTime = &holder, &now
	l.Spec.LeaseDurationSeconds = new(int32(Duration / time.Second))
	return r.request(ctx, func(ctx context.Context) error {
		if l.ResourceVersion == "" {
			return r.Client.Create(ctx, l)
		}
		return r.Client.Update(ctx, l)
	})
}

// errStarting stands for the refusal that everybody gets from an API server that
// has not read the roles yet.
var errStarting = errors.New("the API server is starting")

// request makes one request, and takes note of what its failure means.
func (r *Replica) request(ctx context.Context, send func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := send(bounded)
	if apierrors.IsForbidden(err) && r.Client.Starting(bounded) {
		err = errStarting
	}
	switch {
	case err == nil || ctx.Err() != nil || kube.IsWriteConflict(err):
	case refused(err):
		r.Refused(err)
	default:
		r.contact.lose()
		r.Log.Debug("a request for a Lease failed", zap.Error(err))
	}
	return err
}

// refused reports whether trying again is of no use until somebody grants a
// permission, creates the namespace or corrects a name.
func refused(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err)
}

func holderOf(l *coordinationv1.Lease) string {
	if l.Spec.HolderIdentity == nil {
		return ""
	}
	return *l.Spec.HolderIdentity
}
