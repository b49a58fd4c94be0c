package app

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/portico-proxy/portico/internal/check"
	"github.com/portico-proxy/portico/internal/keyring"
	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/manifest"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/internal/report"
	"github.com/portico-proxy/portico/internal/status"
	"github.com/portico-proxy/portico/internal/store"
	"github.com/portico-proxy/portico/reconcile"
)

// Check checks the files, against a cluster only if Kubeconfig names one. given are the
// flags on the command line, and namespace, if set, is for the Services that name none.
func (o *Options) Check(ctx context.Context, given []string, namespace string, stdin io.Reader, warnings io.Writer) (report.Check, error) {
	var live check.Live
	if o.Kubeconfig != "" {
		log := warningLogger(warnings)
		client, err := kube.Connect(o.Kubeconfig)
		if err != nil {
			return report.Check{}, err
		}
		ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
		defer cancel()
		if live, err = check.ReadLive(ctx, client, &o.Plan, o.Cluster.Namespaces); err != nil {
			return report.Check{}, err
		}
		if live.LeasesForbidden {
			log.Warn("you may not list Leases, so no port is checked against those that Portico has assigned")
		}
		namespace = cmp.Or(namespace, client.Namespace)
	}
	return check.Files(check.Flags{Plan: o.Plan, Given: given}, manifest.Inspect(o.Files, stdin, namespace), live), nil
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
