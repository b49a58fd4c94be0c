package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/portico-proxy/portico/e2e/rig"
)

// The containers of the DaemonSet run with its arguments, users and capabilities.
// They are different users that must reach each other's sockets.
func TestDaemonSetServesPort53AndDrains(t *testing.T) {
	t.Parallel()
	if !rig.Alone(t) {
		return
	}
	setpriv := setprivAsRoot(t)
	manifest, err := os.ReadFile(filepath.Join(rig.Root(), "deploy/manifests/host-network/daemonset.yaml"))
	rig.Must(t, err)
	var set appsv1.DaemonSet
	rig.Must(t, yaml.UnmarshalStrict(manifest, &set))
	spec := set.Spec.Template.Spec

	env, addr, addr6 := rig.New(t), rig.Addr(), rig.Addr6()
	node, pod := env.Node("a", addr, nodeAddress(corev1.NodeInternalIP, addr6)), env.Pod("a", "web")
	dns := balanced(env, "dns", 53, rig.Families(corev1.IPv4Protocol, corev1.IPv6Protocol))

	// As open as an emptyDir. The rig's own folders are closed to other users.
	run, err := os.MkdirTemp("/tmp", "portico")
	rig.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(run) })
	rig.Must(t, os.Chmod(run, 0o777))
	kubeconfig := filepath.Join(run, "kubeconfig")
	rig.Must(t, os.WriteFile(kubeconfig, []byte(env.Account(rig.WithStatus(rig.May("list,watch", "nodes"))...).YAML()), 0o644))

	kubelet := strings.NewReplacer("/run/portico", run, "$(POD_NAME)", "pod", "$(NODE_NAME)", node.Name,
		"$(HOST_IP)", addr.String(), "$(HOST_IPS)", addr.String()+","+addr6.String())
	container := func(name, program string, more ...string) rig.Command {
		all := slices.Concat(spec.InitContainers, spec.Containers)
		c := all[slices.IndexFunc(all, func(c corev1.Container) bool { return c.Name == name })]
		args := append(privilegesOf(spec.SecurityContext, c.SecurityContext), program)
		for _, arg := range c.Args {
			args = append(args, kubelet.Replace(arg))
		}
		return rig.Command{Path: setpriv, Args: append(args, more...), Dir: run, Env: []string{"POD_NAME=pod", "POD_NAMESPACE=" + env.Home}}
	}
	if result := rig.Run(t, container("bootstrap", rig.Binary(t))); result.Code != 0 {
		t.Fatalf("bootstrap: %+v", result)
	}
	rig.Start(t, container("envoy", rig.Tool(t, "envoy")))
	portico := rig.Start(t, container("portico", rig.Binary(t), "-kubeconfig="+kubeconfig, "-namespace="+env.Namespace))

	waitListed(t, dns, addr, addr6)
	for _, to := range []rig.Target{rig.At(addr, 53), rig.At(addr6, 53)} {
		rig.Reaches(t, to, pod)
		rig.Reaches(t, to.UDP(), pod)
	}
	healthy := func() bool { _, err := rig.Get("http://127.0.0.1:8002/healthz"); return err == nil }
	rig.Becomes(t, "whether Envoy is ready", true, healthy)
	rig.Closed(t, rig.At(addr, 8002))
	rig.Closed(t, rig.At(addr, 8003))

	held := rig.Hold(t, rig.At(addr, 53))
	portico.Term()
	rig.Becomes(t, "whether Envoy is ready", false, healthy)
	if held.Check(); !portico.Running() {
		t.Error("Portico did not wait for the connection")
	}
}

// setprivAsRoot returns the program that plays a container runtime.
func setprivAsRoot(t *testing.T) string {
	t.Helper()
	setpriv := rig.Tool(t, "setpriv")
	if result := rig.Run(t, rig.Command{Path: setpriv, Args: []string{"--reuid=101", "true"}}); result.Code != 0 {
		rig.Skip(t, "only root can start a program as another user: %s", result.Stderr)
	}
	return setpriv
}

// privilegesOf returns setpriv's flags for a container that drops all capabilities.
func privilegesOf(pod *corev1.PodSecurityContext, c *corev1.SecurityContext) []string {
	capabilities := "--bounding-set=-all"
	for _, added := range c.Capabilities.Add {
		capabilities += ",+" + strings.ToLower(string(added))
	}
	return []string{
		fmt.Sprint("--reuid=", *cmp.Or(c.RunAsUser, pod.RunAsUser)), fmt.Sprint("--regid=", *cmp.Or(c.RunAsGroup, pod.RunAsGroup)),
		"--clear-groups", "--no-new-privs", capabilities,
	}
}
