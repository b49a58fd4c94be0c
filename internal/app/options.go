package app

import (
	"cmp"
	"context"
	"io"
	"os"
	"time"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/keyring"
	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/internal/report"
	"github.com/portico-proxy/portico/internal/status"
	"github.com/portico-proxy/portico/internal/store"
	"github.com/portico-proxy/portico/reconcile"
)

// Options are what serve, check, render and explain share: whatever goes into the
// plan or into Envoy's resources.
type Options struct {
	Files      []string
	Kubeconfig string
	Cluster    reconcile.Cluster
	Plan       plan.Config
	Envoy      envoy.Options
	// XDS, Admin and Admission are Portico's own sockets.
	XDS, Admin, Admission Socket
}

// ServeOptions describe a long-running process.
type ServeOptions struct {
	Options
	Logging          LogOptions
	NodeID           string
	TLS              struct{ Cert, Key, ClientCA string }
	AdmissionTLS     struct{ Cert, Key string }
	PublishAddresses []string
	DrainTimeout     time.Duration
	HandoverSocket   string
	Writes           Writes
}

// Writes says what a process writes to its cluster, as far as it is allowed to.
type Writes uint8

// What a process writes.
const (
	WritesNothing Writes = iota
	WritesFront          // the front Service alone, as lb-updater does, with no Lease
	WritesAll
)

// LoadBalancers reports whether any LoadBalancer Services are served.
func (o *ServeOptions) LoadBalancers() bool {
	return o.Plan.LoadBalancerClass != "" || o.Plan.DefaultLoadBalancer
}

// xdsIsPrivate reports whether xDS may carry private keys: every client is on this
// host, or has a certificate.
func (o *ServeOptions) xdsIsPrivate() bool {
	return o.XDS.IsLocal() || o.TLS.ClientCA != ""
}

func (o *ServeOptions) network() status.Network {
	return status.Network{
		FrontNames: o.Plan.Fronts, PublishAddresses: o.PublishAddresses,
		OnNodes: o.LoadBalancers() && o.Plan.NodeName != "" && len(o.PublishAddresses) == 0 && len(o.Plan.Fronts) == 0,
	}
}

// source opens the files or the cluster. Only then is o.Cluster complete.
func (o *Options) source(stdin io.Reader) (reconcile.Source, error) {
	if len(o.Files) > 0 {
		return reconcile.Files(o.Files, stdin), nil
	}
	client, err := kube.Connect(o.Kubeconfig)
	if err != nil {
		return nil, err
	}
	o.Cluster.Client, o.Cluster.Home = client, cmp.Or(o.Cluster.Home, os.Getenv("POD_NAMESPACE"), client.Namespace)
	return o.Cluster, nil
}

// PlanOnce reads the source and plans it.
func (o *Options) PlanOnce(ctx context.Context, stdin io.Reader, warnings io.Writer) (*plan.Planner, error) {
	source, err := o.source(stdin)
	if err != nil {
		return nil, err
	}
	o.Plan.Keys = keyring.New()
	return reconcile.Once(ctx, o.Plan, source, warningLogger(warnings))
}

// Explain plans once, and answers the query from that plan.
func (o *Options) Explain(ctx context.Context, query report.Query, stdin io.Reader, warnings io.Writer) (report.Explanation, error) {
	planner, err := o.PlanOnce(ctx, stdin, warnings)
	if err != nil {
		return report.Explanation{}, err
	}
	view := report.View{
		Now: time.Now(),
		// One Envoy that has accepted everything, as the explanation says, and has
		// run no health check yet.
		Self: status.Replica{Self: true, Report: model.Report{Envoys: 1, State: model.Settling}},
		// No address of a LoadBalancer Service is known.
		Network: status.Network{OnNodes: true},
		Explanation: func(_ context.Context, name model.Name) (model.Explanation, bool, error) {
			explanation, found := planner.Explain(name)
			return explanation, found, nil
		},
	}
	for _, outcome := range planner.Outcomes() {
		view.Entries = append(view.Entries, store.Entry{Outcome: outcome})
	}
	explanation, err := view.Explain(ctx, query)
	explanation.PlannedFrom = "the cluster"
	if len(o.Files) > 0 {
		explanation.PlannedFrom = "files"
	}
	return explanation, err
}
