package app

import (
	"context"
	"os"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
)

const (
	// handoverTimeout bounds telling the other replicas, which needs the API.
	handoverTimeout = 2 * time.Second
	// minimumDrain is how long a drain lasts even with no connection, so that
	// balancers stop sending new ones before Envoy goes.
	minimumDrain = 5 * time.Second
	// exitTimeout bounds the wait for the stages to end.
	exitTimeout = time.Second
)

// awaitStop returns when the process should end: after the drain that follows a
// signal, at a second signal, or when ctx ends. xDS is served until then.
func (p *process) awaitStop(ctx context.Context, signals <-chan os.Signal) {
	running, stopRunning := untilSignal(ctx, signals)
	defer stopRunning()
	if p.DrainTimeout > 0 {
		// An earlier process may have drained this Envoy and been restarted. This
		// has returned before the drain begins, so it cannot undo that.
		p.sidecar.Undrain(running, p.log)
	}
	<-running.Done()
	if ctx.Err() != nil {
		return
	}

	p.log.Info("stopping", zap.Duration("drainTimeout", p.DrainTimeout))
	stopping, stopStopping := untilSignal(ctx, signals)
	defer stopStopping()
	if p.reporter != nil {
		p.reporter.SetStopping()
	}
	if p.controllers != nil {
		handover, cancel := context.WithTimeout(stopping, handoverTimeout)
		defer cancel()
		p.controllers.handOver(handover)
	}
	if p.DrainTimeout > 0 && stopping.Err() == nil {
		drain, cancel := context.WithTimeout(stopping, p.DrainTimeout)
		defer cancel()
		p.sidecar.Drain(drain, minimumDrain, p.log)
	}
}

// untilSignal returns a context that ends at the next signal, and uses that up.
func untilSignal(ctx context.Context, signals <-chan os.Signal) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		select {
		case <-signals:
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// awaitExit gives the stages, whose context has ended, a moment to close their
// sockets. What they report by now is of no interest.
func awaitExit(group *errgroup.Group) {
	done := make(chan error, 1)
	go func() { done <- group.Wait() }()
	select {
	case <-done:
	case <-time.After(exitTimeout):
	}
}
