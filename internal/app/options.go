package app

import (
	"cmp"
	"io"
	"os"
	"time"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/internal/status"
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
