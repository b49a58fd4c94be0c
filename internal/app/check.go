package app

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/portico-proxy/portico/internal/check"
	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/manifest"
	"github.com/portico-proxy/portico/internal/report"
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
