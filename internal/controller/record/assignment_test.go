package record

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/controller"
	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/kube/kubetest"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/store"
)

// The plan is out of date: it knows nothing of the Lease, and proposes another number.
func TestNoWriteWhileAWatchIsForbidden(t *testing.T) {
	for want, run := range map[string]func(context.Context, *controller.Env){
		"create portico-port-20001": RunAssignments,
		"delete portico-port-20005": Assignments.RunCleanup,
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api, client := kubetest.NewAPI(t, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
					Name: "portico-port-20005", Labels: map[string]string{model.AssignmentLabel: "portico"},
					Annotations: map[string]string{model.RecordAnnotation: `{"number":20005,"service":"shop/db","servicePort":5432}`},
				}})
				api.Forbid(&corev1.ServiceList{})
				go kube.Watch[*corev1.Service, string]{List: &corev1.ServiceList{}, Replace: func([]string) {}}.Run(t.Context(), client, zap.NewNop())
				synctest.Wait()

				env, db := &controller.Env{Client: client, Store: store.New(), Log: zap.NewNop(), Installation: "portico"}, model.Name{Namespace: "shop", Name: "db"}
				env.Store.Post(map[model.Name]store.Entry{db: {Outcome: &model.Outcome{
					Service: db, ProposedAssignments: []model.Assignment{{Number: 20001, Service: "shop/db", ServicePort: 5432}},
				}}})
				go run(t.Context(), env)
				if time.Sleep(time.Minute); len(api.Writes()) > 0 {
					t.Errorf("during the 403, the first write is %q", api.Writes()[0])
				}
				api.Forbid(nil)
				if time.Sleep(time.Minute); !slices.Contains(api.Writes(), want) {
					t.Errorf("after the 403, the writes are %q, want %q", api.Writes(), want)
				}
			})
		})
	}
}
