package admin

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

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
