package plan

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

func autoPorts(first, last uint16, more ...func(*Config)) func(*Config) {
	return func(c *Config) {
		c.AutoPorts = annotation.PortRange{First: first, Last: last}
		for _, edit := range more {
			edit(c)
		}
	}
}

func alone(c *Config) { c.ElectAlone = true }

// portLease is written out, because it is a stored format.
func portLease(number, version int, service string, servicePort int) api[*coordinationv1.Lease] {
	return api[*coordinationv1.Lease]{value: &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Namespace: "portico", Name: fmt.Sprint("portico-port-", number), ResourceVersion: fmt.Sprint(version),
		Labels: map[string]string{"portico/assigned-port": "portico"},
		Annotations: map[string]string{
			"portico/record": fmt.Sprintf(`{"number":%d,"service":"shop/%s","servicePort":%d,"protocols":["TCP"]}`, number, service, servicePort),
		},
	}}}
}

func TestAssignedPorts(t *testing.T) {
	const open, held, pending = "20005/tcp shop/db-5432:20005 -> shop/db-5432", "Claims=true Held: 20005/tcp", "Pending: ...not recorded yet..."
	wide, two := autoPorts(20000, 29999), autoPorts(20000, 20001)
	db := func(annotations ...string) object {
		return svc("db", "pg=5432", append([]string{"expose: auto"}, annotations...)...).with(createdIn(2022))
	}
	lease := portLease(20005, 9, "db", 5432)
	runCases(t, []planCase{
		{name: "off", objects: given(db()), want: []string{"ModeDisabled: ...-auto-ports..."}},
		// The numbers pin the hash.
		{name: "nothing opens before it is recorded", config: wide, objects: given(db()), want: []string{pending, "assign 29935 to 5432 [TCP]"}},
		{name: "traffic follows the record", config: wide, objects: given(db(), lease), want: []string{open, held}},
		{name: "even outside the range", config: two, objects: given(db(), lease), want: []string{open, held}},
		{name: "the earlier of two records", config: wide, objects: given(db(), portLease(20001, 10, "db", 5432), lease), want: []string{open, held}},
		{name: "one number for TCP and UDP", config: wide, objects: given(svc("dns", "u=53/udp, t=53, s=9/sctp", "expose: Auto")),
			want: []string{"UnsupportedProtocol: 9/sctp...", pending, "assign 21614 to 53 [TCP UDP]"}},
		{name: "only the named port", config: wide, objects: given(svc("db", "pg=5432, metrics=9187", "expose: auto:metrics"), lease),
			want: []string{pending, "assign 25608 to 9187 [TCP]"}},
		{name: "a number that is chosen, in either protocol, is skipped", config: wide, objects: given(db(), svc("a", "80/udp", "expose: 29935"), portLease(29936, 1, "gone", 1)),
			want: []string{pending, "assign 29937 to 5432 [TCP]"}},
		{name: "so are the reserved ones and Envoy's", config: autoPorts(8001, 8003, func(c *Config) { c.Reserved = PortRanges{{First: 8003, Last: 8003}} }),
			objects: given(db()), want: []string{pending, "assign 8001 to 5432 [TCP]"}},
		{name: "too few", config: two, objects: given(svc("db", "a=1, b=2", "expose: auto"), portLease(20001, 1, "other", 1)),
			want: []string{"NoFreePort: Service port 2 gets no number: every port in -auto-ports 20000-20001...", pending, "assign 20000 to 1 [TCP]"}},
		{name: "a chosen port loses to an assigned number", config: wide,
			objects: given(svc("old", "80", "expose: 20005").with(createdIn(2020)).with(holding("20005/tcp")), db(), lease), want: []string{"PortInUse: 20005/tcp is held by shop/db..."}},
		{name: "so does a nodePort", config: wide,
			objects: given(svc("old", "80:20005", "expose: true").with(createdIn(2020)), db(), lease), want: []string{"PortInUse: 20005/tcp is held by shop/db..."}},
		{name: "even in a protocol that was added later, once that is held", config: wide,
			objects: given(svc("game", "7:20005/udp", "expose: true"), svc("db", "t=5432, u=5432/udp", "expose: auto").with(holding("20005/tcp, 20005/udp")), lease),
			want:    []string{"PortInUse: 20005/udp is held by shop/db..."}},
		{name: "an exposed nodePort is skipped", config: wide, objects: given(db(), svc("a", "80:29935", "expose: true")), want: []string{pending, "assign 29936 to 5432 [TCP]"}},
		{name: "no port loses to a protocol that was added later", config: wide,
			objects: given(svc("db", "t=5432, u=5432/udp", "expose: auto"), lease, svc("game", "7/udp", "expose: 20005").with(holding("20005/udp"))),
			want:    []string{open, "PortInUse: 20005/udp is held by shop/game...", held}},
		{name: "nor to a record whose Service is gone", config: wide, objects: given(svc("db", "5432", "expose: 20005"), portLease(20005, 1, "gone", 1)), want: []string{open, held}},
		{name: "a typo keeps the number", config: wide, objects: given(db("expose: auot"), lease), want: []string{"InvalidAnnotation: ...", held}},
		{name: "so does one in the port's name", config: wide, objects: given(db("expose: auto:gp"), lease), want: []string{`InvalidAnnotation: ...no Service port fits "auto:gp"...`, held}},
		{name: "so does one in the key", config: wide, objects: given(svc("db", "5432", "expsoe: auto"), lease),
			want: []string{`InvalidAnnotation: "portico/expsoe" ...portico/expose...`, "warning UnknownAnnotation: ...", held}},
		{name: "and in a key of the operator's choice", config: autoPorts(20000, 29999, func(c *Config) { c.ExposeKeys = []string{"edge/expose"} }),
			objects: given(svc("db", "5432", "edge/Expose: 80, Auto:5432").with(holding("80/tcp")), lease),
			want:    []string{`InvalidAnnotation: "edge/Expose" ...`, "Claims=true Held: 80/tcp, 20005/tcp"}},
		{name: "and in its prefix", config: wide, objects: given(svc("db", "5432", "protico/expose: auto").with(holding("20005/tcp")), lease),
			want: []string{`InvalidAnnotation: "protico/expose" ...`, "warning UnknownAnnotation: ...", held}},
		{name: "another installation's key frees it", config: wide, objects: given(svc("db", "5432", "portico2/expose: auto").with(holding("20005/tcp")), lease)},
		{name: "so does false, whatever else there is", config: wide, objects: given(svc("db", "5432", "expose: false", "expsoe: auto"), lease), want: []string{"warning UnknownAnnotation: ..."}},
		{name: "a closed Service gets none", config: wide, objects: given(db("deny-ranges: x")), want: []string{"InvalidAnnotation: ..."}},
		{name: "a damaged record counts for nothing", config: wide,
			objects: given(db(), portLease(20005, 1, "db", 5432).with(func(l *coordinationv1.Lease) { l.Name = "portico-port-7" })), want: []string{pending, "assign 29935..."}},
		{name: "with files there is no wait", config: autoPorts(20000, 29999, alone), objects: given(db()), want: []string{"29935/tcp ...", "Claims=true Held: 29935/tcp"}},

		{name: "from the allowed ports", config: autoPorts(20000, 29999, withPolicy()), objects: given(db(), ns("shop", "allowed-ports: 80, 21000")),
			want: []string{pending, "assign 21000 to 5432 [TCP]"}},
		{name: "none is allowed", config: autoPorts(20000, 29999, withPolicy()), objects: given(db(), ns("shop", "allowed-ports: 80")),
			want: []string{"NotAllowed: ...allows none of -auto-ports 20000-29999..."}},
		{name: "a number that is no longer allowed is not replaced", config: autoPorts(20000, 29999, withPolicy()), objects: given(db(), lease, ns("shop", "allowed-ports: 21000")),
			want: []string{"NotAllowed: 20005/tcp is not allowed..."}},
		{name: "no number past max-ports", config: autoPorts(20000, 29999, withoutNamespaces("max-ports=2")),
			objects: given(db(), svc("chosen", "80", "expose: 80"), svc("older", "80", "expose: auto").with(createdIn(2020))), want: []string{"NotAllowed: Service port 5432 gets no number: ...max-ports..."}},
		{name: "an older Service that needs more than is left blocks nothing", config: autoPorts(20000, 29999, withoutNamespaces("max-ports=1")),
			objects: given(db(), svc("older", "t=53, u=53/udp", "expose: auto").with(createdIn(2020))), want: []string{pending, "assign 29935..."}},
		{name: "nor does one that is closed for its size", config: autoPorts(20000, 29999, withoutNamespaces("max-ports=1")),
			objects: given(db(), svc("older", numbered("p%[1]d=%[1]d", 1, annotation.MaxServicePorts+1), "expose: auto:p1").with(createdIn(2020))), want: []string{pending, "assign 29935..."}},
		{name: "an assigned port counts for max-ports", config: autoPorts(20000, 29999, withoutNamespaces("max-ports=1")),
			objects: given(svc("old", "80", "expose: 80").with(createdIn(2020)), svc("db", "5432", "expose: auto").with(createdIn(2022)).with(holding("20005/tcp")), lease),
			want:    []string{"NotAllowed: 80/tcp is past the limit..."}},
	})
}

