package chaos

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/portico-proxy/portico/e2e/rig"
	"github.com/portico-proxy/portico/internal/kube"
)

// catchUp is the promise. Portico needs a fifth of it.
const catchUp = 15 * time.Second

func TestAPIOutage(t *testing.T) {
	t.Parallel()
	env := rig.StartCluster(t).Env(t)
	env.Controllers.Kill()
	pod := rig.NewMock(t)
	web := env.Service("web", rig.Selectorless, rig.Expose("true"))
	slice := web.Slice(pod.Addr)
	portico := env.Portico(rig.Options{Rights: rig.WithStatus(rig.Read("secrets").AtHome())})
	envoy, to := portico.Envoy(), portico.At(web.NodePort())
	web.WaitCondition(exposed, "Serving")

	noticed := func() {
		rig.Eventually(t, func() error {
			if portico.Metrics()["portico_api_staleness_seconds"] == 0 {
				return errors.New("the outage has not been noticed")
			}
			return nil
		})
	}
	// The last state is served, also to an Envoy that starts now.
	endure := func() {
		envoy.Restart()
		envoy.WaitLive()
		rig.Reaches(t, to, pod)
		held := rig.Hold(t, to)
		rig.Consistently(t, *outage, func() error { _, err := portico.Get("/readyz"); return errors.Join(err, held.Ping()) })
	}
	// Both watches have to be back: that of Services, and that of slices.
	catchesUp := func(after string) {
		waitWritable(t, env)
		back, number := time.Now(), rig.Port()
		pod = rig.NewMock(t)
		slice.Set(pod.Addr)
		web.Edit(rig.Expose(fmt.Sprint("true, ", number)))
		rig.Reaches(t, portico.At(number), pod)
		took := time.Since(back).Round(time.Millisecond)
		if t.Logf("%s: caught up in %v", after, took); took > catchUp {
			t.Errorf("%s: want at most %v", after, catchUp)
		}
		web.WaitCondition(exposed, "Serving", fmt.Sprint(number))
		rig.Becomes(t, "the staleness", 0, func() float64 { return portico.Metrics()["portico_api_staleness_seconds"] })
	}

	env.API.Freeze()
	noticed()
	endure()
	env.API.Thaw()
	catchesUp("a frozen API server")

	// The API server keeps its watches open meanwhile, so there is nothing to notice.
	env.Etcd.Kill()
	endure()
	backup := filepath.Join(rig.Dir(t), "backup")
	rig.Must(t, os.CopyFS(backup, os.DirFS(dataOf(env.Etcd))))
	env.Etcd.Start()
	catchesUp("a killed etcd")

	// The backup's revisions are lower than those that Portico has seen. The API
	// server takes a watch from the future, and tells it nothing.
	for i := range 100 {
		web.Edit(rig.Annotate("example.com/count", fmt.Sprint(i)))
	}
	lost := env.Service("lost", rig.Selectorless, rig.Expose("true"))
	lost.Slice(pod.Addr)
	rig.Reaches(t, portico.At(lost.NodePort()), pod)
	env.API.Kill()
	env.Etcd.Kill()
	noticed()
	endure()
	rig.Must(t, errors.Join(os.RemoveAll(dataOf(env.Etcd)), os.Rename(backup, dataOf(env.Etcd))))
	env.Etcd.Start()
	env.API.Start()
	askUntilAllowed(t, portico.Kubeconfig, env.Namespace)
	catchesUp("a killed API server, and etcd restored from a backup")
	rig.Closed(t, portico.At(lost.NodePort()))
}

// askUntilAllowed asks as Portico does, but more often, so that it meets the
// moment in which a starting API server refuses everybody.
func askUntilAllowed(t *testing.T, kubeconfig, namespace string) {
	t.Helper()
	c, err := kube.Connect(kubeconfig)
	rig.Must(t, err)
	refusals := 0
	rig.Eventually(t, func() (err error) {
		for range 50 {
			err = c.TryList(t.Context(), &corev1.ServiceList{}, namespace)
			if errors.Is(err, kube.ErrForbidden) {
				t.Fatalf("a permission was taken to be missing: %v", err)
			}
			if !apierrors.IsForbidden(err) {
				break
			}
			refusals++
		}
		return err
	})
	t.Logf("the starting API server refused %d requests", refusals)
}

func dataOf(etcd *rig.Process) string {
	for _, arg := range etcd.Command.Args {
		if dir, ok := strings.CutPrefix(arg, "--data-dir="); ok {
			return dir
		}
	}
	panic("etcd has no data folder")
}
