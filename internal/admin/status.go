package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/portico-proxy/portico/internal/report"
)

// explainParameter turns /status into the explanation of its value.
const explainParameter = "explain"

func (s *Server) report(w http.ResponseWriter, r *http.Request) {
	select {
	case s.reporting <- struct{}{}:
		defer func() { <-s.reporting }()
	case <-r.Context().Done():
		return
	}
	if !r.URL.Query().Has(explainParameter) {
		writeJSON(w, s.status(r.Context()))
		return
	}
	query, err := report.ParseQuery(r.URL.Query().Get(explainParameter))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if !s.config.Store.IsSynced() {
		http.Error(w, notSynced, http.StatusServiceUnavailable)
		return
	}
	explanation, err := s.clusterView(r.Context()).Explain(r.Context(), query)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	writeJSON(w, explanation)
}

// view is this process's own, and takes no request to the API server.
func (s *Server) view() report.View {
	c := s.config
	return report.View{
		Entries: c.Store.All(), Self: c.Self(), Network: c.Network.WithFronts(c.Store),
		Explanation: c.Explanation, Envoys: c.Envoys, Now: time.Now(),
	}
}

func (s *Server) clusterView(ctx context.Context) report.View {
	others, known := s.config.Others(ctx)
	view := s.view()
	view.Others, view.OthersKnown = others, known
	return view
}

func (s *Server) status(ctx context.Context) report.Status {
	// Read first, so that a synced report never holds the view from before.
	synced := s.config.Store.IsSynced()
	status := s.clusterView(ctx).Status(ctx)
	status.Build, status.Pod, status.Synced = s.config.Build, s.config.Pod, synced
	status.StaleSeconds = int(math.Ceil(s.config.Staleness().Seconds()))

	version, sequence := s.config.XDS.Version()
	status.Version = version
	for _, e := range s.config.XDS.Envoys() {
		refused := []report.Refusal{}
		for key, message := range e.Refused {
			refused = append(refused, report.Refusal{Resource: key.Name, Message: message})
		}
		slices.SortFunc(refused, func(a, b report.Refusal) int {
			return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Message, b.Message))
		})
		status.Envoys = append(status.Envoys, report.Envoy{
			Node: e.Node, Address: e.Address, Protocol: e.Protocol, Build: e.Build,
			Version: e.Version, InStep: synced && e.Sequence >= sequence, Refused: refused,
		})
	}
	slices.SortFunc(status.Envoys, func(a, b report.Envoy) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Address, b.Address))
	})
	return status
}

func writeJSON[T report.Status | report.Explanation](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_ = json.NewEncoder(w).Encode(value) // It fails only when the client has gone.
}
