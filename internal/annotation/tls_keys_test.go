package annotation

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAMisspeltTLSKeyClosesTheService(t *testing.T) {
	type keys = map[string]string
	for _, tt := range []struct {
		annotations, labels keys
		closed              bool
	}{
		{annotations: keys{"portico/tls-secrets": "a"}, closed: true},
		{annotations: keys{"portico/TLS-secret": "a"}, closed: true},
		{labels: keys{"portico/tls-secret": "a"}, closed: true},
		{annotations: keys{"portico/tls-secret": "a", "portico/tls-clientca": "b"}, closed: true},
		{annotations: keys{"portico/tls-secret": "a", "portico/tls-client-ca": "b"}},
		{annotations: keys{"portico/tls-secret": "a", "portico/tls-alpm": "h2"}},
		{annotations: keys{"portico/tls-alpn": "h2"}},
	} {
		c := Parse(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Annotations: tt.annotations, Labels: tt.labels}}, "portico", nil)
		if c.HasEffect(ClosesService) != tt.closed {
			t.Errorf("%v %v: %v", tt.annotations, tt.labels, c.Problems(true))
		}
	}
}
