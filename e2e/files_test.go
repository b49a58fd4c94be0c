package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

// nodePortManifest is an exposed Service in the default namespace, and its slice.
func nodePortManifest(name string, nodePort uint16, mocks ...*rig.Mock) string {
	var endpoints []string
	for _, mock := range mocks {
		endpoints = append(endpoints, fmt.Sprintf("{addresses: [%s]}", mock))
	}
	return fmt.Sprintf(`---
apiVersion: v1
kind: Service
metadata: {name: %[1]s, annotations: {portico/expose: "true"}}
spec: {type: NodePort, ports: [{port: 80, nodePort: %[2]d}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: %[1]s, labels: {kubernetes.io/service-name: %[1]s}}
addressType: IPv4
ports: [{port: %[3]d}]
endpoints: [%[4]s]
`, name, nodePort, rig.MockPort, strings.Join(endpoints, ", "))
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	rig.Must(t, os.WriteFile(path, []byte(content), 0o600))
}

func TestServeFollowsAFolder(t *testing.T) {
	t.Parallel()
	a, b := rig.NewMock(t), rig.NewMock(t)
	web := rig.File(t, "web.yaml", nodePortManifest("web", 30080, a))
	folder := filepath.Dir(web)
	portico := rig.PorticoOnFiles(t, folder, rig.Options{})
	envoy := portico.Envoy()
	port := portico.At(30080)
	rig.Reaches(t, port, a)
	held, traffic := rig.Hold(t, port), rig.Steady(t, port)

	t.Log("written in place")
	writeFile(t, web, nodePortManifest("web", 30080, b))
	rig.Reaches(t, port, b)

	t.Log("saved as vim does")
	rig.Must(t, os.Rename(web, web+"~"))
	writeFile(t, web, nodePortManifest("web", 30080, a, b))
	rig.Must(t, os.Remove(web+"~"))
	rig.Reaches(t, port, a, b)

	t.Log("broken, while another file comes")
	writeFile(t, web, "apiVersion: v1\nkind: Service\nmetadata: {name: web\n")
	portico.WaitLog("web.yaml:", "last good state")
	other := filepath.Join(folder, "other.yaml")
	writeFile(t, other, nodePortManifest("other", 30081, a))
	rig.Reaches(t, portico.At(30081), a)
	rig.Reaches(t, port, a, b)

	t.Log("empty, while the other file goes")
	writeFile(t, web, "")
	portico.WaitLog("web.yaml", "empty")
	rig.Must(t, os.Remove(other))
	rig.Closed(t, portico.At(30081))
	rig.Reaches(t, port, a, b)

	t.Log("fixed by a rename")
	rig.Must(t, os.Rename(rig.File(t, "new.yaml", nodePortManifest("web", 30080, a)), web))
	rig.Reaches(t, port, a)

	envoy.WaitDrained()
	held.Check()
	traffic.Check()
}

func TestServeFollowsAConfigMap(t *testing.T) {
	t.Parallel()
	volume := rig.Dir(t)
	// These are the kubelet's steps.
	project := func(mock *rig.Mock) {
		old, _ := filepath.EvalSymlinks(filepath.Join(volume, "..data"))
		data, err := os.MkdirTemp(volume, "..2026_")
		rig.Must(t, err)
		writeFile(t, filepath.Join(data, "web.yaml"), nodePortManifest("web", 30080, mock))
		rig.Must(t, os.Symlink(filepath.Base(data), filepath.Join(volume, "..data_tmp")))
		rig.Must(t, os.Rename(filepath.Join(volume, "..data_tmp"), filepath.Join(volume, "..data")))
		rig.Must(t, os.RemoveAll(old))
	}
	project(rig.NewMock(t))
	rig.Must(t, os.Symlink("..data/web.yaml", filepath.Join(volume, "web.yaml")))
	portico := rig.PorticoOnFiles(t, volume, rig.Options{})
	portico.Envoy()
	traffic := rig.Steady(t, portico.At(30080))

	for range 2 {
		mock := rig.NewMock(t)
		project(mock)
		rig.Reaches(t, portico.At(30080), mock)
	}
	traffic.Check()
}

func TestEnvoyRunsWhatRenderPrints(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	a, b := env.Pod("a", "web"), env.Pod("b", "web")
	env.Pod("c", "web", rig.Unready)
	web := env.Service("web", rig.Expose("true"))
	env.Service("wrong-type", rig.Expose("true"), rig.ClusterIP)
	rig.Becomes(t, "whether the controller is done", true, func() bool {
		return strings.Contains(env.Kubectl("get", "endpointslices", "-o", "yaml").Stdout, b.String())
	})

	addr, statsPort := rig.Addr(), rig.Port()
	result := rig.Run(t, rig.Command{
		Path:  rig.Binary(t),
		Args:  []string{"render", "-f", "-", "-bind-address", addr.String(), "-envoy-stats-port", fmt.Sprint(statsPort), "-envoy-admin-port", fmt.Sprint(rig.Port())},
		Stdin: env.Kubectl("get", "services,endpointslices,pods", "-o", "yaml").Stdout,
	})
	// The refused Service sets the exit code, and the rest is printed all the same.
	if result.Code != 1 || strings.Count(result.Stderr, "\n") != 1 || !strings.Contains(result.Stderr, "wrong-type") {
		t.Errorf("want exit code 1 and one line about wrong-type, got %d and %q", result.Code, result.Stderr)
	}

	rig.StartEnvoy(t, result.Stdout).WaitLive()
	rig.Reaches(t, rig.At(addr, web.NodePort()), a, b)
	for _, path := range []string{"/healthz", "/stats"} {
		_, err := rig.Get(fmt.Sprintf("http://%s:%d%s", addr, statsPort, path))
		rig.Must(t, err)
	}
}
