package replica

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/store"
	"github.com/portico-proxy/portico/internal/traffic"
)

func at(seconds int) time.Time { return time.Unix(1_000_000+int64(seconds), 0) }

var held = map[string]model.Rejection{"ns/a": {Ports: []model.Port{{Number: 80, Protocol: model.TCP}}, Why: "held"}}

func TestPeers(t *testing.T) {
	p, second, cutOff := peers{own: "me"}, 0, false
	other := func(version string, stopping bool) peerLease {
		return peerLease{name: "other", version: version, report: model.Report{Stopping: stopping}}
	}
	var deleted []string
	expect := func(why string, until int, want string) {
		t.Helper()
		for second < until {
			if second++; second%5 == 0 && !cutOff {
				p.renewed(peerLease{name: "me"}, at(second))
			}
			for _, l := range p.expire(at(second)) {
				deleted = append(deleted, l.version)
			}
		}
		all, got := p.replicas(at(second)), "gone"
		if r, ok := all["other"]; ok {
			got = map[bool]string{true: "alive", false: "listed"}[r.Alive]
		}
		if got != want || len(all) > 1 {
			t.Fatalf("%s: %s at %d s, want %s; all are %v", why, got, until, want, slices.Collect(maps.Keys(all)))
		}
	}
	p.listed([]peerLease{other("1", false), {name: "me"}}, at(0))
	expect("only found", 3, "listed")
	p.renewed(other("2", false), at(3))
	expect("renewed", 10, "alive")
	p.listed([]peerLease{other("2", false)}, at(10))
	expect("a second list is no renewal", 11, "listed")
	expect("not expired yet", 18, "listed")
	expect("expired", 19, "gone")

	p.renewed(other("3", false), at(20))
	expect("back", 20, "alive")
	cutOff = true
	expect("nobody can renew", 100, "listed")
	cutOff = false
	expect("it has its full time after that", 120, "listed")
	expect("and no more", 121, "gone")

	for _, now := range []int{125, 130, 135, 140} {
		p.renewed(other("4", true), at(now-4))
		expect("draining", now-4, "alive")
	}
	expect("still draining", 137, "gone")
	if want := []string{"2", "3"}; !slices.Equal(deleted, want) {
		t.Errorf("deleted the versions %v, want %v", deleted, want)
	}
}

func TestProgress(t *testing.T) {
	var p progress
	expect := func(why string, seconds int, acks model.AckState, want model.ReplicaState) {
		t.Helper()
		if got, _ := p.advance(at(seconds), acks, true); got != want {
			t.Fatalf("%s: %s at %v s, want %s", why, got, seconds, want)
		}
	}
	expect("start", 0, model.AckState{Published: 1}, model.Settling)
	expect("nobody came", 16, model.AckState{Published: 1}, model.NoEnvoy)
	expect("ACKed", 17, model.AckState{Envoys: 1, Published: 1, ByAll: 1}, model.InStep)
	for i := range uint64(30) {
		expect("always one behind", 18+int(i), model.AckState{Envoys: 1, Published: i + 2, ByAll: i + 1}, model.InStep)
	}
	expect("reconnected", 48, model.AckState{Envoys: 1, Published: 40}, model.Settling)
	expect("stuck", 64, model.AckState{Envoys: 1, Published: 41}, model.Behind)
	caughtUp := model.AckState{Envoys: 1, Published: 41, ByAll: 41}
	expect("caught up", 65, caughtUp, model.InStep)
	if got, _ := p.advance(at(200), caughtUp, false); got != model.Settling {
		t.Errorf("without the API: %s", got)
	}
}

func TestNACKsOutlastARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, acks := store.New(), model.AckState{Published: 1}
		s.Post(nil)
		r := NewReporter("", Sources{Store: s, Acks: func() model.AckState { return acks }, Staleness: func() time.Duration { return 0 }, Traffic: &traffic.Monitor{}})
		expect := func(why string, want int) {
			t.Helper()
			if got := r.Refresh(); len(got.Rejected) != want {
				t.Fatalf("%s: %+v", why, got)
			}
		}
		r.restore(model.Report{Rejected: held})
		expect("Portico has restarted", 1)
		acks = model.AckState{Envoys: 1, Published: 1, ByAll: 1}
		expect("the port is free by now", 0)
		acks.Rejected = held
		expect("held again", 1)
		acks = model.AckState{Published: 1}
		expect("Envoy restarts", 1)
		time.Sleep(model.LeaseDuration)
		expect("and stays away", 0)
	})
}

func TestReportIsBounded(t *testing.T) {
	small := model.Report{Node: "n", Envoys: 1, State: model.InStep, Age: time.Second, Rejected: held,
		Traffic: model.Traffic{Passing: map[string][]string{"ns/none": nil, "ns/one": {"db-0"}},
			Failures: map[string][]model.Failure{"ns/a": {{Kind: model.Refused, Port: held["ns/a"].Ports[0], Pods: []string{"a at [::1]:1", "b"}}}}}}
	if diff := cmp.Diff(small, decode(encode(small))); diff != "" {
		t.Errorf("(-written +read):\n%s", diff)
	}

	large := model.Report{Rejected: map[string]model.Rejection{}, Traffic: model.Traffic{Passing: map[string][]string{}}}
	for i := range 2000 {
		large.Rejected[fmt.Sprint("ns/s", i)] = model.Rejection{Ports: make([]model.Port, 100), Why: strings.Repeat("<", 100)}
		large.Passing[fmt.Sprint("ns/s", i)] = []string{strings.Repeat("p", 60)}
	}
	text := encode(large)
	got := decode(text)
	if len(text) > 2*maxMapSize+200 || !got.Partial || len(got.Rejected["ns/s0"].Ports) != model.MaxRejectedPorts || len(got.Passing) == 0 {
		t.Errorf("%d bytes, partial %t, %d rejected, %d passing", len(text), got.Partial, len(got.Rejected), len(got.Passing))
	}
	if got := decode("{").State; got != model.Behind {
		t.Errorf("an unreadable report is %q", got)
	}
}

func TestTheFailuresOfTwoThousandServicesFitALease(t *testing.T) {
	const apiLimit = 256 << 10
	for services, complete := range map[int]bool{2000: true, 20000: false} {
		r := model.Report{Rejected: map[string]model.Rejection{}, Traffic: model.Traffic{
			Counting: true, Failures: map[string][]model.Failure{}, Passing: map[string][]string{}, PassingCount: map[string]int{},
		}}
		for i := range services {
			name := fmt.Sprintf("payments-%05d/postgres-primary", i)
			r.Failures[name] = []model.Failure{{Kind: model.Refused, Port: model.Port{Number: 5432, Protocol: model.TCP}, Pods: []string{"db-0 at 10.0.0.1:5432"}}}
			r.Failures[name] = append(r.Failures[name], model.Failure{Kind: model.Unhealthy, Port: r.Failures[name][0].Port})
			r.Rejected[name], r.Passing[name], r.PassingCount[name] = held["ns/a"], []string{"db-0"}, 1
		}
		text := encode(r)
		if got := decode(text); len(text) > apiLimit-1024 || (len(got.Failures) == services) != complete || got.Counting != complete {
			t.Errorf("%d Services: %d bytes name %d, counting %t", services, len(text), len(got.Failures), got.Counting)
		}
	}
}

func TestAnyIdentityNamesALease(t *testing.T) {
	names := map[string]bool{}
	for _, identity := range []string{"pod-0", "My_Laptop", "my_laptop", "", strings.Repeat("a", 253)} {
		name := New(Config{Installation: "portico", Identity: identity}).leaseName()
		if faults := validation.IsDNS1123Subdomain(name); faults != nil || names[name] {
			t.Errorf("%q gives %q, which is taken or %v", identity, name, faults)
		}
		names[name] = true
	}
}
