package writeback

import (
	"context"
	"errors"
	"sync"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// denials logs each missing permission once.
type denials struct {
	log      *zap.Logger
	starting func(context.Context) bool // whether the API server is
	said     sync.Map                   // of subject and resource
}

// meant reports whether the account may not do what it tried. The API answers in
// the same way while it starts, and for a namespace that is being deleted.
func (d *denials) meant(ctx context.Context, err error) bool {
	return apierrors.IsForbidden(err) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) && !d.starting(ctx)
}

// note takes the API's own refusal, whose text names the verb and the resource.
func (d *denials) note(j job, err error) {
	key := [2]string{j.subject}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && status.ErrStatus.Details != nil {
		key[1] = status.ErrStatus.Details.Kind
	}
	if _, said := d.said.LoadOrStore(key, true); !said {
		d.log.Warn("cannot write "+j.subject+"; going on without", zap.Error(err))
	}
}
