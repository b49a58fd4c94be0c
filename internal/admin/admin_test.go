package admin

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/report"
	"github.com/portico-proxy/portico/internal/status"
	"github.com/portico-proxy/portico/internal/store"
	"github.com/portico-proxy/portico/xds"
)

type fixedEnvoys []xds.Envoy

func (fixedEnvoys) Version() (string, uint64) { return "1.0.2", 2 }
func (l fixedEnvoys) Envoys() []xds.Envoy     { return l }

func config() Config {
	return Config{
		Build: "v1", Store: store.New(), XDS: fixedEnvoys{}, Metrics: prometheus.NewRegistry(),
		Self: func() status.Replica { return status.Replica{Self: true} }, Staleness: func() time.Duration { return 0 },
		Unreadable: func() int { return 0 },
		Others:     func(context.Context) ([]status.Replica, bool) { return nil, false },
		Explanation: func(context.Context, model.Name) (model.Explanation, bool, error) {
			return model.Explanation{}, false, nil
		},
	}
}

func ask(s *Server, request string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(request, " ")
	answer := httptest.NewRecorder()
	s.routes.ServeHTTP(answer, httptest.NewRequest(method, target, nil))
	return answer
}

func TestRoutes(t *testing.T) {
	c := config()
	s := New(c)
	codes := map[string][2]int{ // before and after the first plan
		"GET /healthz":            {200, 200},
		"GET /readyz":             {503, 200},
		"GET /metrics":            {200, 200},
		"GET /status":             {200, 200},
		"GET /status?explain=a/b": {503, 200},
		"GET /status?explain=":    {400, 400},
		"POST /status":            {405, 405},
		"GET /debug/pprof/heap":   {404, 404},
	}
	for phase := range 2 {
		for request, want := range codes {
			if got := ask(s, request).Code; got != want[phase] {
				t.Errorf("%s, phase %d: got %d, want %d", request, phase, got, want[phase])
			}
		}
		c.Store.Post(nil)
	}

	c = config()
	c.Profiles = true
	if got := ask(New(c), "GET /debug/pprof/heap").Code; got != http.StatusOK {
		t.Errorf("with profiles: got %d", got)
	}
}

func TestMetrics(t *testing.T) {
	c := config()
	c.Staleness = func() time.Duration { return 1500 * time.Millisecond }
	late := &model.Outcome{Exposing: true, Problems: []model.Problem{{Reason: model.PortInUse}}}
	member := &model.Outcome{Problems: late.Problems}
	c.Store.Post(map[model.Name]store.Entry{{Name: "a"}: {Outcome: late}, {Name: "b"}: {Outcome: late}, {Name: "c"}: {Outcome: member}})
	got := ask(New(c), "GET /metrics").Body.String()
	for _, want := range []string{
		`portico_services{reason="PortInUse"} 2`, `portico_services{reason="BindFailed"} 0`, "portico_api_staleness_seconds 1.5", `version="v1"} 1`,
		`portico_services{reason="NotAllowed"} 0`, `portico_services{reason="FrontFull"} 0`, `portico_services{reason="FrontFailed"} 0`,
	} {
		if !strings.Contains(got, want+"\n") {
			t.Errorf("no %s in\n%s", want, got)
		}
	}
}

func clientFor(t *testing.T, handler http.Handler) Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return ClientAt("tcp", server.Listener.Addr().String())
}

func TestStatusListsTheEnvoys(t *testing.T) {
	c := config()
	c.XDS = fixedEnvoys{{Node: "b", Sequence: 1}, {Node: "a", Sequence: 2, Refused: map[xds.Key]string{{Name: "y"}: "no", {Name: "x"}: "never"}}}
	c.Store.Post(nil)
	status, err := clientFor(t, New(c).routes).Status(t.Context())
	want := []report.Envoy{
		{Node: "a", InStep: true, Refused: []report.Refusal{{Resource: "x", Message: "never"}, {Resource: "y", Message: "no"}}},
		{Node: "b", Refused: []report.Refusal{}},
	}
	if diff := cmp.Diff(want, status.Envoys); err != nil || diff != "" {
		t.Errorf("error %v, -want +got:\n%s", err, diff)
	}
}

func TestClientSaysWhatAnswered(t *testing.T) {
	query, _ := report.ParseQuery("a/b")
	for _, test := range []struct {
		handler http.Handler
		want    string
	}{
		{New(config()).routes, notSynced},
		{http.NotFoundHandler(), "is not Portico's admin interface"},
		{http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("{}")) }), "is not Portico's admin interface"},
	} {
		if _, err := clientFor(t, test.handler).Explain(t.Context(), query); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}
