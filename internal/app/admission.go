package app

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/portico-proxy/portico/internal/admission"
	"github.com/portico-proxy/portico/internal/certs"
	"github.com/portico-proxy/portico/internal/poll"
)

// serveAdmission keeps trying until ctx ends, and never stops the process: cert-manager may not
// have issued the certificate yet, and on the host network the old pod has the port until it exits.
func (p *process) serveAdmission(ctx context.Context) {
	handler := &admission.Handler{Config: &p.Plan, Namespaces: p.Cluster.Namespaces, ReadPlanner: p.loop.ReadPlanner, Staleness: p.staleness}
	for logged := ""; ctx.Err() == nil; poll.Sleep(ctx, time.Second) {
		config, err := certs.ServerTLS(p.AdmissionTLS.Cert, p.AdmissionTLS.Key, "", p.log)
		if err == nil {
			err = handler.Serve(ctx, p.Admission.Host, p.Admission.Port, config)
		}
		if err != nil && err.Error() != logged {
			logged = err.Error()
			p.log.Warn("cannot serve the admission webhook, and will keep trying", zap.Error(err))
		}
	}
}
