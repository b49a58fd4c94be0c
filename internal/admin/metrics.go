package admin

import (
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/portico-proxy/portico/internal/model"
)

func (s *Server) registerMetrics() {
	s.config.Metrics.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "portico_build_info",
			Help:        "Always 1; the labels name the build.",
			ConstLabels: prometheus.Labels{"version": s.config.Build, "goversion": runtime.Version()},
		}, func() float64 { return 1 }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "portico_api_staleness_seconds",
			Help: "How long the API server has been unreachable; 0 while all watches work.",
		}, func() float64 { return s.config.Staleness().Seconds() }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "portico_envoys_unreadable",
			Help: "Connected Envoys whose counters cannot be read, so that their failing clients go unreported.",
		}, func() float64 { return float64(s.config.Unreadable()) }),
		prometheus.CollectorFunc(s.countServices),
		prometheus.CollectorFunc(s.collectCertificates),
	)
}

var servicesDesc = prometheus.NewDesc("portico_services",
	"Services that ask to be exposed, by the reason of their Exposed condition as this process sees it.", []string{"reason"}, nil)

// exposedReasons are reported at zero too, so that a rule can see them rise.
var exposedReasons = []model.Reason{
	model.Serving, model.Pending, model.NoReadyEndpoints, model.InvalidAnnotation, model.NotNodePort, model.ModeDisabled,
	model.PortInUse, model.PortReserved, model.NoFreePort, model.HostnameInUse, model.UnsupportedProtocol, model.BindFailed,
	model.NoHealthyEndpoints, model.NoProxy, model.OverBudget, model.InvalidSecret, model.NotAllowed, model.FrontFull, model.FrontFailed,
}

// countServices counts when it is scraped, so a change pays nothing for it.
func (s *Server) countServices(metrics chan<- prometheus.Metric) {
	counts := map[model.Reason]int{}
	for _, reason := range exposedReasons {
		counts[reason] = 0
	}
	view := s.view()
	for _, e := range view.Entries {
		if e.Exposing {
			reason := view.ExposedReason(e)
			// These two are about all replicas, which only the Service's status covers.
			if recorded, ok := e.Recorded.Conditions.Get(model.Exposed); ok && (reason == model.NoProxy || reason == model.NoHealthyEndpoints) {
				reason = recorded.Reason
			}
			counts[reason]++
		}
	}
	for reason, n := range counts {
		metrics <- prometheus.MustNewConstMetric(servicesDesc, prometheus.GaugeValue, float64(n), string(reason))
	}
}

var (
	certificateLabels = []string{"portico_namespace", "portico_service", "secret", "key"}

	expiryDesc = prometheus.NewDesc("portico_certificate_expiry_timestamp_seconds",
		"When a certificate or client CA that a Service is served with expires.", certificateLabels, nil)
	expiringDesc = prometheus.NewDesc("portico_certificate_expiring",
		"1 from two weeks before a certificate or client CA expires, or in the last quarter of a shorter life.", certificateLabels, nil)
)

func (s *Server) collectCertificates(metrics chan<- prometheus.Metric) {
	now := time.Now()
	for _, e := range s.config.Store.All() {
		for _, c := range e.Certificates() {
			expiring := 1.0
			if now.Before(c.ExpiringFrom()) {
				expiring = 0
			}
			labels := []string{e.Service.Namespace, e.Service.Name, c.Secret, c.Key}
			metrics <- prometheus.MustNewConstMetric(expiryDesc, prometheus.GaugeValue, float64(c.NotAfter.Unix()), labels...)
			metrics <- prometheus.MustNewConstMetric(expiringDesc, prometheus.GaugeValue, expiring, labels...)
		}
	}
}
