package report

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/portico-proxy/portico/internal/model"
)

func TestFleetAddsUp(t *testing.T) {
	port := func(healthy, connections uint64) Port {
		return Port{Port: 5432, Protocol: model.TCP, Service: "shop/db", Ready: 2, Healthy: &healthy, Connections: &connections, State: model.Serving}
	}
	replica := func(pod, build string, ports ...Port) Replica {
		return Replica{Pod: pod, Status: &Status{Build: build, Synced: true, Ports: ports, Problems: []Problem{{Service: "shop/db"}}}}
	}
	uncounted := port(0, 0)
	uncounted.Healthy, uncounted.Connections = nil, nil

	fleet := Fleet{Replicas: []Replica{replica("a", "v1", uncounted), replica("b", "v1", port(2, 3)), replica("c", "v1", port(2, 4))}}
	fleet.AddUp()
	if diff := cmp.Diff([]Port{port(2, 7)}, fleet.Ports); diff != "" || len(fleet.Problems) != 1 || !strings.Contains(fleet.Text(Plain), "The 3 replicas agree.") {
		t.Errorf("%s\n%s", diff, fleet.Text(Plain))
	}

	starting := Replica{Pod: "e", Status: &Status{Build: "v2"}}
	fleet.Replicas = append(fleet.Replicas, replica("d", "v2", port(1, 1)), starting)
	fleet.AddUp()
	if diff := cmp.Diff([]Port{port(1, 8)}, fleet.Ports); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]Disagreement{
		{"build", map[string][]string{"v1": {"a", "b", "c"}, "v2": {"d"}}},
		{"shop/db on 5432/tcp", map[string][]string{"Serving, 2 ready": {"a", "b", "c"}, "Serving, 2 ready, 1 healthy": {"d"}}},
	}, fleet.Disagreements); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(port(2, 3), fleet.Replicas[1].Status.Ports[0]); diff != "" {
		t.Errorf("adding up changed a replica's own counts:\n%s", diff)
	}
}
