// Package app joins the other packages into a process: the wiring, the sockets
// and the shutdown. It reads no flag, and decides nothing about a Service.
package app

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/admin"
	"github.com/portico-proxy/portico/internal/certs"
	"github.com/portico-proxy/portico/internal/keyring"
	"github.com/portico-proxy/portico/internal/publish"
	"github.com/portico-proxy/portico/internal/replica"
	"github.com/portico-proxy/portico/internal/sidecar"
	"github.com/portico-proxy/portico/internal/status"
	"github.com/portico-proxy/portico/internal/store"
	"github.com/portico-proxy/portico/internal/traffic"
	"github.com/portico-proxy/portico/reconcile"
	"github.com/portico-proxy/portico/xds"
)

// profilesVariable serves Go's profiles without the cost of debug logs.
const profilesVariable = "PORTICO_PPROF"

// process joins the stages: source, loop, publisher, xDS server, and beside
// them the controllers and the admin interface.
type process struct {
	*ServeOptions
	version   string
	log       *zap.Logger
	store     *store.Store
	metrics   *prometheus.Registry
	sidecar   *sidecar.Admin
	loop      *reconcile.Loop
	publisher *publish.Publisher
	// server, monitor and reporter are nil without an xDS address, and controllers without
	// a cluster to write to.
	server      *xds.Server
	monitor     *traffic.Monitor
	reporter    *replica.Reporter
	controllers *controllers
	ports       *nodePorts // nil without -handover-socket
}

// Run serves until a signal or a failure.
func (o *ServeOptions) Run(ctx context.Context, version string, stderr io.Writer) error {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	defer signal.Stop(signals)

	p, err := o.assemble(version, o.Logging.logger(stderr))
	if err != nil {
		return err
	}
	limitMemory(p.log)
	if !p.profiles() {
		runtime.MemProfileRate = 0
	}

	ctx, cancel := context.WithCancel(ctx)
	group, ctx := errgroup.WithContext(ctx)
	if err = p.start(ctx, group); err == nil {
		p.awaitStop(ctx, signals)
		err = context.Cause(ctx) // the failure of a stage, if that ended the wait
	}
	cancel()
	awaitExit(group)
	return err
}

func (o *ServeOptions) assemble(version string, log *zap.Logger) (*process, error) {
	source, err := o.source(nil)
	if err != nil {
		return nil, err
	}
	if !o.Plan.NodePortProxy && o.xdsIsPrivate() {
		o.Plan.Keys = keyring.New()
	}
	p := &process{
		ServeOptions: o,
		version:      version,
		log:          log,
		store:        store.New(),
		metrics:      prometheus.NewRegistry(),
		sidecar:      sidecar.New(o.Envoy.AdminPort, o.Envoy.AdminSocket),
		loop:         reconcile.NewLoop(o.Plan, source, log),
	}
	var translator *envoy.Translator
	if o.XDS != (Socket{}) {
		translator = envoy.NewTranslator(o.Envoy)
		p.server = xds.NewServer(xds.Options{
			NodeID: o.NodeID, WithoutADS: envoy.WithoutADS, Settled: envoy.Settled, SettleAfter: envoy.DisconnectTime, Log: log, Metrics: p.metrics,
		})
	}
	p.publisher = publish.New(translator, p.server, o.Plan.Keys, p.store, log)
	if p.server != nil {
		p.assembleReporter()
	}
	if o.Writes != WritesNothing && o.Cluster.Client != nil {
		name, err := identity()
		if err != nil {
			return nil, err
		}
		p.controllers = newControllers(p, name)
	}
	return p, nil
}

func (p *process) assembleReporter() {
	peers := func() (addresses []string) {
		for _, e := range p.server.Envoys() {
			addresses = append(addresses, e.Address)
		}
		return addresses
	}
	p.monitor = &traffic.Monitor{
		Fleet: traffic.Fleet{Sidecar: p.sidecar, StatsPort: p.Envoy.StatsPort, Peers: peers},
		Store: p.store, Acks: p.publisher.AckState, Log: p.log,
	}
	p.reporter = replica.NewReporter(p.Plan.NodeName, replica.Sources{
		Store: p.store, Acks: p.publisher.AckState, Staleness: p.staleness, Traffic: p.monitor,
	})
	p.monitor.OnChange = p.reporter.Wake
	p.server.OnAnswer(p.reporter.Wake)
}

