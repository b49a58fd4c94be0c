package admission

import (
	"context"
	"crypto/tls"
	"net/http"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// Path is where the API server sends its requests.
const Path = "/validate-service"

// The limits keep the webhook's memory small, since its process also serves xDS. A request past
// them gets an HTTP error or no answer, and the API server then admits the Service.
const (
	maxRequests     = 4
	maxRequestBytes = 1 << 20
	maxTimeout      = 30 * time.Second
)

// Serve answers until ctx ends. certificates gives the TLS configuration for each connection.
func (h *Handler) Serve(ctx context.Context, host string, port uint16, certificates *tls.Config) error {
	server := webhook.NewServer(webhook.Options{Host: host, Port: int(port), TLSOpts: []func(*tls.Config){func(c *tls.Config) {
		c.MinVersion, c.NextProtos = certificates.MinVersion, []string{"http/1.1"}
		c.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			current, err := certificates.GetConfigForClient(hello)
			if err != nil {
				return nil, err
			}
			return &current.Certificates[0], nil
		}
	}}})
	server.Register(Path, h.httpHandler())
	return server.Start(ctx)
}

func (h *Handler) httpHandler() http.Handler {
	// controller-runtime would answer a panic with a denial. net/http drops the connection.
	hook := &admission.Webhook{Handler: h, RecoverPanic: new(false)}
	running := make(chan struct{}, maxRequests)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength < 0 || r.ContentLength > maxRequestBytes {
			http.Error(w, "the request is too large to check, or has no length", http.StatusRequestEntityTooLarge)
			return
		}
		// The API server says how long it waits. Half of that leaves time to tell it of a busy planner.
		timeout, err := time.ParseDuration(r.URL.Query().Get("timeout"))
		if err != nil || timeout > maxTimeout {
			timeout = maxTimeout
		}
		ctx, cancel := context.WithTimeout(r.Context(), timeout/2)
		defer cancel()
		select {
		case running <- struct{}{}:
			defer func() { <-running }()
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(timeout)) // Only a test's recorder has none.
			hook.ServeHTTP(w, r.WithContext(ctx))
		case <-ctx.Done():
			http.Error(w, "too many requests to check", http.StatusServiceUnavailable)
		}
	})
}
