package admin

import (
	"runtime"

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
			Help: "How long the API server has been out of reach; 0 while all watches work.",
		}, func() float64 { return s.config.Staleness().Seconds() }),
		services{s},
	)
}

var servicesDesc = prometheus.NewDesc("portico_services",
	"Services that ask to be exposed, by the reason of their Exposed condition as this process sees it.", []string{"reason"}, nil)

// exposedReasons are reported at zero too, so that a rule can see them rise.
var exposedReasons = []model.Reason{
	model.Serving, model.Pending, model.NoReadyEndpoints, model.InvalidAnnotation, model.NotNodePort, model.ModeDisabled,
	model.PortInUse, model.PortReserved, model.HostnameInUse, model.UnsupportedProtocol, model.BindFailed,
}

// services counts when it is scraped, so a change pays nothing for it.
type services struct{ server *Server }

func (services) Describe(descs chan<- *prometheus.Desc) { descs <- servicesDesc }

func (c services) Collect(metrics chan<- prometheus.Metric) {
	counts := map[model.Reason]int{}
	for _, reason := range exposedReasons {
		counts[reason] = 0
	}
	view := c.server.view()
	for _, e := range view.Entries {
		if e.Exposing {
			counts[view.ExposedReason(e)]++
		}
	}
	for reason, n := range counts {
		metrics <- prometheus.MustNewConstMetric(servicesDesc, prometheus.GaugeValue, float64(n), string(reason))
	}
}