// staleness says how long the API server, if there is one, has been out of reach.
func (p *process) staleness() time.Duration {
	if p.Cluster.Client == nil {
		return 0
	}
	return p.Cluster.Client.Staleness()
}

func identity() (string, error) {
	if name := os.Getenv("POD_NAME"); name != "" {
		return name, nil
	}
	name, err := os.Hostname()
	if err != nil {
		return "", fmt.Errorf("finding this replica's name: %w; set POD_NAME", err)
	}
	return strings.ToLower(name), nil
}

func (p *process) profiles() bool {
	return p.Logging.Debug || os.Getenv(profilesVariable) == "1"
}

// start opens the sockets first, so that a process that cannot have them has
// touched neither the cluster nor Envoy.
func (p *process) start(ctx context.Context, group *errgroup.Group) error {
	fields := []zap.Field{zap.String("version", p.version)}
	if p.HandoverSocket != "" {
		if err := p.startHandover(ctx, group); err != nil {
			return err
		}
	}
	if p.server != nil {
		l, config, err := p.listenXDS()
		if err != nil {
			return err
		}
		group.Go(func() error { return p.server.Serve(ctx, l, config) })
		fields = append(fields, zap.Stringer("xds", l.Addr()))
	}
	if p.Admin != (Socket{}) && p.ports == nil {
		l, err := p.Admin.listen()
		if err != nil {
			return fmt.Errorf("opening -admin-address: %w", err)
		}
		server := p.adminServer()
		group.Go(func() error { return server.Serve(ctx, l) })
		fields = append(fields, zap.Stringer("admin", l.Addr()))
	}
	if p.Admission != (Socket{}) {
		go p.serveAdmission(ctx)
		fields = append(fields, zap.Stringer("admission", p.Admission))
	}
	p.log.Info("started", fields...)

	// As envoy-manager, there is nobody to report to.
	if p.reporter != nil && (p.controllers != nil || p.Admin != Socket{}) {
		go p.reporter.Run(ctx)
		go p.monitor.Run(ctx)
	}
	if p.controllers != nil {
		group.Go(func() error { p.controllers.run(ctx); return nil })
	}
	group.Go(func() error {
		return p.loop.Run(ctx, func(b reconcile.Batch) { p.publisher.Publish(b.Changes, b.OnNode, b.Since) })
	})
	go p.onceSynced(func(context.Context) { debug.FreeOSMemory() })(ctx) // Reading everything at once is the peak.
	return nil
}

// onceSynced delays a job until the store holds a whole plan.
func (p *process) onceSynced(job func(context.Context)) func(context.Context) {
	return func(ctx context.Context) {
		select {
		case <-p.store.Synced():
			job(ctx)
		case <-ctx.Done():
		}
	}
}

func (p *process) listenXDS() (l net.Listener, config *tls.Config, err error) {
	if p.TLS.Cert != "" {
		if config, err = certs.ServerTLS(p.TLS.Cert, p.TLS.Key, p.TLS.ClientCA, p.log); err != nil {
			return nil, nil, err
		}
	}
	if l, err = p.XDS.listen(); err != nil {
		return nil, nil, fmt.Errorf("opening -listen-address: %w", err)
	}
	const risk = ": whoever reaches the address can read where every exposed Service's pods are"
	if !p.xdsIsPrivate() && config == nil {
		p.log.Warn("xDS is served in plaintext beyond loopback"+risk, zap.Stringer("address", l.Addr()))
	} else if !p.xdsIsPrivate() {
		p.log.Warn("xDS is served without -tls-client-ca beyond loopback"+risk, zap.Stringer("address", l.Addr()))
	}
	return l, config, nil
}

func (p *process) adminServer() *admin.Server {
	return admin.New(admin.Config{
		Build: p.version, Pod: os.Getenv("POD_NAME"), Store: p.store, XDS: p.server, Self: p.reporter.Refresh, Network: p.network(),
		Explanation: p.loop.Explain, Others: p.otherReplicas, Envoys: p.monitor.Fleet, Staleness: p.staleness, Unreadable: p.monitor.Unreadable,
		Metrics: p.metrics, Profiles: p.profiles(), Log: p.log,
	})
}

// otherReplicas reports false if their Leases cannot be read at once.
func (p *process) otherReplicas(ctx context.Context) ([]status.Replica, bool) {
	if p.controllers == nil {
		return nil, false
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	others, err := p.controllers.replica.Others(ctx)
	return others, err == nil
}
