// Package replica lets Portico's replicas agree through the API server alone.
// Each keeps a Report of its Envoys in a Lease of its own, one holds the leader's
// Lease, and the leader watches the others' reports.
//
// No clock is ever compared with another: a Lease expires when its reader has
// not seen it change for a while. Losing the lead or the API stops what the
// leader does, and nothing else. The package does not know what that is.
package replica

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/portico-proxy/portico/internal/kube"
)

// Config names a replica and its Leases.
type Config struct {
	Client   *kube.Client
	Log      *zap.Logger
	Reporter *Reporter
	// Namespace holds the Leases.
	Namespace, Installation, Identity string
	// OnForbidden is called each time that the API does not allow Leases.
	OnForbidden func(error)
}

// Replica is one process's part in the Leases of an installation.
type Replica struct {
	Config
	// restored is closed once the report of this replica's last run has been read.
	restored chan struct{}

	renewing sync.Mutex // guards lease, and is held throughout a renewal
	// lease is the replica's own as last written, or nil if it must be read.
	lease *coordinationv1.Lease
}

// New returns a Replica that has made no request yet.
func New(c Config) *Replica { return &Replica{Config: c, restored: make(chan struct{})} }

const requestTimeout = 4 * time.Second

// errForbidden marks a failure that lasts until somebody grants a permission,
// creates the namespace or corrects a name.
var errForbidden = errors.New("the API server does not allow Leases")

// request makes one request for a Lease, and marks a lasting failure with errForbidden.
func (r *Replica) request(ctx context.Context, send func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := send(ctx)
	if r.Client.IsRBACDenial(ctx, err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) {
		r.OnForbidden(err)
		return errForbidden
	}
	if err != nil {
		r.Log.Debug("a request for a Lease failed", zap.Error(err))
	}
	return err
}
