// Package admin is Portico's own HTTP interface, and its client: probes, metrics
// and the reports of `portico status` and `portico explain`.
//
// It only reads. Nothing that can be reached from here changes Portico or Envoy.
package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/report"
	"github.com/portico-proxy/portico/internal/status"
	"github.com/portico-proxy/portico/internal/store"
	"github.com/portico-proxy/portico/xds"
)

// DefaultAddress is where the interface is served without -admin-address.
const DefaultAddress = "127.0.0.1:8003"

// Config is what the interface reports on.
type Config struct {
	Build string
	// Pod is empty outside one.
	Pod   string
	Store *store.Store
	XDS   XDS
	// Self, Others, Network, Explanation and Envoys are as in report.View.
	Self        func() status.Replica
	Others      func(context.Context) (others []status.Replica, known bool)
	Network     status.Network
	Explanation func(context.Context, model.Name) (model.Explanation, bool, error)
	Envoys      report.Envoys
	// Staleness says how long the API server has been unreachable.
	Staleness func() time.Duration
	// Unreadable counts the connected Envoys whose counters cannot be read.
	Unreadable func() int
	// Metrics has the other packages' metrics, and gets this one's.
	Metrics *prometheus.Registry
	// Profiles adds Go's profiles under /debug/pprof/.
	Profiles bool
	Log      *zap.Logger
}

// XDS tells what was published, and what each Envoy has ACKed and NACKed.
type XDS interface {
	Version() (version string, sequence uint64)
	Envoys() []xds.Envoy
}

// Server answers the requests.
type Server struct {
	config Config
	routes *http.ServeMux
	// reporting admits one report at a time. Each costs memory by the number of
	// ports, and holds up Envoy's main thread.
	reporting chan struct{}
}

// New returns a Server, and registers its metrics.
func New(c Config) *Server {
	s := &Server{config: c, routes: http.NewServeMux(), reporting: make(chan struct{}, 1)}
	s.registerMetrics()
	s.routes.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "/healthz\n/readyz\n/metrics\n/status\n")
	})
	s.routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	s.routes.HandleFunc("GET /readyz", s.ready)
	// The answer is a few kilobytes, and a compressor takes a megabyte.
	s.routes.Handle("GET /metrics", promhttp.HandlerFor(c.Metrics, promhttp.HandlerOpts{DisableCompression: true, MaxRequestsInFlight: 4}))
	s.routes.HandleFunc("GET /status", s.report)
	if c.Profiles {
		s.routes.HandleFunc("GET /debug/pprof/", pprof.Index)
		s.routes.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		s.routes.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	return s
}

// Serve answers on l until ctx ends, and closes l.
func (s *Server) Serve(ctx context.Context, l net.Listener) error {
	errorLog, err := zap.NewStdLogAt(cmp.Or(s.config.Log, zap.NewNop()), zap.DebugLevel)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:        s.routes,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   30 * time.Second, // A profile extends it by its own length.
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       errorLog,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving the admin interface: %w", err)
	}
	return nil
}

const notSynced = "Portico has not read the cluster or its files yet"

func (s *Server) ready(w http.ResponseWriter, _ *http.Request) {
	if !s.config.Store.IsSynced() {
		http.Error(w, notSynced, http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}
