package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/manual"
	"github.com/portico-proxy/portico/e2e/rig"
)

// reader follows guides in a shell, as a user would. It also does what the test's
// cluster has no controller for: it starts Portico's pod, and gives the fronts an address.
type reader struct {
	*installation
	// cloud is what the fronts' status gets, and envoyAddress where Envoy listens.
	cloud        corev1.LoadBalancerIngress
	envoyAddress string

	pod      *rig.RunningPod
	dir      string
	shellEnv []string
}

// changesSomething matches the commands that must work the first time. The others
// are repeated until they do, since Portico may still be applying the last change.
var changesSomething = regexp.MustCompile(`^(helm|openssl|kubectl( \S+)* (apply|annotate|create|label)) `)

// follow saves a guide's named YAML blocks as files, and runs its console blocks.
func (r *reader) follow(g guide) {
	page, err := os.ReadFile(filepath.Join(rig.Root(), "docs", g.page))
	rig.Must(r.t, err)
	r.openShell()
	g.prepare(r)
	var last manual.Command
	for _, block := range manual.Blocks(string(page)) {
		if action := g.before[block.Heading]; action != nil {
			action(r)
		}
		if name := block.FileName(); name != "" {
			path := filepath.Join(r.dir, name)
			rig.Must(r.t, os.MkdirAll(filepath.Dir(path), 0o755))
			rig.Must(r.t, os.WriteFile(path, []byte(block.Text), 0o644))
		}
		if block.Language != "console" {
			continue
		}
		for _, last = range block.Commands() {
			if g.missingClient == "" || !slices.Contains(strings.Fields(last.Line), g.missingClient) {
				r.run(g.page, last)
			}
		}
	}
	if last.Output == "" {
		r.t.Errorf("%s does not end with a command and its output", g.page)
	}
	if g.insteadOfClient != nil {
		g.insteadOfClient(r)
	}
	r.deleteAll(r.Namespace, &corev1.Service{}, &corev1.Pod{})
}

// openShell makes a folder that has the repository's deploy folder, as a clone does.
func (r *reader) openShell() {
	r.dir = rig.Dir(r.t)
	rig.Must(r.t, os.Symlink(deployPath(""), filepath.Join(r.dir, "deploy")))
	bin := rig.Dir(r.t)
	programs := map[string]string{"portico": rig.Binary(r.t), "kubectl-portico": rig.Binary(r.t)}
	for _, name := range []string{"kubectl", "helm", "openssl", "psql", "redis-cli"} {
		programs[name] = rig.Tool(r.t, name)
	}
	for name, path := range programs {
		rig.Must(r.t, os.Symlink(path, filepath.Join(bin, name)))
	}
	admin := r.Admin
	admin.Namespace = r.Namespace
	r.shellEnv = []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "HOME=" + r.dir, "KUBECONFIG=" + admin.Kubeconfig(r.t)}
}

func (r *reader) run(page string, c manual.Command) {
	r.t.Helper()
	attempt := func() error {
		result := rig.Run(r.t, rig.Command{Path: rig.Tool(r.t, "bash"), Args: []string{"-c", c.Line}, Dir: r.dir, Env: r.shellEnv})
		output := result.Stdout + result.Stderr
		if c.Output == "" && result.Code != 0 || c.Output != "" && !c.Shows(output) {
			return fmt.Errorf("%s: %s\nexits with %d, and prints:\n%s\nThe page shows:\n%s", page, c.Line, result.Code, output, c.Output)
		}
		return nil
	}
	if changesSomething.MatchString(c.Line) {
		rig.Must(r.t, attempt())
	} else {
		rig.Eventually(r.t, attempt)
	}
	if strings.HasPrefix(c.Line, "helm ") {
		r.replacePod()
	}
}

// replacePod runs the pod that the release now asks for.
func (r *reader) replacePod() {
	r.stopPod()
	var daemonSets appsv1.DaemonSetList
	if r.AtHome().List(&daemonSets); len(daemonSets.Items) > 0 {
		r.pod = r.runDaemonSet()
		return
	}
	var fronts corev1.ServiceList
	r.AtHome().List(&fronts)
	for _, front := range fronts.Items {
		if front.Spec.Type == corev1.ServiceTypeLoadBalancer {
			r.UpdateStatus(&front, func() { front.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{r.cloud} })
		}
	}
	// All pods share one network here, so a wildcard would take the servers' own ports.
	template := r.deployment("").Spec.Template
	portico := &template.Spec.Containers[0]
	portico.Args = append(portico.Args, "-bind-address="+r.envoyAddress, "-envoy-stats-address=0.0.0.0")
	r.pod = r.kubelet.Run(r.Env, template, r.node)
}

// stopPod also deletes the Leases, so that the next pod leads at once.
func (r *reader) stopPod() {
	if r.pod == nil {
		return
	}
	for _, container := range r.pod.Containers {
		container.Kill()
	}
	r.deleteAll(r.Home, &corev1.Pod{}, &coordinationv1.Lease{})
}

func (r *reader) deleteAll(namespace string, kinds ...client.Object) {
	for _, kind := range kinds {
		rig.Must(r.t, r.Client.DeleteAllOf(r.t.Context(), kind, client.InNamespace(namespace), client.GracePeriodSeconds(0)))
	}
}
