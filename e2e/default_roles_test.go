package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
)

const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, userGroups: ["system:serviceaccounts"]}]
`

// TestDefaultRolesAllowEveryRequest runs each default installation from its start
// to its stop, and then reads the API server's audit log.
func TestDefaultRolesAllowEveryRequest(t *testing.T) {
	t.Parallel()
	if !rig.Alone(t) {
		return
	}
	auditLog := rig.Dir(t) + "/audit.log"
	cluster := rig.StartCluster(t, "--audit-log-path="+auditLog, "--audit-policy-file="+rig.File(t, "policy.yaml", auditPolicy))
	kubelet := rig.NewKubelet(t)
	for name, start := range map[string]func(*installation) *rig.RunningPod{
		"chart": func(i *installation) *rig.RunningPod { i.install("restricted"); return i.runDeployment("") },
		"chart on the host network": func(i *installation) *rig.RunningPod {
			i.install("privileged", "topology=hostNetwork")
			return i.runDaemonSet()
		},
		"chart for one namespace": func(i *installation) *rig.RunningPod {
			i.install("restricted", "namespaces={"+i.Namespace+"}")
			return i.runDeployment("")
		},
		"manifests":                     func(i *installation) *rig.RunningPod { i.applyManifests("default"); return i.runDeployment("") },
		"manifests on the host network": func(i *installation) *rig.RunningPod { i.applyManifests("host-network"); return i.runDaemonSet() },
	} {
		t.Run(name, func(t *testing.T) {
			env := cluster.Env(t)
			i := &installation{Env: env, t: t, kubelet: kubelet, name: env.Namespace, node: env.Node("a", rig.Addr())}
			rig.Must(t, os.Truncate(auditLog, 0))
			pod := start(i)
			// Both folders of manifests have these names, and must not lend each other roles, a leader or a pod.
			t.Cleanup(func() {
				i.AtHome().Kubectl("delete", "clusterrolebindings,rolebindings", "-l", "app.kubernetes.io/instance="+i.name)
				i.AtHome().Kubectl("delete", "leases", "--all")
				rig.Must(t, i.Client.DeleteAllOf(context.Background(), &corev1.Pod{},
					client.InNamespace(i.AtHome().Namespace), client.GracePeriodSeconds(0)))
			})

			db, dbPod := i.expose("db", "5432", rig.Annotate("portico/active", "elect"))
			rig.Reaches(t, rig.At(pod.Addr, 5432), dbPod)
			db.WaitCondition(i.name+"/Exposed", "Serving")
			db.Edit(rig.Unannotate("portico/active"), rig.Annotate("portico/idle-timeout", "never valid"))
			rig.Becomes(t, "whether the election's Lease exists", false, func() bool { return electionOf(env, db) != nil })
			rig.Becomes(t, "whether there is an Event", true, func() bool { return len(db.Events()) > 0 })
			portico := pod.Containers["portico"]
			pod.Terminate()
			portico.Term()
			portico.WaitLog("drain", "Envoy")
			portico.Kill()

			allowed, forbidden := auditedRequests(t, auditLog)
			if allowed == 0 || len(forbidden) > 0 {
				t.Errorf("%d requests were allowed, and these were forbidden:\n%s", allowed, strings.Join(forbidden, "\n"))
			}
		})
	}
}

func auditedRequests(t *testing.T, path string) (allowed int, forbidden []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	rig.Must(t, err)
	for line := range strings.Lines(string(text)) {
		if !strings.HasSuffix(line, "\n") {
			break // It is still being written.
		}
		var event struct {
			Verb, RequestURI string
			ResponseStatus   struct{ Code int }
		}
		rig.Must(t, json.Unmarshal([]byte(line), &event))
		if event.ResponseStatus.Code == http.StatusForbidden {
			forbidden = append(forbidden, fmt.Sprint(event.Verb, " ", event.RequestURI))
		} else {
			allowed++
		}
	}
	slices.Sort(forbidden)
	return allowed, slices.Compact(forbidden)
}
