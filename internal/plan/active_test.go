package plan

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestActivePassive(t *testing.T) {
	const a, b, recordA, recordB = "10.0.0.1 pod=a", "10.0.0.2 pod=b", "a=10.0.0.1:80", "b=10.0.0.2:80"
	const none, unrecorded = "NoReadyEndpoints: ...", "Active=false NoEligiblePod: ...not recorded yet..."
	db := func(mode string, more ...string) api[*corev1.Service] {
		return svc("db", "80:30080", append(more, "expose: true", "active: "+mode)...)
	}
	serves := func(endpoints string, more ...string) []string {
		return append([]string{"30080/tcp ...", "backend shop/db-30080 [" + endpoints + "]..."}, more...)
	}
	runCases(t, []planCase{
		{name: "nobody serves before the record", objects: given(db("elect"), pods("db", "80", b, a)), want: serves("", none, unrecorded, "propose "+recordA)},
		{name: "no failback", objects: given(db("elect"), pods("db", "80", a, b), elected("db", recordB, recordA)),
			want: serves("10.0.0.1:80(cut) 10.0.0.2:80", "Active=true Elected: b is active, with 1 standby")},
		{name: "a failed pod is held until its successor is recorded", objects: given(db("elect"), pods("db", "80", a+" unready", b), elected("db", recordA)),
			want: serves("10.0.0.1:80(held)", none, unrecorded, "propose "+recordB+" "+recordA)},
		{name: "a missing pod may be between slices", objects: given(db("elect"), pods("db", "80", b), elected("db", recordA)),
			want: serves("10.0.0.1:80(held)", none, unrecorded, "propose "+recordB+" "+recordA+" after a wait")},
		{name: "without a successor nothing is cut", objects: given(db("elect"), elected("db", recordA)), want: serves("10.0.0.1:80(held)", none, "Active=false NoEligiblePod: no pod...")},
		{name: "a recreated pod is cut off at its old address", objects: given(db("elect"), pods("db", "80", "10.0.0.9 pod=a", a+" unready"), elected("db", recordA)),
			want: serves("10.0.0.1:80(held)", none, unrecorded, "propose a=10.0.0.9:80 "+recordA+"...")},
		{name: "the last four active pods stay in the record", objects: given(db("elect"), pods("db", "80", a+" unready", b),
			elected("db", recordA, "c=10.0.0.3:80", recordB, "d=10.0.0.4:80", "e=10.0.0.5:80", "f=10.0.0.6:80")),
			want: serves("...", none, unrecorded, "propose "+recordB+" "+recordA+" c=10.0.0.3:80 d=10.0.0.4:80 e=10.0.0.5:80")},
		{name: "a switchover serves until it is recorded", objects: given(db("elect", "active-prefer: b"), pods("db", "80", a, b), elected("db", recordA)),
			want: serves("10.0.0.1:80", "Active=true ...", "propose "+recordB+" "+recordA)},
		{name: "the other family's slice changes nothing", want: serves("[fd00::1]:80", "Active=true ..."),
			objects: given(db("elect").with(dualStack), pods("db#4", "80", a), pods("db#6", "80", "fd00::1 pod=a"), elected("db", "a=[fd00::1]:80"))},
		{name: "a renamed port's pod is held until the record follows", want: serves("10.0.0.1:80(held)", none, "Active=false ..."),
			objects: given(svc("db", "pg=80:30080", "expose: true", "active: elect"), pods("db", "80", a, b), elected("db", recordA))},
		{name: "and is cut off if another is elected meanwhile", want: serves("10.0.0.1:80(cut) 10.0.0.2:80(held)", none, "Active=false ..."),
			objects: given(svc("db", "pg=80:30080", "expose: true", "active: elect"), pods("db", "80", a, b), elected("db", recordB, recordA))},
		{name: "an earlier Service's record", objects: given(db("elect").with(func(s *corev1.Service) { s.UID = "new" }), pods("db", "80", a, b), elected("db", recordB)),
			want: serves("", none, unrecorded, "propose "+recordA)},

		{name: "exclusive follows the selector at once", objects: given(db("exclusive"), pods("db", "80", b), elected("db", recordA)),
			want: serves("10.0.0.1:80(held)", none, unrecorded, "propose "+recordB+" "+recordA)},
		{name: "exclusive with two", objects: given(db("exclusive"), pods("db", "80", a, b), elected("db", recordA)),
			want: serves("10.0.0.1:80(held)", none, "Active=false Ambiguous: a, b ...")},
		{name: "probe keeps unready pods known", objects: given(db("probe", "health-check: http:8008/primary"), pods("db", "80", a, b+" unready")),
			want: serves("10.0.0.1:80?8008 10.0.0.2:80?8008(held)")},
		{name: "probe needs a check", objects: given(db("probe")), want: []string{"InvalidAnnotation: ...probe needs a check..."}},
		{name: "not with a pool", objects: given(db("elect", "pool-allow: *")), want: []string{"InvalidAnnotation: ...cannot be combined with portico/pool-allow..."}},

		{name: "a companion needs no exposure", objects: given(svc("db", "80", "active: elect", "companion: main"), pods("db", "80", a, b), elected("db", recordB, recordA)),
			want: []string{"Active=true ...", "companion main 80/tcp [10.0.0.2:80]"}},
		{name: "a companion is never adopted", objects: given(svc("db", "80", "companion: main"), svc("main", "80")), want: []string{"warning CompanionRefused: ...already exists..."}},
		{name: "an invalid mode empties the companion", objects: given(svc("db", "80", "active: elcet", "companion: main"), pods("db", "80", a, b)),
			want: []string{"warning InvalidAnnotation: ...", "companion main 80/tcp []"}},
	})
}

