package reconcile

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/kube/kubetest"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

var (
	assigning = plan.Config{AutoPorts: annotation.PortRange{First: 20000, Last: 29999}}
	portLease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: "portico-port-20005", Labels: map[string]string{model.AssignmentLabel: "portico"},
		Annotations: map[string]string{model.RecordAnnotation: `{"number":20005,"service":"shop/db","servicePort":5432,"protocols":["TCP"]}`},
	}}
)

func database(expose, claims string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", Annotations: map[string]string{"portico/expose": expose}},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 5432}}},
		Status:     corev1.ServiceStatus{Conditions: []metav1.Condition{{Type: "portico/Claims", Status: metav1.ConditionTrue, Message: claims}}},
	}
}

func openPorts(o *model.Outcome) (ports []model.Port) {
	for _, f := range o.Frontends {
		ports = append(ports, f.Port)
	}
	return ports
}

func TestStartWhileLeasesAreForbidden(t *testing.T) {
	const waits = "no plan"
	allow := func(api *kubetest.API) { api.Forbid(nil) }
	for name, c := range map[string]struct {
		expose, claims string
		during         string
		then           func(*kubetest.API)
		after          string
	}{
		"a number is held":            {"auto", "20005/tcp", waits, allow, "[20005/tcp]"},
		"its holder is deleted":       {"auto", "20005/tcp", waits, func(api *kubetest.API) { api.SendDeletion(database("auto", "")) }, "[]"},
		"no status was ever written":  {"auto, 80", "", "[80/tcp]", allow, "[80/tcp 20005/tcp]"},
		"only a chosen port is held":  {"auto, 20080", "20080/tcp", "[20080/tcp]", allow, "[20005/tcp 20080/tcp]"},
		"a former chosen port is too": {"auto", "5432/tcp", "[]", allow, "[20005/tcp]"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api, client := kubetest.NewAPI(t, database(c.expose, c.claims), portLease)
				api.Forbid(&coordinationv1.LeaseList{})
				core, logs := observer.New(zap.ErrorLevel)
				batches := make(chan Batch, 10)
				go func() {
					_ = NewLoop(assigning, Cluster{Client: client}, zap.New(core)).Run(t.Context(), func(b Batch) { batches <- b })
				}()
				open := waits
				expect := func(when, want string) {
					t.Helper()
					for time.Sleep(time.Minute); len(batches) > 0; {
						open = "[]"
						for _, change := range (<-batches).Changes {
							open = fmt.Sprint(openPorts(change.New))
						}
					}
					if open != want {
						t.Fatalf("%s: %s, want %s", when, open, want)
					}
				}
				expect("during the 403", c.during)
				if told := logs.FilterMessageSnippet("Leases").Len() == 1; told != (c.during == waits) {
					t.Errorf("the errors in the log are %v", logs.All())
				}
				c.then(api)
				expect("afterwards", c.after)
			})
		})
	}
}

func TestOnceOpensOnlyRecordedNumbers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		once := func(source Cluster) *model.Outcome {
			planner, err := Once(t.Context(), assigning, source, zap.NewNop())
			if err != nil {
				t.Fatal(err)
			}
			return planner.Outcomes()[0]
		}
		api, client := kubetest.NewAPI(t, database("auto", "20005/tcp"), portLease)
		if open := fmt.Sprint(openPorts(once(Cluster{Client: client}))); open != "[20005/tcp]" {
			t.Errorf("with the Lease, %s is open", open)
		}
		api.Forbid(&coordinationv1.LeaseList{})
		_, elsewhere := kubetest.NewAPI(t, database("auto", "20005/tcp"))
		for name, source := range map[string]Cluster{"forbidden": {Client: client}, "in another namespace": {Client: elsewhere}} {
			if o := once(source); len(o.Frontends) > 0 || !strings.Contains(fmt.Sprint(o.Problems), "POD_NAMESPACE") {
				t.Errorf("Leases %s: %v is open, and the problems are %v", name, openPorts(o), o.Problems)
			}
		}
	})
}

func TestAnElectedPodOutlastsAStartWhileLeasesAreForbidden(t *testing.T) {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: "election", Labels: map[string]string{model.ElectionLabel: "portico"},
		Annotations: map[string]string{model.RecordAnnotation: `{"service":"shop/db","active":{"pod":"db-0","targets":{"":"10.0.0.1:5432"}}}`},
	}}
	for reason, want := range map[model.Reason][]string{model.Elected: {"db-0"}, model.NoEligiblePod: {"", "db-0"}} {
		synctest.Test(t, func(t *testing.T) {
			db := database("5432", "")
			db.Annotations["portico/active"] = "elect"
			db.Status.Conditions = []metav1.Condition{{Type: "portico/Active", Reason: string(reason)}}
			api, client := kubetest.NewAPI(t, db, lease)
			api.Forbid(&coordinationv1.LeaseList{})
			batches := make(chan Batch, 10)
			go func() {
				_ = NewLoop(plan.Config{}, Cluster{Client: client}, zap.NewNop()).Run(t.Context(), func(b Batch) { batches <- b })
			}()
			time.Sleep(time.Minute)
			api.Forbid(nil)
			var active []string
			for time.Sleep(time.Minute); len(batches) > 0; {
				for _, change := range (<-batches).Changes {
					active = append(active, change.New.Election.Active)
				}
			}
			if !slices.Equal(active, want) {
				t.Errorf("with a status that says %s, the plans have the active pods %q, want %q", reason, active, want)
			}
		})
	}
}
