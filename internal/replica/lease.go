package replica

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/model"
)

const (
	// replicaLabel is on a replica's Lease; its value is the installation's name.
	replicaLabel     = "portico/replica-of"
	reportAnnotation = "portico/report"

	// retryInterval follows a renewal that failed.
	retryInterval = 500 * time.Millisecond
)

func (r *Replica) leaseName() string {
	name := r.Installation + "-replica-" + r.Identity
	if len(validation.IsDNS1123Subdomain(name)) == 0 {
		return name
	}
	return fmt.Sprintf("%s-replica-%.8x", r.Installation, sha256.Sum256([]byte(r.Identity)))
}

// KeepLease renews the replica's Lease until ctx ends: every RenewInterval, and at
// once when the Report changes.
func (r *Replica) KeepLease(ctx context.Context) {
	for ctx.Err() == nil {
		pause, changed := model.RenewInterval, r.Reporter.reportChanged
		if err := r.renew(ctx); errors.Is(err, errForbidden) {
			changed = nil
		} else if err != nil {
			pause, changed = retryInterval, nil
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		case <-changed:
		}
	}
}

// RenewNow returns once the other replicas can read the latest Report.
func (r *Replica) RenewNow(ctx context.Context) {
	_ = r.renew(ctx) // KeepLease tries again.
}

func (r *Replica) renew(ctx context.Context) error {
	r.renewing.Lock()
	defer r.renewing.Unlock()
	lease := r.lease
	r.lease = nil
	return r.request(ctx, func(ctx context.Context) (err error) {
		if lease == nil {
			if lease, err = r.readLease(ctx); err != nil {
				return err
			}
		}
		now := metav1.NowMicro()
		if lease.Spec.AcquireTime == nil {
			lease.Spec.AcquireTime = &now
		}
		lease.Spec.HolderIdentity, lease.Spec.RenewTime = &r.Identity, &now
		lease.Spec.LeaseDurationSeconds = new(int32(model.LeaseDuration / time.Second))
		metav1.SetMetaDataLabel(&lease.ObjectMeta, replicaLabel, r.Installation)
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, reportAnnotation, encode(r.Reporter.Refresh().Report))
		if lease.ResourceVersion == "" {
			err = r.Client.Create(ctx, lease)
		} else {
			err = r.Client.Update(ctx, lease)
		}
		if err == nil {
			r.lease = lease
		}
		return err
	})
}

// readLease returns the replica's own Lease, or a new one. The first time, it
// hands the Reporter what this replica said before it was restarted.
func (r *Replica) readLease(ctx context.Context) (*coordinationv1.Lease, error) {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: r.leaseName()}}
	if err := r.Client.Get(ctx, client.ObjectKeyFromObject(lease), lease); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	select {
	case <-r.restored:
	default:
		r.Reporter.restore(decode(lease.Annotations[reportAnnotation]))
		close(r.restored)
	}
	return lease, nil
}

// encode leaves out what would make the Lease too large.
func encode(r model.Report) string {
	r.Rejected, r.Partial = truncate(withFewerPorts(r.Rejected), maxMapSize)
	r.Passing, _ = truncate(r.Passing, maxMapSize)
	r.PassingCount, _ = truncate(r.PassingCount, maxMapSize)
	failures, truncated := truncate(r.Failures, maxFailuresSize)
	if truncated {
		failures, truncated = truncate(withoutPods(r.Failures), maxFailuresSize)
	}
	r.Failures, r.Counting = failures, r.Counting && !truncated
	text, _ := json.Marshal(r) // of strings and numbers, so it cannot fail
	return string(text)
}

// decode takes a report that it cannot read for one of a replica that is alive,
// and whose Envoys have accepted nothing.
func decode(text string) model.Report {
	var r model.Report
	if json.Unmarshal([]byte(text), &r) != nil {
		return model.Report{State: model.Behind}
	}
	return r
}

func withFewerPorts(all map[string]model.Rejection) map[string]model.Rejection {
	all = maps.Clone(all)
	for key, rejection := range all {
		rejection.Ports = rejection.Ports[:min(len(rejection.Ports), model.MaxRejectedPorts)]
		all[key] = rejection
	}
	return all
}

// withoutPods lets a report name more Services, with less detail.
func withoutPods(all map[string][]model.Failure) map[string][]model.Failure {
	short := make(map[string][]model.Failure, len(all))
	for service, failures := range all {
		for _, f := range failures {
			short[service] = append(short[service], model.Failure{Kind: f.Kind, Port: f.Port})
		}
	}
	return short
}

// The most bytes that a stored Report's maps may take. The API allows 256 KiB in
// all. The failures of 2,000 Services fit.
const (
	maxMapSize      = 32 << 10
	maxFailuresSize = 152 << 10
)

// truncate returns the first entries of m that fit a number of bytes.
func truncate[V model.Rejection | []string | int | []model.Failure](m map[string]V, limit int) (kept map[string]V, truncated bool) {
	kept, size := map[string]V{}, 0
	for _, key := range slices.Sorted(maps.Keys(m)) {
		value, _ := json.Marshal(m[key])
		if size += len(key) + len(value) + len(`"":,`); size > limit {
			return kept, true
		}
		kept[key] = m[key]
	}
	return kept, false
}
