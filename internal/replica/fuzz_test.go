package replica

import (
	"testing"

	"k8s.io/apimachinery/pkg/api/validation"
)

// A restarted replica writes again what it reads from its Lease. That must fit a Lease, and stay the same from then on.
func FuzzStoredReport(f *testing.F) {
	f.Add(`{"node":"a","envoys":1,"state":"InStep","age":5,"refused":{"ns/db":{"ports":["80/tcp"],"why":"cannot bind"}},"partial":true}`)
	f.Add(`{"state":"Settling","passing":{"ns/db":["db-0"]},"passingCount":{"ns/db":1},"counting":true,"failures":{"ns/db":["refused,53/udp,db-0 at 10.0.0.1:53"]}}`)
	f.Add(`null`)
	f.Fuzz(func(t *testing.T, stored string) {
		written := encode(decode(stored))
		if len(written) > validation.TotalAnnotationSizeLimitB {
			t.Errorf("the report has %d bytes", len(written))
		}
		if again := encode(decode(written)); again != written {
			t.Errorf("%s is written again as %s", written, again)
		}
	})
}
