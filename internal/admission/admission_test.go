package admission

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/plan"
)

// service reads annotations such as "expose: 80 | idle-timeout: 1h". A key without a slash is one of ours.
func service(name, annotations string) *corev1.Service {
	s := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, CreationTimestamp: metav1.Unix(int64(len(name)), 0)}}
	s.Spec.Ports = []corev1.ServicePort{{Name: "web", Port: 80}}
	for each := range strings.SplitSeq(annotations, " | ") {
		key, value, found := strings.Cut(each, ": ")
		if !strings.Contains(key, "/") {
			key = annotation.Prefix + key
		}
		if found {
			metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, value)
		}
	}
	return s
}

// newHandler knows one Service, which has the ports 5001 to 5003.
func newHandler() *Handler {
	config := plan.Config{}
	planner := plan.New(config)
	planner.Set(config.Parse("", service("b", "expose: 5001, 5002, 5003")))
	planner.Flush()
	return &Handler{
		Config: &config, Namespaces: []string{"shop"}, Staleness: func() time.Duration { return 0 },
		ReadPlanner: func(_ context.Context, read func(*plan.Planner)) error { read(planner); return nil },
	}
}

func request(old, edited *corev1.Service) (r admission.Request) {
	r.Kind, r.Namespace, r.Operation = metav1.GroupVersionKind{Version: "v1", Kind: "Service"}, "shop", admissionv1.Create
	if old != nil {
		r.Operation = admissionv1.Update
		r.OldObject.Raw, _ = json.Marshal(old)
	}
	if r.Object.Raw, _ = json.Marshal(edited); edited == nil {
		r.Operation, r.Object.Raw = admissionv1.Delete, nil
	}
	return r
}

func describe(r admission.Response) string {
	if !r.Allowed {
		return "denied: " + r.Result.Message
	}
	return "allowed: " + strings.Join(r.Warnings, "\n")
}

func TestOnlyANewMistakeIsDenied(t *testing.T) {
	for _, row := range []struct{ old, edited, want string }{
		{"", "expose: 80 | source-range: 10.0.0.0/8", `denied: UnknownAnnotation: "portico/source-range"`},
		{"", "portico.io/expose: 80", `denied: UnknownAnnotation: "portico.io/expose"`},
		{"expose: 80", "expose: 80 | idle-timeout: soon", "denied: InvalidAnnotation: portico/idle-timeout"},
		{"expose: 80 | a: 1", "expose: 80 | a: 1 | b: 1", `denied: UnknownAnnotation: "portico/b"`},
		{"expose: 80 | idle-timeout: soon", "expose: 80 | idle-timeout: later", "denied: InvalidAnnotation"},
		{"expose: 80 | idle-timeout: soon", "expose: 80 | balance: best", "denied: InvalidAnnotation: portico/balance"},
		{"expose: 80 | source-ranges: x, ::1", "expose: 80 | source-ranges: x, y, ::1", "denied: InvalidAnnotation"},
		{"expose: 5001", "expose: 5001, 5002", "denied: PortInUse: 5001/tcp, 5002/tcp is held by shop/b; choose another port"},
		{"expose: 5001", "expose: 5002", "denied: PortInUse"},
		{"expose: SNI", "expose: SNI, Tunneling", "denied: ModeDisabled: Tunneling"},
		{"source-range: 10.0.0.0/8", "expose: 22 | source-range: 10.0.0.0/8", "denied: UnknownAnnotation"},
		{"expose: 80 | source-ranges: x, ::1", "expose: 80 | source-ranges: x", "denied: InvalidAnnotation"},

		{"expose: 80 | a: 1", "expose: 80, 81 | a: 2", `allowed: portico: UnknownAnnotation: "portico/a"`},
		{"expose: 5001", "expose: 5001, 80", "allowed: portico: PortInUse"},
		{"expose: 5001, 5002", "expose: 5002", "allowed: portico: PortInUse"},
		{"expose: 80 | idle-timeout: soon", "idle-timeout: soon", "allowed: portico: ConnectionsClosing"},
		{"expose: 80 | deny-ranges: x, y", "expose: 80 | deny-ranges: ::1, y", "allowed: portico: InvalidAnnotation"},
		{"expose: 1:a, 2:b", "expose: 1:web, 2:b", "allowed: portico: InvalidAnnotation"},
		// Only eight unknown keys are reported, so removing one brings up another.
		{"a: 1 | b: 1 | c: 1 | d: 1 | e: 1 | f: 1 | g: 1 | h: 1 | i: 1", "b: 1 | c: 1 | d: 1 | e: 1 | f: 1 | g: 1 | h: 1 | i: 1", "allowed: portico: Unknown"},
		{"expose: 80", "", "allowed: portico: ConnectionsClosing: this edit closes the open connections on 80/tcp"},
		{"", "expose: 80 | hostnames: a.example.com", "allowed: portico: SettingIgnored"},
	} {
		got := describe(newHandler().Handle(t.Context(), request(service("edited", row.old), service("edited", row.edited))))
		if !strings.HasPrefix(got, row.want) {
			t.Errorf("from %q to %q: got %q, want %q", row.old, row.edited, got, row.want)
		}
	}
}