// story changes one planner step by step.
type story struct {
	*Planner
	t *testing.T
}

func newStory(t *testing.T, edit func(*Config)) story {
	config := testConfig()
	edit(&config)
	return story{New(config), t}
}

func (s story) put(objects ...object) {
	for _, o := range objects {
		s.Set(o.fact(&s.config))
	}
	s.Flush()
}

func (s story) remove(o object) {
	id, _ := o.fact(&s.config)
	s.Set(id, nil)
	s.Flush()
}

func (s story) expect(service string, want ...string) {
	s.t.Helper()
	expect(s.t, s.plans[Key{serviceObject, "", "shop/" + service}].outcome, want...)
}

func TestLostPortLeaseIsProposedAgain(t *testing.T) {
	s, lease := newStory(t, autoPorts(20000, 29999)), portLease(20005, 1, "db", 5432)
	s.put(svc("db", "5432", "expose: auto"), lease)
	s.remove(lease)
	s.expect("db", "20005/tcp ...", "Claims=...", "assign 20005 to 5432 [TCP]")
	written, err := json.Marshal(s.Outcomes()[0].ProposedAssignments[0])
	if want := lease.value.Annotations["portico/record"]; err != nil || string(written) != want {
		t.Errorf("the record is %s (%v), want %s", written, err, want)
	}
	// A replica that never knew of it has given the number away.
	s.put(portLease(20005, 2, "other", 80))
	s.expect("db", "Pending: ...", "assign 29935 to 5432 [TCP]")
}

