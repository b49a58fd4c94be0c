package admission

import (
	"encoding/json"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/keyring"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// Whatever objects a request holds, the answer is printable and the same each time, a denial
// says why, and an update that changes nothing is allowed.
func FuzzRequest(f *testing.F) {
	const metadata = `{"metadata":{"namespace":"shop","name":"a","annotations":`
	examples := []string{
		metadata + `{"portico/expose":"true, auto, SNI","portico/hostnames":"a.example.com","portico/tls-secret":"a"}},` +
			`"spec":{"type":"NodePort","ports":[{"name":"web","port":80,"nodePort":30080}],"loadBalancerSourceRanges":["10.0.0.0/8"]}}`,
		metadata + `{"portico/expose":"5001","portico/expose-pods":"5002-5005"}},"spec":{"ports":[{"port":53,"protocol":"UDP"}],"ipFamilies":["IPv6"]},` +
			`"status":{"conditions":[{"type":"portico/Claims","status":"True","message":"5001/udp"}]}}`,
		metadata + `{"portico/deny-ranges":"::1"}},"spec":{"type":"LoadBalancer","loadBalancerClass":"portico/envoy","ports":[{"port":5001}]}}`,
		`{"metadata":{"name":"another"}}`, "null",
	}
	for i, example := range examples {
		f.Add(example, examples[(i+1)%len(examples)])
	}
	config := plan.Config{SNIPort: 443, LoadBalancerClass: "portico/envoy", AutoPorts: annotation.PortRange{First: 5000, Last: 5009}, Keys: keyring.New()}
	h := newHandler()
	h.Config = &config

	f.Fuzz(func(t *testing.T, old, edited string) {
		if !json.Valid([]byte(old)) || !json.Valid([]byte(edited)) {
			return // controller-runtime would not pass it on.
		}
		update := func(old, edited string) admission.Response {
			r := request(nil, nil)
			r.Operation, r.OldObject.Raw, r.Object.Raw = admissionv1.Update, []byte(old), []byte(edited)
			return h.Handle(t.Context(), r)
		}
		answer := describe(update(old, edited))
		if again := describe(update(old, edited)); again != answer || answer == "denied: " {
			t.Errorf("the answers are %q and %q", answer, again)
		}
		for line := range strings.SplitSeq(answer, "\n") {
			if line != model.Text(line, model.MaxMessage) {
				t.Errorf("%q is not printable", line)
			}
		}
		if r := update(old, old); !r.Allowed {
			t.Error(describe(r))
		}
	})
}
