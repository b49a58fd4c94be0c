package handover

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/portico-proxy/portico/internal/sidecar"
)

// ServeProbes answers the pod's own probes until ctx ends. On a TCP port of the
// node, a probe could reach the other pod.
func (p *Pod) ServeProbes(ctx context.Context, l net.Listener) error {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := p.ready(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	server := &http.Server{Handler: routes, ReadTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving the probes: %w", err)
	}
	return nil
}

// ready holds while Envoy serves, or could as soon as it is given the ports.
func (p *Pod) ready(ctx context.Context) error {
	waiting := p.waiting.Load()
	switch state, err := p.Envoy.State(ctx); {
	case err != nil:
		return err
	case state == sidecar.Live, state == sidecar.AwaitsListeners && waiting:
		return nil
	case state == sidecar.Draining:
		return errors.New("the pod is draining")
	}
	return errors.New("the pod's Envoy has no configuration yet")
}
