package bench

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

// measureBystanders fills the cluster with Services that are not exposed.
func measureBystanders(t *testing.T, out *figures) {
	s := size()
	f := newFleet(t, newCluster(t), s.few)
	plane := startPortico(t, f, rig.Options{Env: []string{"PORTICO_PPROF=1"}})
	p := withEnvoy(t, f, plane)
	p.settle()
	heap, pushed := plane.LiveHeap(), pushes(plane)

	bystanders := f.add(s.bystanders, rig.ClusterIP, rig.Unannotate(f.key))
	p.settle()
	added := plane.LiveHeap() - heap

	changes, before := s.bystanders/4, cpu(t, p.plane)
	inParallel(t, changes, func(i int) error { return f.move(bystanders[i], newPods(podsPerService)) })
	// Slices arrive in order: once this change is served, Portico has seen the others.
	pods := newPods(podsPerService)
	rig.Must(t, f.move(f.services[0], pods))
	p.timeUntil(f.services[0], func(pod netip.Addr) bool { return slices.Contains(pods, pod) })
	if needless := pushes(plane) - pushed - 1; needless != 0 {
		t.Errorf("Services that are not exposed caused %d pushes", needless)
	}

	table := out.table("bystanders", count(s.bystanders)+" Services that are not exposed", "Figure")
	table.row("Live heap that they add", mebibytes(added))
	table.row("CPU per endpoint change", duration((cpu(t, p.plane)-before)/float64(changes)))
	table.row("Portico's peak memory, with "+count(s.few)+" ports", mebibytes(p.peakAnon()))
}

func pushes(p *rig.Portico) (total int) {
	for name, value := range p.Metrics() {
		if strings.HasPrefix(name, "portico_xds_pushes_total") {
			total += int(value)
		}
	}
	return total
}
