package manifest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/portico-proxy/portico/internal/model"
)

// applied is what a series of Sets has defined, by kind and name.
type applied map[string]runtime.Object

func (a applied) add(set Set) {
	key := func(o runtime.Object) string {
		return o.(apiObject).GetName() + " " + o.GetObjectKind().GroupVersionKind().Kind
	}
	for _, o := range set.Removed {
		delete(a, key(o))
	}
	for _, o := range set.Objects {
		a[key(o)] = o
	}
}

// whole returns a Set with all objects, in the order of their names.
func (a applied) whole(last Set) Set {
	last.Objects = nil
	for _, key := range slices.Sorted(maps.Keys(a)) {
		last.Objects = append(last.Objects, a[key])
	}
	return last
}

func TestEditsGiveWhatAFreshStartDoes(t *testing.T) {
	texts := []string{
		plain("a"), plain("b"), plain("a") + "extra: 1\n", service("b", "ports: [{port: 0}]"),
		slice("a", "addressType: IPv4"), slice("b", "addressType: none"),
		core("Pod", "name: p, labels: {app: a}", ""), core("Pod", "name: p, labels: {app: b}", "status: {podIP: wrong}"),
		core("Namespace", "name: n", ""), core("Namespace", "name: n, annotations: {a: b}", ""),
	}
	random := rand.New(rand.NewPCG(1, 2))
	edited, objects, faults := newCatalog(), applied{}, 0
	for round := range 500 {
		path := fmt.Sprint(random.IntN(4), ".yaml")
		var next *file
		if random.IntN(4) > 0 {
			var err error
			next, err = decodeFile(path, documents(texts[random.IntN(len(texts))], texts[random.IntN(len(texts))]), false)
			must(t, err)
		}
		edited.put(path, next)
		got := edited.set(nil)
		if random.IntN(3) == 0 {
			continue // as when a change is held back
		}
		edited.commit()
		objects.add(got)

		fresh, wantObjects := newCatalog(), applied{}
		for path, f := range edited.files {
			fresh.put(path, f)
		}
		want := fresh.set(nil)
		wantObjects.add(want)
		same := func(a, b runtime.Object) bool { // An invalid Service depends on its earlier versions.
			s, ok := a.(*corev1.Service)
			return a == b || ok && got.Faults[model.Name{Namespace: s.Namespace, Name: s.Name}] != nil
		}
		if diff := cmp.Diff(messages(want), messages(got)) + cmp.Diff(want.NamespaceFaults, got.NamespaceFaults); diff != "" || !maps.EqualFunc(wantObjects, objects, same) {
			t.Fatalf("round %d: got %q, want %q; -want +got:\n%s", round, names(objects.whole(got)), names(wantObjects.whole(want)), diff)
		}
		faults += len(got.Faults)
	}
	if faults == 0 {
		t.Error("no edit made a Service invalid")
	}
}

func TestAnInvalidServiceKeepsItsPortsAndAnnotations(t *testing.T) {
	db := func(annotations, ports string) string {
		return core("Service", "name: db, annotations: "+annotations, "spec: {ports: "+ports+"}")
	}
	for name, mistake := range map[string][]string{
		"annotations that are no map": {db("expose=auto", "[{port: 5432}]")},
		"an annotation given twice":   {db(`{expose: auto, expose: "80"}`, "[{port: 5432}]")},
		"a forgotten dash":            {db("{expose: auto}", "[{port: 5432, port: 6432}]")},
		"an invalid port":             {db("{expose: auto}", "[{port: 0}]")},
		"an invalid protocol":         {db("{expose: auto}", "[{port: 5432, protocol: tcp}]")},
		"another definition first":    {db("{}", "[{port: 80}]"), db("{expose: auto}", "[{port: 5432}]")},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCatalog()
			save := func(texts ...string) string {
				f, err := decodeFile("db.yaml", documents(texts...), false)
				must(t, err)
				c.put("db.yaml", f)
				set := c.set(nil)
				c.commit()
				s := set.Objects[0].(*corev1.Service)
				return fmt.Sprint(s.Annotations, " ", s.Spec.Ports[0].Port, "/", s.Spec.Ports[0].Protocol, ", invalid: ", len(set.Faults))
			}
			got := []string{save(db("{expose: auto}", "[{port: 5432}]")), save(mistake...), save(mistake...), save(db("{}", "[{port: 80}]"))}
			kept := "map[expose:auto] 5432/TCP, invalid: 1"
			if diff := cmp.Diff([]string{"map[expose:auto] 5432/TCP, invalid: 0", kept, kept, "map[] 80/TCP, invalid: 0"}, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}