func TestOtherRequestsDoNotReachThePlanner(t *testing.T) {
	good, bad := service("a", "expose: 80"), service("a", "expose: nonsense")
	deleted := bad.DeepCopy()
	deleted.DeletionTimestamp = new(metav1.Now())
	elsewhere, status := request(nil, bad), request(good, bad)
	elsewhere.Namespace, status.SubResource = "other", "status"
	for name, r := range map[string]admission.Request{
		"a deletion":               request(bad, nil),
		"the end of a deletion":    request(good, deleted),
		"an unrelated Service":     request(nil, service("a", "example.com/expose: nonsense | other/expose: 5001")),
		"a namespace that is left": elsewhere,
		"a status":                 status,
	} {
		h := newHandler()
		h.ReadPlanner = func(context.Context, func(*plan.Planner)) error { return errors.New("the planner was asked") }
		if got := describe(h.Handle(t.Context(), r)); got != "allowed: " {
			t.Errorf("%s: %s", name, got)
		}
	}
}

// post sends a request as an API server does that waits for 3 s.
func post(t *testing.T, h *Handler, created *corev1.Service) *httptest.ResponseRecorder {
	body, _ := json.Marshal(admissionv1.AdmissionReview{Request: new(request(nil, created).AdmissionRequest)})
	r, w := httptest.NewRequestWithContext(t.Context(), http.MethodPost, Path+"?timeout=3s", bytes.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/json")
	h.httpHandler().ServeHTTP(w, r)
	return w
}

func TestFailsOpenInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		busy, stale := newHandler(), newHandler()
		busy.ReadPlanner = func(ctx context.Context, _ func(*plan.Planner)) error { <-ctx.Done(); return ctx.Err() }
		stale.Staleness = func() time.Duration { return time.Minute }
		for _, h := range []*Handler{busy, stale} {
			start, answer := time.Now(), post(t, h, service("a", "expose: 5001")).Body.String()
			if !strings.Contains(answer, `"allowed":true`) || !strings.Contains(answer, "was not checked") || time.Since(start) >= 3*time.Second {
				t.Errorf("after %s: %s", time.Since(start), answer)
			}
		}
	})
}

// The API server ignores an HTTP error, and would obey a denial.
func TestALargeRequestGetsAnHTTPError(t *testing.T) {
	if w := post(t, newHandler(), service("a", "example.com/note: "+strings.Repeat("x", maxRequestBytes))); w.Code != http.StatusRequestEntityTooLarge {
		t.Errorf("status %d, %s", w.Code, w.Body)
	}
}

// Whatever a Service holds, the check ends, and an edit that changes nothing is allowed.
func FuzzEdits(f *testing.F) {
	f.Add("expose: 5001, auto, SNI | hostnames: a.example.com", "expose: true | portico.io/join: a | tls-secrets: x")
	f.Add("expose-pods: 5000-5004 | source-ranges: x, ::1", "nodeport-proxy.k8s.io/port-mapping: {} | active: probe | companion: b")
	f.Fuzz(func(t *testing.T, old, edited string) {
		h := newHandler()
		h.Handle(t.Context(), request(service("a", old), service("a", edited)))
		if r := h.Handle(t.Context(), request(service("a", old), service("a", old))); !r.Allowed {
			t.Error(describe(r))
		}
	})
}
