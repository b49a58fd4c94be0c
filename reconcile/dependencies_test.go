package reconcile

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/keyring"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// service takes pairs of an annotation's name and its value.
func service(config *plan.Config, name string, settings ...string) item {
	annotations := map[string]string{"portico/expose": "true"}
	for pair := range slices.Chunk(settings, 2) {
		annotations["portico/"+pair[0]] = pair[1]
	}
	return itemOf(config.Parse("", &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, Annotations: annotations}}))
}

func TestAServiceWaitsForWhatItNeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := &plan.Config{Keys: new(keyring.Ring)}
		in := newInbox(config, zap.NewNop())
		var mu sync.Mutex
		reading := map[plan.Dependency]func(){} // with the function that says that it is ready
		mayEnd := make(chan struct{}, 10)
		defer close(mayEnd)
		d := newDependencies(t.Context(), in, new(sync.WaitGroup), func(dependency plan.Dependency) reader {
			return func(ctx context.Context, ready func()) {
				mu.Lock()
				reading[dependency] = ready
				mu.Unlock()
				<-ctx.Done()
				<-mayEnd
				mu.Lock()
				delete(reading, dependency)
				mu.Unlock()
			}
		})
		expect := func(when string, readers int, want ...item) {
			t.Helper()
			synctest.Wait()
			facts, _, _ := in.take()
			if len(facts) != len(want) || len(reading) != readers {
				t.Fatalf("%s: there are %d facts and %d readers, want %d and %d", when, len(facts), len(reading), len(want), readers)
			}
			for _, each := range want {
				if fact, ok := facts[each.id]; !ok || fact != each.fact {
					t.Errorf("%s: the inbox lacks the latest fact of %v", when, each.id)
				}
			}
		}
		local, web, api := service(config, "db", "clusters", "local"), service(config, "web", "clusters", "east"), service(config, "api", "clusters", "local > *")
		d.put(local)
		expect("a local Service", 0, local)
		d.put(web, api, local)
		expect("before the remote clusters are read", 1, local)
		d.put(item{id: api.id})
		expect("a deletion", 1, item{id: api.id})
		reading[plan.RemoteClusters]()
		expect("once they are read", 1, web)
		d.put(api)
		expect("while they are read", 1, api)

		d.put(item{id: api.id}, item{id: web.id})
		expect("the last deletions", 1, item{id: api.id}, item{id: web.id})
		d.put(web)
		synctest.Wait()
		reading[plan.RemoteClusters]()
		expect("the word of a reader that is ending", 1)
		mayEnd <- struct{}{}
		expect("before they are read again", 1)
		reading[plan.RemoteClusters]()
		expect("once they are read again", 1, web)

		mayEnd <- struct{}{}
		withTLS := service(config, "web", "tls-secret", "web")
		d.put(withTLS)
		expect("while the planner still has the version with remote clusters", 2)
		reading[plan.Dependency{Secret: model.Name{Namespace: "shop", Name: "web"}}]()
		expect("once the Secret is read", 1, withTLS)
		if len(d.uses) != 1 {
			t.Errorf("%v are remembered, want only the Secret", d.uses)
		}
	})
}