func TestElectionInMemory(t *testing.T) {
	config := testConfig()
	config.ElectAlone = true
	p := New(config)
	step := func(o object, want string) {
		t.Helper()
		p.Set(o.fact(&config))
		changes, _ := p.Flush()
		expect(t, changes[0].New, "30080/tcp ...", "backend shop/db-30080 ["+want+"]", "Active=true ...")
	}
	p.Set(svc("db", "80:30080", "expose: true", "active: elect").fact(&config))
	step(pods("db", "80", "10.0.0.1", "10.0.0.2"), "10.0.0.1:80")
	step(pods("db", "80", "10.0.0.2"), "10.0.0.1:80(cut) 10.0.0.2:80")
	step(pods("db", "80", "10.0.0.1", "10.0.0.2"), "10.0.0.1:80(cut) 10.0.0.2:80")

	p.Set(svc("db", "80:30080").fact(&config))
	if p.Flush(); len(p.facts) != 2 {
		t.Errorf("%d facts are left, want only the Service and its slice", len(p.facts))
	}
}

func TestATypoKeepsTheElection(t *testing.T) {
	config := testConfig()
	config.ElectAlone = true
	db := func(mode string) object { return svc("db", "80:30080", "expose: true", "active: "+mode) }
	p := New(config)
	for _, o := range given(db("elect"), pods("db", "80", "10.0.0.2"), pods("db", "80", "10.0.0.1", "10.0.0.2"), db("elcet"), db("elect")) {
		p.Set(o.fact(&config))
		p.Flush()
	}
	expect(t, p.Outcomes()[0], "30080/tcp ...", "backend shop/db-30080 [10.0.0.2:80]", "Active=true ...")
}

func TestALostLeaseIsProposedAgain(t *testing.T) {
	const recordA, recordB = "a=10.0.0.1:80", "b=10.0.0.2:80"
	config, record := testConfig(), elected("db", recordB, recordA)
	p := planAll(config, given(svc("db", "80:30080", "expose: true", "active: elect"), pods("db", "80", "10.0.0.1 pod=a", "10.0.0.2 pod=b"), record))
	id, _ := record.fact(&config)
	p.Set(id, nil)
	p.Flush()
	expect(t, p.Outcomes()[0], "30080/tcp ...", "backend shop/db-30080 [10.0.0.1:80(cut) 10.0.0.2:80]", "Active=true ...", "propose "+recordB+" "+recordA)
}
