package bench

import (
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// These sections compare Portico's CPU for one change at two sizes. A client that
// answers at once stands in for Envoy, which would take so long over a large listener
// that Portico's CPU at rest would outweigh that of the change.

// growing is something that a Portico serves more and more of.
type growing struct {
	// add makes n more.
	add func(n int)
	// start returns a new Portico, and change makes it send one response of the type.
	start   func(*testing.T) *rig.Portico
	change  func(i int)
	typeURL string
}

func growthTable(out *figures, name string) *table {
	return out.table(name, "Portico's CPU for", "Among "+count(size().few), "Among "+count(size().usual), "Ratio")
}

func (g growing) measure(t *testing.T, table *table, what string) {
	s := size()
	var costs []float64
	for _, more := range []int{s.few, s.usual - s.few} {
		g.add(more)
		t.Run(what, func(t *testing.T) {
			a := newAudience(t, g.start(t), g.typeURL)
			a.grow(1)
			waitIdle(t, s.idle, a.portico.Process)
			time.Sleep(2 * s.idle) // A file is read at each poll until it is two seconds old.
			before := cpu(t, a.portico.Process)
			for i := range s.pairs * 2 {
				g.change(i)
				a.await(1)
				waitIdle(t, 10*time.Millisecond, a.portico.Process)
			}
			costs = append(costs, (cpu(t, a.portico.Process)-before)/float64(s.pairs*2))
		})
	}
	if len(costs) < 2 {
		t.Skip("the table needs both sizes")
	}
	table.row(what, duration(costs[0]), duration(costs[1]), times(costs[1]/costs[0]))
}

// measureSharedPorts adds a Service to a shared port, and removes it again.
func measureSharedPorts(t *testing.T, out *figures) {
	table := growthTable(out, "shared")
	for _, mode := range []struct{ what, expose, flag, typeURL string }{
		{"One SNI name more or less", "SNI", "-envoy-sni-port=", listenerType},
		{"One tunnel more or less", "Tunneling", "-envoy-tunneling-port=", routesType},
	} {
		t.Run(mode.expose, func(t *testing.T) {
			f := newFleet(t, newCluster(t), 0)
			extra, err := f.prepare(f.shared(mode.expose))
			rig.Must(t, err)
			growing{
				typeURL: mode.typeURL,
				add:     func(n int) { f.add(n, f.shared(mode.expose)) },
				start: func(t *testing.T) *rig.Portico {
					return startPortico(t, f, rig.Options{Args: []string{fmt.Sprint(mode.flag, rig.Port())}})
				},
				change: func(i int) {
					if i%2 == 0 {
						f.env.Create(extra.DeepCopy())
					} else {
						f.env.Delete(extra.DeepCopy())
					}
				},
			}.measure(t, table, mode.what)
		})
	}
}

// measureFiles gives one Service after another new pods, in a folder with a file for each.
func measureFiles(t *testing.T, out *figures) {
	c := newFolder(t)
	var services []*corev1.Service
	growing{
		typeURL: clusterType,
		add: func(n int) {
			for _, s := range c.services(fmt.Sprint("from-", len(services)), firstTenantPort+len(services), n) {
				c.write(newPods(podsPerService), s)
				services = append(services, s)
			}
		},
		start:  func(t *testing.T) *rig.Portico { return rig.PorticoOnFiles(t, c.dir, rig.Options{}) },
		change: func(i int) { c.write(newPods(podsPerService), services[i%len(services)]) },
	}.measure(t, growthTable(out, "files"), "One edited file")
}

// measureSelectors gives one pod after another a new address. All are in one namespace, and
// have a Service each. As under Helm, they share one label of the selector and differ in another.
func measureSelectors(t *testing.T, out *figures) {
	f := newFleet(t, newCluster(t), 0)
	var pods []*corev1.Pod
	readdress := func(pod *corev1.Pod) error {
		pod.Status.Phase, pod.Status.PodIP, pod.Status.PodIPs = corev1.PodRunning, newPods(1)[0].String(), nil
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		return f.env.Client.Status().Update(t.Context(), pod)
	}
	create := func(i int) error {
		name := fmt.Sprint("db-", i)
		labels := map[string]string{"app.kubernetes.io/name": "postgres", "app.kubernetes.io/instance": name}
		pods[i] = &corev1.Pod{ObjectMeta: f.env.Meta(name), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "db", Image: "db"}}}}
		pods[i].Labels = labels
		service := &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: f.env.Namespace, Name: name, Annotations: map[string]string{f.key: "true"}},
			Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Selector: maps.Clone(labels), Ports: []corev1.ServicePort{{Port: 5432}}},
		}
		return errors.Join(f.env.Client.Create(t.Context(), service), f.env.Client.Create(t.Context(), pods[i]), readdress(pods[i]))
	}
	growing{
		typeURL: clusterType,
		add: func(n int) {
			first := len(pods)
			pods = append(pods, make([]*corev1.Pod, n)...)
			inParallel(t, n, func(i int) error { return create(first + i) })
		},
		start: func(t *testing.T) *rig.Portico {
			return startPortico(t, f, rig.Options{Rights: rig.ReadOnly(rig.Read("pods")), Args: []string{"-backends-from=pods"}})
		},
		change: func(i int) { rig.Must(t, readdress(pods[i%len(pods)])) },
	}.measure(t, growthTable(out, "selectors"), "One pod's event, with `-backends-from=pods`")
}
