package nginx

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/manifest"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// planned imports entries for the Service a/b, and plans it with the patch applied.
func planned(t *testing.T, config plan.Config, tcp, udp string) (Result, *model.Outcome) {
	t.Helper()
	r, err := importText(tcp, udp)
	if err != nil {
		t.Fatal(err)
	}
	const spec = "spec: {ports: [{name: ssh, port: 22}, {name: tcp, port: 53}, {name: udp, port: 53, protocol: UDP}]}"
	set, err := manifest.Load([]string{"-"}, strings.NewReader(r.Patches()+spec))
	if err != nil {
		t.Fatal(err)
	}
	planner := plan.New(config)
	planner.Set(config.Parse("", set.Objects[0]))
	planner.Flush()
	return r, planner.Outcomes()[0]
}

func TestThePlannerDoesWhatTheEntriesSaid(t *testing.T) {
	_, o := planned(t, plan.Config{Name: "portico"}, "2222: a/b:ssh:PROXY\n53: a/b:53:PROXY:PROXY", "53: a/b:53\n9: a/b:udp")
	var got []string
	for _, f := range o.Frontends {
		b := o.Backends[slices.IndexFunc(o.Backends, func(b model.Backend) bool { return b.Name == f.Routes[0].Backend })]
		got = append(got, fmt.Sprintf("%s to %s, accept %t, send %d", f.Port, b.Port.Name, f.AcceptProxy, b.SendProxy))
	}
	want := []string{
		"9/udp to udp, accept false, send 0",
		"53/tcp to tcp, accept true, send 1",
		"53/udp to udp, accept false, send 0",
		"2222/tcp to ssh, accept true, send 0",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s\n%v", diff, o.Problems)
	}
}

func TestNotesAgreeWithTheReservedPorts(t *testing.T) {
	config := plan.Config{Name: "portico", Reserved: plan.DefaultReserved(true)}
	for _, edge := range strings.FieldsFunc(config.Reserved.String(), func(r rune) bool { return r == ',' || r == '-' }) {
		port, _ := annotation.ParsePort(edge)
		for _, n := range []uint16{port - 1, port, port + 1} {
			r, o := planned(t, config, fmt.Sprintf("%d: a/b:ssh", n), "")
			if noted, closed := len(r.Notes) > 0, len(o.Frontends) == 0; noted != closed {
				t.Errorf("port %d: the notes are %q, the problems %v", n, r.Notes, o.Problems)
			}
		}
	}
}
