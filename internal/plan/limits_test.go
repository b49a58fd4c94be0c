package plan

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// A file can hold a far longer annotation than the API takes.
func TestAServicePastALimitIsRejectedCheaply(t *testing.T) {
	for _, list := range []struct {
		key, item string
		limit     int
	}{
		{"expose", "1%04d:80", 1024},
		{"hostnames", "h%d.example.com", 256},
		{"source-ranges", "2001:db8::%x", 512},
		{"pool-allow", "team-%d", 256},
		{"pool-weights", "member-%d=1", 256},
		{"join", "pool-%d", 256},
		{"clusters", "cluster-%d", 256},
	} {
		rejected := func(value string) bool {
			p := planAll(testConfig(), given(svc("x", "80", "expose: SNI", "hostnames: example.com", "pool-allow: *", list.key+": "+value)))
			return slices.ContainsFunc(p.Outcomes()[0].Problems, func(p model.Problem) bool {
				return p.Reason == model.InvalidAnnotation && strings.Contains(p.Message, fmt.Sprint("the limit is ", list.limit))
			})
		}
		items := make([]string, list.limit+1)
		for i := range items {
			items[i] = fmt.Sprintf(list.item, i)
		}
		if at, past := rejected(strings.Join(items[1:], ",")), rejected(strings.Join(items, ",")); at || !past {
			t.Errorf("%s: rejected at the limit: %v; past it: %v", list.key, at, past)
		}

		huge := strings.Repeat("1,", 1<<16)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		ok := rejected(huge)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; !ok || used > 4*uint64(len(huge)) {
			t.Errorf("%s: a value of %d bytes took %d; rejected: %v", list.key, len(huge), used, ok)
		}
	}
}

func TestFieldsThatNoAPICheckedStayText(t *testing.T) {
	p := planAll(testConfig(), given(svc("x", "80", "expose: true, 81").with(func(s *corev1.Service) {
		s.Spec.Type, s.Spec.Ports[0].Protocol = "a\x1b[2J", "b\nforged"
	})))
	problems := p.Outcomes()[0].Problems
	if len(problems) < 2 || slices.ContainsFunc(problems, func(p model.Problem) bool { return strings.ContainsAny(p.Message, "\x1b\n") }) {
		t.Errorf("got %#v", problems)
	}
}

func TestAServiceWithTooManyPortsIsClosed(t *testing.T) {
	for n, served := range map[int]int{annotation.MaxServicePorts: annotation.MaxServicePorts, annotation.MaxServicePorts + 1: 0} {
		ports := make([]string, n)
		for i := range ports {
			ports[i] = fmt.Sprintf("p%d=%d", i, i+1)
		}
		o := planAll(testConfig(), given(svc("x", strings.Join(ports, ","), "expose: Tunneling"))).Outcomes()[0]
		problem := append(o.Problems, model.Problem{})[0]
		if rejected := strings.Contains(problem.Message, fmt.Sprint("the limit is ", annotation.MaxServicePorts)); len(o.Backends) != served || rejected != (served == 0) {
			t.Errorf("of %d ports, %d are served: %s", n, len(o.Backends), problem.Message)
		}
	}
}
