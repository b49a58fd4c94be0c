package reconcile

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// fakeSource is a Source that the test feeds itself.
type fakeSource struct {
	feed   *feed
	synced func()
}

func (s *fakeSource) follow(ctx context.Context, in *inbox, synced func()) error {
	s.feed, s.synced = newFeed(in.put), synced
	<-ctx.Done()
	return nil
}
func (*fakeSource) load(context.Context, *inbox) error { return nil }

func exposed(names ...string) (items []item) {
	for _, name := range names {
		items = append(items, itemOf((&plan.Config{}).Parse("", &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, Annotations: map[string]string{"portico/expose": "true"}},
		})))
	}
	return items
}

func TestLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &fakeSource{}
		loop := NewLoop(plan.Config{}, source, zap.NewNop())
		batches := make(chan Batch, 10)
		go func() { _ = loop.Run(t.Context(), func(b Batch) { batches <- b }) }()
		expect := func(when string, want ...string) {
			t.Helper()
			synctest.Wait()
			var got []string
			for len(batches) > 0 {
				var changes []string
				for _, c := range (<-batches).Changes {
					changes = append(changes, fmt.Sprint(c.Service.Name, "=", c.New != nil))
				}
				got = append(got, fmt.Sprint(changes))
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s: published %v, want %v", when, got, want)
			}
		}
		expect("at first")
		source.feed.replace(exposed("a", "b"))
		expect("before the source has synced")
		if _, _, err := loop.Explain(t.Context(), model.Name{Namespace: "shop", Name: "a"}); err == nil {
			t.Error("Explain answered before the source had synced")
		}
		source.synced()
		expect("once it has synced", "[a=true b=true]")
		source.feed.replace(exposed("a", "b"))
		expect("after the same list")
		source.feed.replace(exposed("b", "c"))
		expect("after a list with other Services", "[a=false c=true]")
		source.feed.remove(exposed("b")[0])
		expect("after a deletion", "[b=false]")
	})
}

func TestAnEmptyPlanIsPublished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, batches := &fakeSource{}, make(chan Batch, 1)
		go func() {
			_ = NewLoop(plan.Config{}, source, zap.NewNop()).Run(t.Context(), func(b Batch) { batches <- b })
		}()
		synctest.Wait()
		source.synced()
		if synctest.Wait(); len(batches) != 1 {
			t.Error("nothing was published")
		}
	})
}
