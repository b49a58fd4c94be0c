package publish

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/xds"
)

// placeholderRejected handles a NACK of the placeholder's listener, which no Service
// depends on. A port in use is tried again like any other. But an Envoy that may not
// bind it never will, so the listener is removed and not sent again and again.
func (p *Publisher) placeholderRejected(listener xds.Key, why string) {
	if p.placeholderRemoved || !(model.Rejection{Why: why}).PermissionDenied() {
		return
	}
	p.placeholderRemoved = true
	p.log.Info("Envoy may not bind the placeholder's port, so it stays closed; "+
		"if the load balancer checks the front Service's first port, set -envoy-placeholder-port to one from 1024 up", zap.String("envoy", why))
	p.update(slices.Values([]xds.Resource{{Type: listener.Type, Name: listener.Name}}), time.Now())
}
