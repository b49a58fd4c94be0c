package status

import (
	"encoding/json"
	"regexp"
	"testing"

	"github.com/portico-proxy/portico/internal/model"
)

// Whatever another replica's Lease says, the API server takes the status, and a second look leaves it as it is.
func FuzzReports(f *testing.F) {
	f.Add(`{"node":"b","envoys":1,"state":"InStep","refused":{"ns/db":{"ports":["80/tcp"],"why":"cannot bind"},"service_stats":{"why":"no"}}}`, false)
	f.Add(`{"state":"InStep","counting":true,"overloaded":true,"failures":{"ns/db":["refused,80/tcp,db-0 at 10.0.0.1:80","unhealthy,80/tcp"]}}`, false)
	f.Add(`{"state":"InStep","envoys":1,"passing":{"ns/db":["db-0","db-1"]},"passingCount":{"ns/db":2}}`, true)
	validReason := regexp.MustCompile(`^[A-Za-z]+$`)
	f.Fuzz(func(t *testing.T, stored string, probed bool) {
		other := Replica{Alive: true}
		if json.Unmarshal([]byte(stored), &other.Report) != nil {
			return
		}
		in := input(model.ChosenPort, 80, 81)
		if in.Backends[0].Port.Port = tcp(80); probed {
			in.Backends[0].Active = model.Probe
		}
		in.Replicas = []Replica{self("a", 5), other}
		first := Decide(in)
		for _, c := range first.Conditions {
			if !validReason.MatchString(string(c.Reason)) || c.Message != model.Text(c.Message, model.MaxMessage) {
				t.Errorf("the condition %#v is not valid and printable", c)
			}
		}
		in.Current = first.Status
		if second := Decide(in); second.Write || !second.DelayedSince.IsZero() {
			t.Errorf("%+v is to be replaced by %+v", first.Status, second.Status)
		}
	})
}
