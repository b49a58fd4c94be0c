package plan

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// planCase is some objects, and the Outcome that the first of them must get. In want,
// "..." matches any text. Backends and NoReadyEndpoints are compared only if want has a backend.
type planCase struct {
	name    string
	config  func(*Config)
	objects []object
	want    []string
}

func given(objects ...object) []object { return objects }

func testConfig() Config {
	return Config{
		SNIPort: 6443, TunnelPort: 8088, OwnPorts: []uint16{8002}, Reserved: DefaultReserved(false),
		LoadBalancerClass: "portico/envoy", Fronts: []model.Name{{Namespace: "portico", Name: "front"}},
	}
}

// runCases runs each case with the objects arriving one by one, forwards and backwards.
func runCases(t *testing.T, cases []planCase) {
	t.Helper()
	for _, s := range cases {
		t.Run(s.name, func(t *testing.T) {
			config := testConfig()
			if s.config != nil {
				s.config(&config)
			}
			subject, _ := s.objects[0].fact(&config)
			for range 2 {
				p := New(config)
				for _, o := range s.objects {
					p.Set(o.fact(&config))
					p.Flush()
				}
				expect(t, p.plans[subject].onNode, s.want...)
				slices.Reverse(s.objects)
			}
		})
	}
}

func expect(t *testing.T, o *model.Outcome, want ...string) {
	t.Helper()
	wantsBackends := slices.ContainsFunc(want, func(line string) bool { return strings.HasPrefix(line, "backend ") })
	got := slices.DeleteFunc(describe(o), func(line string) bool {
		return !wantsBackends && (strings.HasPrefix(line, "backend ") || strings.HasPrefix(line, string(model.NoReadyEndpoints)))
	})
	for i := range min(len(got), len(want)) {
		if regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(want[i]), `\.\.\.`, ".*") + "$").MatchString(got[i]) {
			got[i] = want[i]
		}
	}
	if diff := cmp.Diff(strings.Join(want, "\n"), strings.Join(got, "\n")); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// describe prints one line for each part of an Outcome, and leaves out defaults.
func describe(o *model.Outcome) (lines []string) {
	if o == nil {
		return nil
	}
	for _, f := range o.Frontends {
		for _, r := range f.Routes {
			lines = append(lines, words(f.Port.String(), f.Name, r.Host, "-> "+r.Backend,
				when(len(f.Addresses) > 0 && !slices.Equal(f.Addresses, anyIPv4), "on %v", f.Addresses),
				when(f.AcceptProxy, "proxy"), when(r.Sources != nil, "from %v", r.Sources), when(r.Denied != nil, "not from %v", r.Denied),
				when(r.IdleTimeout > 0, "idle %v", r.IdleTimeout),
				when(r.TLS.On, "tls %s", r.TLS.ALPN), when(r.TLS.ClientCertificates, "mutual")))
		}
	}
	for _, b := range o.Backends {
		lines = append(lines, words("backend", b.Name, describeEndpoints(b.Endpoints),
			when(b.ConnectTimeout != annotation.DefaultConnectTimeout(b.Active), "connect %v", b.ConnectTimeout), when(b.MaxConnections > 0, "max %d", b.MaxConnections),
			when(b.Balance != model.RoundRobin, "%s", b.Balance), when(b.SendProxy > 0, "v%d", b.SendProxy), when(b.HealthCheck != nil, "check %v", b.HealthCheck)))
	}
	for _, p := range o.Problems {
		lines = append(lines, words(when(p.Warning, "warning"), string(p.Reason)+":", p.Message))
	}
	for _, c := range o.Conditions {
		if c.Type != model.InheritedRanges { // It repeats the routes' ranges, and has a test of its own.
			lines = append(lines, fmt.Sprintf("%s=%v %s: %s", c.Type, c.True, c.Reason, c.Message))
		}
	}
	if e := o.Election; e != nil && e.Proposal != nil {
		var recorded []string
		for _, s := range append([]model.PodTargets{e.Proposal.Active}, e.Proposal.Former...) {
			recorded = append(recorded, s.Pod+"="+s.Targets[""].String())
		}
		lines = append(lines, words("propose", words(recorded...), when(e.ActiveMissing, "after a wait")))
	}
	for _, a := range o.ProposedAssignments {
		lines = append(lines, fmt.Sprintf("assign %d to %d %v", a.Number, a.ServicePort, a.Protocols))
	}
	if c := o.Companion; c != nil {
		for _, p := range c.Ports {
			lines = append(lines, words("companion", c.Name, p.Port.Port.String(), describeEndpoints(p.Endpoints)))
		}
	}
	return lines
}

func describeEndpoints(endpoints []model.Endpoint) string {
	var all []string
	for _, e := range endpoints {
		all = append(all, e.Address.String()+when(e.Weight != 1, "*%d", e.Weight)+when(e.Tier > 0, "^%d", e.Tier)+
			when(e.CheckPort != 0 && e.CheckPort != e.Address.Port(), "?%d", e.CheckPort)+
			when(e.State == model.Held, "(held)")+when(e.State == model.Disconnected, "(cut)"))
	}
	return "[" + words(all...) + "]"
}

func when(condition bool, format string, args ...any) string {
	if !condition {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

func words(all ...string) string { return strings.Join(strings.Fields(strings.Join(all, " ")), " ") }

func addresses(list string) (all []netip.Addr) {
	for _, s := range annotation.SplitList(list) {
		all = append(all, netip.MustParseAddr(s))
	}
	return all
}
