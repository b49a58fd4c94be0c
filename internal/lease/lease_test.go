package lease

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

var start = time.Unix(1_000_000, 0)

func at(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }

func heldBy(holder string) *coordinationv1.Lease {
	return &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{HolderIdentity: &holder}}
}

func TestBallot(t *testing.T) {
	for _, tt := range []struct {
		name         string
		ballot       ballot
		now, contact int
		open         bool
		role         Role
	}{
		{name: "not read yet", now: 100},
		{name: "free", ballot: ballot{lease: heldBy("")}, open: true},
		{name: "own after a restart", ballot: ballot{lease: heldBy("me")}, open: true},
		{name: "another's", ballot: ballot{lease: heldBy("other")}, now: 15},
		{name: "another's, expired", ballot: ballot{lease: heldBy("other")}, now: 16, open: true},
		{name: "the API is only just back", ballot: ballot{lease: heldBy("other")}, now: 60, contact: 50},
		{name: "renewed", ballot: ballot{lease: heldBy("me"), renewed: at(0)}, now: 9, open: true, role: Leader},
		{name: "lapsed", ballot: ballot{lease: heldBy("me"), renewed: at(0)}, now: 10, open: true},
		{name: "taken away", ballot: ballot{lease: heldBy("other"), renewed: at(0)}, now: 1},
		{name: "may not look", ballot: ballot{unwatchable: true}, role: Unelected},
		{name: "may not write", ballot: ballot{lease: heldBy(""), unwritable: true}, open: true, role: Unelected},
		{name: "may not write, but another may", ballot: ballot{lease: heldBy("other"), unwritable: true}},
	} {
		b := tt.ballot
		b.identity, b.seen = "me", start
		if open, role := b.open(at(tt.now), at(tt.contact)), b.role(at(tt.now), at(tt.contact)); open != tt.open || role != tt.role {
			t.Errorf("%s: open %t and role %d, want %t and %d", tt.name, open, role, tt.open, tt.role)
		}
	}
}

func TestRoster(t *testing.T) {
	var renewals, changes int
	replica := &Replica{Installation: "portico", Identity: "me"}
	r := replica.Roster(func() { renewals++ }, func() { changes++ })
	lease := func(version string, seen int) *seat {
		return &seat{Member: Member{Report: Report{State: InStep}}, name: "other", version: version, seen: at(seen)}
	}
	expect := func(step string, renewed ...time.Time) {
		t.Helper()
		var got []time.Time
		for _, m := range r.Members() {
			got = append(got, m.Renewed)
		}
		if diff := cmp.Diff(renewed, got); diff != "" {
			t.Fatalf("%s (-want +got):\n%s", step, diff)
		}
	}

	r.replace([]*seat{lease("1", 0), {name: replica.ownName(), version: "1", seen: at(1000)}})
	expect("a Lease that is only found has no renewal, and the reader's own is no member", time.Time{})
	r.put(lease("2", 3))
	r.put(lease("3", 8))
	if renewals != 1 || changes != 2 {
		t.Errorf("%d renewals and %d changes, want 1 and 2", renewals, changes)
	}
	r.replace([]*seat{lease("3", 20)})
	r.age(at(23), start)
	expect("a second list changes nothing", at(8))
	r.age(at(60), at(50))
	expect("an outage does not count", at(8))
	r.age(at(66), at(50))
	expect("expired")
	r.age(at(71), at(70))
	expect("an outage does not bring it back")
	if name, version := r.age(at(191), at(70)); name != "other" || version != "3" {
		t.Errorf("abandoned: %q at version %q", name, version)
	}
	r.put(lease("4", 200))
	expect("a renewal does", at(200))
}

func TestReportIsBounded(t *testing.T) {
	small := Report{Node: "n", Envoys: 1, State: InStep, Age: time.Second,
		Refused: map[string]Refusal{"ns/a": {Ports: []string{"80/tcp"}, Why: "held"}},
		Passing: map[string][]string{"ns/none": nil, "ns/one": {"db-0"}}}
	if diff := cmp.Diff(small, decode(small.encode())); diff != "" {
		t.Errorf("(-written +read):\n%s", diff)
	}

	large := Report{Refused: map[string]Refusal{}, Passing: map[string][]string{}}
	for i := range 2000 {
		large.Refused[fmt.Sprint("ns/s", i)] = Refusal{Why: strings.Repeat("<", 100)}
		large.Passing[fmt.Sprint("ns/s", i)] = []string{strings.Repeat("p", 60)}
	}
	text := large.encode()
	if got := decode(text); len(text) > 2*mapBudget+200 || !got.Partial || len(got.Refused) == 0 || len(got.Passing) == 0 {
		t.Errorf("%d bytes, partial %t, %d refused, %d passing", len(text), got.Partial, len(got.Refused), len(got.Passing))
	}
	if got := decode("{").State; got != Behind {
		t.Errorf("an unreadable report is %q", got)
	}
}

func TestAnyIdentityNamesALease(t *testing.T) {
	names := map[string]bool{}
	for _, identity := range []string{"pod-0", "My_Laptop", "my_laptop", "", strings.Repeat("a", 253)} {
		name := (&Replica{Installation: "portico", Identity: identity}).ownName()
		if faults := validation.IsDNS1123Subdomain(name); faults != nil || names[name] {
			t.Errorf("%q gives %q, which is taken or %v", identity, name, faults)
		}
		names[name] = true
	}
}
