package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ErrForbidden marks a 403 from RBAC: the account lacks the permission.
var ErrForbidden = errors.New("permission denied")

// IsRBACDenial reports whether err says that the account lacks a permission. The
// API server also answers 403 while it starts, until it has read the roles, and
// to a write in a namespace that is being deleted.
func (c *Client) IsRBACDenial(ctx context.Context, err error) bool {
	return apierrors.IsForbidden(err) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) && !c.starting(ctx)
}

// markDenial makes a request, and marks a 403 from RBAC with ErrForbidden. It
// asks a second time, since the server may have finished starting in between.
func (c *Client) markDenial(ctx context.Context, request func() error) error {
	err := request()
	if !c.IsRBACDenial(ctx, err) {
		return err
	}
	if err = request(); apierrors.IsForbidden(err) {
		return fmt.Errorf("%w: %w", ErrForbidden, err)
	}
	return err
}

// longestStart is how long an unready server counts as starting. A server may
// fail a check for good, or forbid /readyz, and a missing permission must still
// be reported.
const longestStart = time.Minute

// starting reports whether the API server does not pass its own readiness check.
// Until it has read the roles, it answers 403 there too.
func (c *Client) starting(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.readyz, nil)
	if err != nil {
		return false
	}
	response, err := c.http.Do(request)
	if err != nil {
		c.unready.reset()
		return true
	}
	_ = response.Body.Close()
	if code := response.StatusCode; code != http.StatusInternalServerError && code != http.StatusForbidden {
		c.unready.reset()
		return false
	}
	return c.unready.addFailure() < longestStart
}

// failedChecks is a series of readiness checks that all failed.
type failedChecks struct {
	mu          sync.Mutex
	first, last time.Time
}

// addFailure returns the time since the first failure. After a long time without
// any check, a new series begins.
func (f *failedChecks) addFailure() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	if now.Sub(f.last) > longestStart {
		f.first = now
	}
	f.last = now
	return now.Sub(f.first)
}

func (f *failedChecks) reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.last = time.Time{}
}
