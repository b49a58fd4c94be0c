// Package poll waits for a time or a condition, for as long as a context lasts.
package poll

import (
	"context"
	"time"
)

// Sleep reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Until calls done at once, and again after each interval, until it returns true.
// It reports false if ctx ends first.
func Until(ctx context.Context, interval time.Duration, done func() bool) bool {
	for !done() {
		if !Sleep(ctx, interval) {
			return false
		}
	}
	return true
}
