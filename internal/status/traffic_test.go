package status

import (
	"strings"
	"testing"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

func counting(failures ...model.Failure) Replica {
	r := inStep("")
	r.Envoys, r.Counting, r.Failures = 1, true, map[string][]model.Failure{db.String(): failures}
	return r
}

func failure(kind model.FailureKind, pods ...string) model.Failure {
	return model.Failure{Kind: kind, Port: tcp(80), Pods: pods}
}

func TestFailingClients(t *testing.T) {
	type replicas = []Replica
	overloaded, unhealthy := counting(), counting(failure(model.Unhealthy))
	overloaded.Overloaded = true
	for _, tt := range []struct {
		name              string
		replicas          replicas
		exposed, degraded model.Reason
		text              string
	}{
		{"all is well", replicas{counting()}, model.Serving, "", ""},
		{"on any replica", replicas{counting(), counting(failure(model.Refused, "b")), counting(failure(model.Refused, "a", "b"))},
			model.Serving, model.ConnectFailed, "port 80/tcp have recently failed: the pods refuse them or cannot be reached (a, b). Check"},
		{"a timeout", replicas{counting(failure(model.TimedOut))}, model.Serving, model.ConnectTimeout, "time out. Check that the network policies"},
		{"two at once", replicas{counting(failure(model.Overflow), failure(model.TimedOut))}, model.Serving, model.ConnectTimeout, "portico/max-connections"},
		{"drops", replicas{counting(failure(model.Dropped))}, model.Serving, model.DatagramsDropped, "drops datagrams"},
		{"overload", replicas{counting(), overloaded}, model.Serving, model.ProxyOverloaded, "every Service"},
		{"a port that is gone", replicas{counting(model.Failure{Kind: model.Refused, Port: tcp(81)})}, model.Serving, "", ""},
		{"a kind of a later release", replicas{counting(failure("other"))}, model.Serving, "", ""},
		{"no Envoy has a healthy pod", replicas{unhealthy, unhealthy}, model.NoHealthyEndpoints, "", ""},
		{"one has", replicas{unhealthy, counting()}, model.Serving, "", ""},
		{"one cannot tell", replicas{unhealthy, inStep("")}, model.NoHealthyEndpoints, "", ""},
	} {
		in := input(model.ChosenPort, 8080)
		in.Replicas, in.Backends[0].Port.Port, in.Backends[0].HealthCheck = tt.replicas, tcp(80), &model.HealthCheck{}
		result := Decide(in)
		degraded, _ := result.Conditions.Get(model.Degraded)
		if exposedOf(result).Reason != tt.exposed || degraded.Reason != tt.degraded || !strings.Contains(degraded.Message, tt.text) || !result.Write {
			t.Errorf("%s: %+v", tt.name, result.Conditions)
		}
	}
}

func TestNoProxy(t *testing.T) {
	in := input(model.LoadBalancer, 80)
	in.Balancer, in.Network.PublishAddresses = &model.Balancer{IPv4: true}, []string{"192.0.2.1"}
	step := func(why string, r Replica, without time.Duration, want model.Reason) Result {
		t.Helper()
		if in.Replicas, in.NoEnvoySince = []Replica{r}, (time.Time{}); without > 0 {
			in.NoEnvoySince = in.Now.Add(-without)
		}
		result := Decide(in)
		if _, hasAddress := result.Conditions.Get(model.Address); exposedOf(result).Reason != want || len(result.Ingress) != 1 || !hasAddress {
			t.Fatalf("%s: %+v", why, result.Status)
		}
		in.Current = result.Status
		return result
	}
	step("connected", counting(), 0, model.Serving)
	if result := step("not for long", inState("", model.NoEnvoy), 29*time.Second, model.Serving); result.Write {
		t.Errorf("at 29 s: %+v", result)
	}
	if result := step("for 30 s", inState("", model.NoEnvoy), 30*time.Second, model.NoProxy); !strings.Contains(exposedOf(result).Message, "may still be flowing") {
		t.Errorf("at 30 s: %+v", result)
	}
	step("the leader has restarted", settling(""), time.Second, model.NoProxy)
	step("connected again", counting(), 0, model.Serving)
}
