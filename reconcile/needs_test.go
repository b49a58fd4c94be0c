package reconcile

import (
	"testing"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/plan"
)

func servedBy(name, clusters string) item {
	return itemOf((&plan.Config{}).Parse("", &corev1.Service{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: name, Annotations: map[string]string{"portico/expose": "true", "portico/clusters": clusters},
	}}))
}

func TestAServiceWaitsForItsRemoteClusters(t *testing.T) {
	in := newInbox(&plan.Config{}, zap.NewNop())
	n := newNeeds(in, true)
	expect := func(when string, want ...item) {
		t.Helper()
		facts, _, _ := in.take()
		if len(facts) != len(want) {
			t.Errorf("%s: the inbox has %d facts, want %d", when, len(facts), len(want))
		}
		for _, each := range want {
			if fact, ok := facts[each.id]; !ok || fact != each.fact {
				t.Errorf("%s: the inbox lacks the latest fact of %v", when, each.id)
			}
		}
	}
	local, web, api := servedBy("db", "local"), servedBy("web", "east"), servedBy("api", "local > *")
	n.put(local)
	expect("a local Service", local)
	if _, named := n.whileRemotesNamed(t.Context()); named {
		t.Error("local counts as a remote cluster")
	}

	n.put(web, api, local)
	expect("before the remote clusters are read", local)
	named, _ := n.whileRemotesNamed(t.Context())
	n.put(item{id: api.id})
	expect("a deletion", item{id: api.id})
	n.release(named)
	expect("once they are read", web)
	n.put(api)
	expect("while they are read", api)

	n.put(item{id: api.id}, item{id: web.id})
	expect("the last deletions", item{id: api.id}, item{id: web.id})
	n.put(web)
	if n.release(named) {
		t.Error("the remote clusters still count as read")
	}
	expect("before they are read again")
}
