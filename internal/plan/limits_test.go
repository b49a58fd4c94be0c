package plan

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// A file can hold a far longer annotation than the API takes.
func TestAServicePastALimitIsRefusedCheaply(t *testing.T) {
	for _, list := range []struct {
		key, item string
		limit     int
	}{
		{"expose", "1%04d:80", maxChosenPorts},
		{"hostnames", "h%d.example.com", maxHostnames},
		{"source-ranges", "2001:db8::%x", maxRanges},
		{"pool-allow", "team-%d", maxEntries},
		{"pool-weights", "member-%d=1", maxEntries},
		{"join", "pool-%d", maxEntries},
		{"clusters", "cluster-%d", maxEntries},
	} {
		refused := func(value string) bool {
			p := planAll(testConfig(), cast(svc("x", "80", "expose: SNI", "hostnames: example.com", "pool-allow: *", list.key+": "+value)))
			return slices.ContainsFunc(p.Outcomes()[0].Problems, func(p model.Problem) bool {
				return p.Reason == model.InvalidAnnotation && strings.Contains(p.Message, fmt.Sprint("the limit is ", list.limit))
			})
		}
		items := make([]string, list.limit+1)
		for i := range items {
			items[i] = fmt.Sprintf(list.item, i)
		}
		if at, past := refused(strings.Join(items[1:], ",")), refused(strings.Join(items, ",")); at || !past {
			t.Errorf("%s: refused at the limit: %v; past it: %v", list.key, at, past)
		}

		vast := strings.Repeat("1,", 1<<16)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		ok := refused(vast)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; !ok || used > 4*uint64(len(vast)) {
			t.Errorf("%s: a value of %d bytes took %d; refused: %v", list.key, len(vast), used, ok)
		}
	}
}

func TestFieldsThatNoAPICheckedStayText(t *testing.T) {
	p := planAll(testConfig(), cast(svc("x", "80", "expose: true, 81").with(func(s *corev1.Service) {
		s.Spec.Type, s.Spec.Ports[0].Protocol = "a\x1b[2J", "b\nforged"
	})))
	problems := p.Outcomes()[0].Problems
	if len(problems) < 2 || slices.ContainsFunc(problems, func(p model.Problem) bool { return strings.ContainsAny(p.Message, "\x1b\n") }) {
		t.Errorf("got %#v", problems)
	}
}

func TestAServiceWithTooManyPortsIsClosed(t *testing.T) {
	for n, served := range map[int]int{maxServicePorts: maxServicePorts, maxServicePorts + 1: 0} {
		ports := make([]string, n)
		for i := range ports {
			ports[i] = fmt.Sprintf("p%d=%d", i, i+1)
		}
		o := planAll(testConfig(), cast(svc("x", strings.Join(ports, ","), "expose: Tunneling"))).Outcomes()[0]
		problem, _ := o.Refusal()
		if refused := strings.Contains(problem.Message, fmt.Sprint("the limit is ", maxServicePorts)); len(o.Backends) != served || refused != (served == 0) {
			t.Errorf("of %d ports, %d are served: %s", n, len(o.Backends), problem.Message)
		}
	}
}
