package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

func testImport(t *testing.T, e edge) {
	pod, client := e.Pod("imported", "imported"), rig.Addr()
	for _, name := range []string{"both", "proxied", "patched"} {
		e.Service(name, rig.ClusterIP, rig.Selects("imported"), rig.Ports(rig.TCP("main", 80), rig.UDP("game", 81)))
	}
	configMap := func(entries ...string) string {
		data := strings.ReplaceAll(strings.Join(entries, ", "), "NS", e.Namespace)
		return rig.File(t, "map.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: services}\ndata: {"+data+"}\n")
	}

	script := rig.Output(t, rig.Binary(t), "import",
		"-tcp", configMap(`"6000": "NS/both:80"`, `"6001": "NS/proxied:main:PROXY:proxy"`), "-udp", configMap(`"6000": "NS/both:game"`))
	result := rig.Run(t, rig.Command{Path: "sh", Args: []string{"-e"}, Stdin: script, Env: []string{
		"PATH=" + filepath.Dir(rig.Tool(t, "kubectl")), "KUBECONFIG=" + e.Admin.Kubeconfig(t), "KUBECACHEDIR=" + rig.Dir(t),
	}})
	if result.Code != 0 {
		t.Fatalf("%s%+v", script, result)
	}
	reachesAll(t, []rig.Target{e.at(6000), e.at(6000).UDP(), e.at(6001).Proxied(client)}, pod)
	expectHeader(t, rig.Hold(t, e.at(6001).Proxied(client)), fmt.Appendf(nil, "PROXY TCP4 %s ", client))

	patch := rig.Output(t, rig.Binary(t), "import", "-o", "yaml", "-tcp", configMap(`"6002": "NS/patched:main"`))
	if result := e.Kubectl("patch", "service", "patched", "--patch", patch); result.Code != 0 {
		t.Fatalf("%s%+v", patch, result)
	}
	rig.Reaches(t, e.at(6002), pod)
}
