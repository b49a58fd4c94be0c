package sidecar

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/portico-proxy/portico/internal/poll"
)

// pollInterval is how often Envoy is asked again.
const pollInterval = 250 * time.Millisecond

// Undrain clears the failed health state that an earlier process may have left
// in Envoy. It tries until Envoy has answered or ctx ends.
func (a *Admin) Undrain(ctx context.Context, log *zap.Logger) {
	poll.Until(ctx, pollInterval, func() bool {
		err := a.call(ctx, http.MethodPost, "/healthcheck/ok", nil)
		if err != nil && ctx.Err() == nil {
			log.Debug("cannot clear Envoy's health state yet", zap.Error(err))
		}
		return err == nil
	})
}

// DrainMode says what a drain does to Envoy's /healthz. In either mode Envoy asks
// HTTP/2 clients to open their next tunnels on a new connection.
type DrainMode struct{ request, effect string }

var (
	// FailHealth is for a load balancer that learns of the stop from /healthz.
	FailHealth = DrainMode{"/healthcheck/fail", "Envoy's /healthz now fails"}
	// StayHealthy is for one that learns of it from Kubernetes. Some of those close
	// the connections of a pod that is not healthy. Undrain does not undo it.
	StayHealthy = DrainMode{"/drain_listeners?graceful&skip_exit", "Envoy stays healthy"}
)

// Drain gives load balancers at least minimum to notice, and returns when Envoy
// proxies no more TCP connections or tunnels, when it is gone, or when ctx ends.
// Envoy accepts new connections all the while.
func (a *Admin) Drain(ctx context.Context, mode DrainMode, minimum time.Duration, log *zap.Logger) {
	err := retry(ctx, func() error { return a.call(ctx, http.MethodPost, mode.request, nil) })
	if err != nil {
		log.Warn("cannot drain Envoy", zap.Error(err))
		return
	}
	log.Info("draining: " + mode.effect)

	var open uint64
	count := func() error {
		n, err := a.sum(ctx, proxiedConnections)
		if err == nil {
			open = n
		}
		return err
	}
	for earliestEnd := time.Now().Add(minimum); ; poll.Sleep(ctx, pollInterval) {
		err := retry(ctx, count)
		switch {
		case ctx.Err() != nil && open > 0:
			log.Warn("the drain ends with connections still open", zap.Uint64("connections", open))
			return
		case ctx.Err() != nil:
			return
		case err != nil:
			log.Warn("Envoy went away during the drain", zap.Error(err))
			return
		case open == 0 && time.Now().After(earliestEnd):
			log.Info("drained")
			return
		}
	}
}

// Listeners returns the names of the listeners that Envoy has bound, stopped ones included.
func (a *Admin) Listeners(ctx context.Context) (map[string]bool, error) {
	names := map[string]bool{}
	return names, a.call(ctx, http.MethodGet, "/listeners", func(line string) {
		name, _, _ := strings.Cut(line, "::")
		names[name] = true
	})
}

// CloseInboundListeners makes Envoy free the ports of its INBOUND listeners, for good, and keep
// their connections. Removing the listeners by xDS would close those too.
func (a *Admin) CloseInboundListeners(ctx context.Context, isInbound func(listener string) bool) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	inbound, err := a.Listeners(ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(inbound, func(name string, _ bool) bool { return !isInbound(name) })
	if err := a.call(ctx, http.MethodPost, "/drain_listeners?inboundonly", nil); err != nil {
		return err
	}
	// Envoy answers before its workers have let go of the sockets.
	for ; ; poll.Sleep(ctx, 10*time.Millisecond) {
		if stopped, err := a.sum(ctx, "listener_manager.listener_stopped"); err != nil || stopped >= uint64(len(inbound)) {
			return err
		}
	}
}

// proxiedConnections matches the gauges of the connections to Services' pods. The
// listeners' gauges would not do: they include probes, and an agent's idle HTTP/2
// connection. Only a Service's cluster has a slash in its name. Envoy does not count
// UDP sessions here, and they have no end that would be worth the wait.
const proxiedConnections = `^cluster\.[^.]+/.+\.upstream_cx_active$`

// retry repeats a request until it succeeds, ctx ends or nothing listens any
// more. A busy Envoy must not be taken for one that has no connections.
func retry(ctx context.Context, request func() error) (err error) {
	poll.Until(ctx, pollInterval, func() bool {
		err = request()
		return err == nil || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT)
	})
	return err
}
