package manifest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime"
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
		if diff := cmp.Diff(messages(want), messages(got)) + cmp.Diff(want.NamespaceFaults, got.NamespaceFaults); diff != "" || !maps.Equal(wantObjects, objects) {
			t.Fatalf("round %d: got %q, want %q; -want +got:\n%s", round, names(objects.whole(got)), names(wantObjects.whole(want)), diff)
		}
		faults += len(got.Faults)
	}
	if faults == 0 {
		t.Error("no edit made a Service invalid")
	}
}
