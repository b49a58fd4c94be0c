package xds

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	pushes, bytes, nacks [kinds]prometheus.Counter
	eventToACK           prometheus.Histogram
}

// newMetrics registers nothing with a nil Registerer.
func newMetrics(r prometheus.Registerer, s *Server) metrics {
	factory := promauto.With(r)
	byType := func(name, help string) (counters [kinds]prometheus.Counter) {
		vector := factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"type"})
		for k := range kinds {
			counters[k] = vector.WithLabelValues(k.String())
		}
		return counters
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "portico_envoys_connected",
		Help: "Envoys with an open xDS stream.",
	}, func() float64 { return float64(len(s.Envoys())) })
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "portico_envoys_lagging",
		Help: "Connected Envoys that have not ACKed or NACKed the latest update.",
	}, func() (lagging float64) {
		_, latest := s.Version()
		for _, e := range s.Envoys() {
			if e.Sequence < latest {
				lagging++
			}
		}
		return lagging
	})
	return metrics{
		pushes: byType("portico_xds_pushes_total", "xDS responses sent, retries included."),
		bytes:  byType("portico_xds_push_bytes_total", "Size of the xDS responses sent."),
		nacks:  byType("portico_xds_nacks_total", "xDS responses that an Envoy rejected, in whole or in part."),
		eventToACK: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "portico_event_to_ack_seconds",
			Help:    "Time from the earliest event behind an xDS response until an Envoy accepted it.",
			Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30},
		}),
	}
}

func (m *metrics) observeACK(since updateRef) {
	if !since.eventTime.IsZero() {
		m.eventToACK.Observe(time.Since(since.eventTime).Seconds())
	}
}