func TestWaitingServiceGetsAFreedNumber(t *testing.T) {
	for _, holder := range []object{portLease(20000, 1, "other", 80), svc("other", "80", "expose: 20000")} {
		s := newStory(t, autoPorts(20000, 20000))
		s.put(svc("db", "5432", "expose: auto"), holder)
		s.expect("db", "NoFreePort: ...")
		s.remove(holder)
		s.expect("db", "Pending: ...", "assign 20000 to 5432 [TCP]")
	}
}

func TestNumbersInMemoryStay(t *testing.T) {
	// Both Services have 20001 as their first choice.
	s, a := newStory(t, autoPorts(20000, 20001, alone)), svc("a", "80", "expose: auto")
	s.put(svc("b", "80", "expose: auto"), a, svc("c", "80", "expose: auto"))
	s.expect("a", "20001/tcp ...", "Claims=...")
	s.expect("b", "20000/tcp ...", "Claims=...")
	s.expect("c", "NoFreePort: ...")
	s.put(svc("b", "80", "expose: auot"))
	s.expect("c", "NoFreePort: ...")
	s.remove(a)
	s.put(svc("b", "80", "expose: auto"))
	s.expect("b", "20000/tcp ...", "Claims=...")
	s.expect("c", "20001/tcp ...", "Claims=...")
}

func TestNewAssignmentReplansNoServiceThatHasOne(t *testing.T) {
	s := newStory(t, autoPorts(20000, 29999))
	s.put(svc("db", "5432", "expose: auto"), portLease(20005, 1, "db", 5432), svc("a", "80", "expose: auto"))
	s.Set(portLease(28019, 2, "a", 80).fact(&s.config))
	if want := []Key{{serviceObject, "", "shop/a"}}; !slices.Equal(s.dirty.UnsortedList(), want) {
		t.Errorf("%v are replanned, want %v", s.dirty, want)
	}
	s.Flush()
	if mode := s.Outcomes()[0].Frontends[0].Mode; mode != model.AssignedPort {
		t.Errorf("the mode is %s", mode)
	}
}

func TestAServiceWithErrorsInItsFileTakesNoNumber(t *testing.T) {
	s := newStory(t, autoPorts(20000, 20000, alone))
	s.Set(Fault(model.Name{Namespace: "shop", Name: "a"}, []string{"a.yaml:3: a mistake"}))
	s.put(svc("a", "80", "expose: auto"), svc("b", "80", "expose: auto"))
	s.expect("a", "InvalidAnnotation: a.yaml:3: a mistake")
	s.expect("b", "20000/tcp ...", "Claims=...")

	s.remove(svc("b", "80"))
	id, _ := Fault(model.Name{Namespace: "shop", Name: "a"}, nil)
	s.Set(id, nil)
	s.Flush()
	s.expect("a", "20000/tcp ...", "Claims=...")
}
