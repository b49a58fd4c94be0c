package chaos

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
	"github.com/portico-proxy/portico/internal/annotation"
)

// unruly would clear a terminal, forge a line, turn text around, and be read as
// a format by Go or Envoy.
const unruly = "seen\x1b[2J\x00\r\nforged\u202e\u009b%s%REQ(x)%"

func TestUsersTextStaysText(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	portico := env.Portico(rig.Options{Rights: rig.WithStatus(), Args: []string{
		"-log-format=console", "-access-log", "-envoy-sni-port=443",
	}})
	envoy := portico.Envoy("-stats=full")

	// Together the values come near the API's limit on annotations.
	long := unruly + strings.Repeat("é", (240<<10)/len("é")/len(annotation.AllKeys()))
	annotated := env.Service("annotated", rig.Selectorless, func(s *corev1.Service) {
		for _, key := range annotation.AllKeys() {
			if key != corev1.AnnotationLoadBalancerSourceRangesKey { // The API checks that one.
				rig.Annotate(key, long)(s)
			}
		}
	})
	// The API does not check the name of an endpoint's pod.
	pod := rig.NewMock(t)
	elected := env.Service("elected", rig.Selectorless, rig.Expose("true"), rig.Annotate("portico/active", "elect"),
		rig.Annotate("portico/balance", long))
	slice := elected.Slice()
	env.Update(slice.EndpointSlice, func() {
		slice.Endpoints = newSlice(elected.Service, "", pod.String()).Endpoints
		slice.Endpoints[0].TargetRef = &corev1.ObjectReference{Kind: "Pod", Name: unruly + strings.Repeat("x", 300_000)}
	})

	annotated.WaitCondition(exposed, "InvalidAnnotation", "seen")
	elected.WaitCondition(exposed, "Serving", "seen")
	elected.WaitCondition("portico/Active", "Elected")
	rig.Reaches(t, portico.At(elected.NodePort()), pod)
	envoy.WaitLog(elected.String())

	isText := func(where, text string) {
		for line := range strings.Lines(text) {
			odd := strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) && r != '\n' && r != '\t' })
			if odd || !utf8.ValidString(line) || strings.HasPrefix(line, "forged") || strings.Contains(line, "%!") || len(line) > 32<<10 {
				t.Errorf("%s has a line of %d bytes: %.300q", where, len(line), line)
				return
			}
		}
	}
	for _, s := range []*rig.Service{annotated, elected} {
		for _, c := range s.Refresh().Status.Conditions {
			isText(c.Type, c.Message)
		}
		rig.Becomes(t, "whether "+s.String()+" has Events", true, func() bool { return len(s.Events()) > 0 })
		for _, e := range s.Events() {
			if isText("an Event", e.Message); len(e.Message) > 1024 {
				t.Errorf("an Event has %d bytes", len(e.Message))
			}
		}
		explanation := portico.Ask("explain", s.String()).Stdout
		if isText("explain", explanation); !strings.Contains(explanation, "seen") {
			t.Errorf("explain leaves the value out:\n%s", explanation)
		}
	}
	portico.WaitLog("seen")
	isText("the log", portico.Log())
	isText("the access log", envoy.Log())
	isText("status", portico.Ask("status").Stdout)
	isText("render", rig.Run(t, rig.Command{Path: rig.Binary(t), Args: []string{
		"render", "-kubeconfig=" + portico.Kubeconfig, "-namespace=" + env.Namespace,
	}}).Stderr)
	metrics, err := portico.Get("/metrics")
	rig.Must(t, err)
	if stats := metrics + envoy.Get("/stats"); strings.Contains(stats, "forged") {
		t.Error("a user's text is in the name of a stat")
	}
}
