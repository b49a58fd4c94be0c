package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// podRoot is a folder that every user can reach. A test that runs Alone has its own.
const podRoot = "/run"

// Kubelet stands in for one, in a test that runs Alone. It runs a pod's containers
// as processes, with their arguments, environment, account, volumes, sysctls,
// capabilities and, if the tests run as root, user. All pods share the test's
// network. It enforces no resource limit, seccomp profile or read-only root.
type Kubelet struct {
	hosts string
	users bool // a process can become any user
}

// NewKubelet hides /run and /etc/hosts behind the test's own.
func NewKubelet(t testing.TB) *Kubelet {
	t.Helper()
	if os.Getenv(aloneVariable) == "" {
		t.Fatal("a Kubelet needs Alone")
	}
	mount, setpriv := Tool(t, "mount"), Tool(t, "setpriv")
	Output(t, mount, "-t", "tmpfs", "tmpfs", podRoot)
	k := &Kubelet{hosts: filepath.Join(podRoot, "hosts")}
	k.users = Run(t, Command{Path: setpriv, Args: []string{fmt.Sprint("--reuid=", nobody), "true"}}).Code == 0
	for target, source := range map[string]string{"portico": Binary(t), "envoy": Tool(t, "envoy"), "busybox": busyboxProgram(t)} {
		target = filepath.Join(podRoot, "bin", target)
		Must(t, os.MkdirAll(filepath.Dir(target), 0o755))
		Must(t, os.WriteFile(target, nil, 0o600))
		Output(t, mount, "--bind", source, target)
	}
	for _, applet := range []string{"sh", "wget", "timeout", "grep", "date", "sleep"} {
		Must(t, os.Symlink("busybox", filepath.Join(podRoot, "bin", applet)))
	}
	Must(t, os.WriteFile(k.hosts, nil, 0o644))
	Output(t, mount, "--bind", k.hosts, "/etc/hosts")
	return k
}

// busyboxProgram looks behind the script that `make tools` links, which a pod's user
// may not be able to reach.
func busyboxProgram(t testing.TB) string {
	return strings.TrimSpace(Output(t, Tool(t, "busybox"), "sh", "-c", "readlink /proc/$$/exe; true"))
}

// Resolve makes one name, and no other, lead to an address.
func (k *Kubelet) Resolve(t testing.TB, name string, addr netip.Addr) {
	t.Helper()
	Must(t, os.WriteFile(k.hosts, fmt.Appendf(nil, "%s %s\n", addr, name), 0o644))
}

// RunningPod is a pod that a Kubelet runs.
type RunningPod struct {
	// Addr is the pod's address, which on the host network is the node's.
	Addr netip.Addr
	// Containers are those that keep running, by name.
	Containers map[string]*Process

	env    *Env
	object *corev1.Pod
	fields map[string]string
	// paths leads from where the pod mounts its volumes to where they are.
	paths *strings.Replacer
	dir   string
	users bool
}

// Run creates a Pod in Home, which must admit it, starts its containers in
// order, and waits until all their probes pass.
func (k *Kubelet) Run(e *Env, template corev1.PodTemplateSpec, node *corev1.Node) *RunningPod {
	e.t.Helper()
	pod := &corev1.Pod{ObjectMeta: e.AtHome().Meta(unique("pod")), Spec: *template.Spec.DeepCopy()}
	pod.Labels, pod.Spec.NodeName = template.Labels, node.Name
	e.Create(pod)

	hostIP := node.Status.Addresses[0].Address
	p := &RunningPod{
		Addr: Addr(), Containers: map[string]*Process{}, env: e, object: pod, dir: filepath.Join(podRoot, pod.Name), users: k.users,
		fields: map[string]string{
			"metadata.name": pod.Name, "metadata.namespace": pod.Namespace, "spec.nodeName": node.Name,
			"status.hostIP": hostIP, "status.hostIPs": hostIP,
			"metadata.labels['" + corev1.LabelTopologyZone + "']": pod.Labels[corev1.LabelTopologyZone],
		},
	}
	if pod.Spec.HostNetwork {
		p.Addr = netip.MustParseAddr(hostIP)
	}
	p.fields["status.podIP"] = p.Addr.String()
	for _, s := range append([]corev1.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: "1024"}}, pod.Spec.SecurityContext.Sysctls...) {
		Must(e.t, os.WriteFile("/proc/sys/"+strings.ReplaceAll(s.Name, ".", "/"), []byte(s.Value), 0))
	}
	p.makeVolumes()

	for _, c := range pod.Spec.InitContainers {
		if c.RestartPolicy != nil {
			p.Containers[c.Name] = Start(e.t, p.command(c))
			p.awaitProbe(c, c.StartupProbe)
		} else if result := Run(e.t, p.command(c)); result.Code != 0 {
			e.t.Fatalf("the init container %s failed: %s", c.Name, result.Stderr)
		}
	}
	for _, c := range pod.Spec.Containers {
		p.Containers[c.Name] = Start(e.t, p.command(c))
	}
	for _, c := range p.containers() {
		p.awaitProbe(c, c.StartupProbe)
		p.awaitProbe(c, c.LivenessProbe)
		p.awaitProbe(c, c.ReadinessProbe)
	}
	return p
}

// Terminate starts a graceful deletion. It sends no signal: that is for the test to do.
func (p *RunningPod) Terminate() {
	p.env.t.Helper()
	Must(p.env.t, p.env.Client.Delete(context.Background(), p.object, client.GracePeriodSeconds(3600)))
}

// Ready runs each readiness probe once.
func (p *RunningPod) Ready() error {
	p.env.t.Helper()
	var errs []error
	for _, c := range p.containers() {
		errs = append(errs, p.probe(c, c.ReadinessProbe))
	}
	return errors.Join(errs...)
}

func (p *RunningPod) containers() []corev1.Container {
	return slices.Concat(p.object.Spec.InitContainers, p.object.Spec.Containers)
}

// URL returns that of a path on a named port.
func (p *RunningPod) URL(port, path string) string {
	p.env.t.Helper()
	for _, c := range p.containers() {
		for _, declared := range c.Ports {
			if declared.Name == port {
				return "http://" + At(p.Addr, uint16(declared.ContainerPort)).String() + path
			}
		}
	}
	p.env.t.Fatalf("the pod has no port named %s", port)
	return ""
}

func (p *RunningPod) makeVolumes() {
	t := p.env.t
	t.Helper()
	var pairs []string
	for _, c := range p.containers() {
		for _, mount := range c.VolumeMounts {
			pairs = append(pairs, mount.MountPath, filepath.Join(p.dir, mount.Name))
		}
	}
	p.paths = strings.NewReplacer(pairs...)
	for _, volume := range p.object.Spec.Volumes {
		dir := filepath.Join(p.dir, volume.Name)
		Must(t, os.MkdirAll(dir, 0o755))
		Must(t, os.Chmod(dir, 0o777))
		if volume.Secret != nil {
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: p.object.Namespace, Name: volume.Secret.SecretName}}
			p.env.Refresh(secret)
			Project(t, dir, secret.Data)
		}
		if volume.ConfigMap != nil {
			config := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: p.object.Namespace, Name: volume.ConfigMap.Name}}
			p.env.Refresh(config)
			files := map[string][]byte{}
			for name, text := range config.Data {
				files[name] = []byte(p.paths.Replace(text))
			}
			Project(t, dir, files)
		}
	}
}

// Project fills a folder as a kubelet does a Secret's volume. Called again, it
// replaces all the files in one step.
func Project(t testing.TB, dir string, files map[string][]byte) {
	t.Helper()
	version, data := unique("..version"), filepath.Join(dir, "..data")
	Must(t, os.Mkdir(filepath.Join(dir, version), 0o755))
	for name, content := range files {
		Must(t, os.WriteFile(filepath.Join(dir, version, name), content, 0o644))
		if err := os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)); !os.IsExist(err) {
			Must(t, err)
		}
	}
	Must(t, os.Symlink(version, data+"_tmp"))
	Must(t, os.Rename(data+"_tmp", data))
}

func (p *RunningPod) command(c corev1.Container) Command {
	t, spec := p.env.t, p.object.Spec
	t.Helper()
	env, variables := []string{"PATH=" + filepath.Join(podRoot, "bin")}, []string{}
	for _, v := range c.Env {
		if v.ValueFrom != nil {
			var known bool
			if v.Value, known = p.fields[v.ValueFrom.FieldRef.FieldPath]; !known {
				t.Fatalf("the rig does not know the field %s", v.ValueFrom.FieldRef.FieldPath)
			}
		}
		env, variables = append(env, v.Name+"="+v.Value), append(variables, "$("+v.Name+")", v.Value)
	}
	if automount := spec.AutomountServiceAccountToken; automount == nil || *automount {
		kubeconfig := filepath.Join(podRoot, p.object.Name+"."+c.Name+".kubeconfig")
		Must(t, os.WriteFile(kubeconfig, []byte(p.env.AccountOf(p.object.Namespace, spec.ServiceAccountName).YAML()), 0o644))
		env = append(env, "KUBECONFIG="+kubeconfig)
	}

	// As under a container runtime, only root is given the added capabilities.
	user := *cmp.Or(c.SecurityContext.RunAsUser, spec.SecurityContext.RunAsUser)
	capabilities := "--bounding-set=-all"
	for _, added := range c.SecurityContext.Capabilities.Add {
		if user == 0 {
			capabilities += ",+" + strings.ToLower(string(added))
		}
	}
	args := []string{"--no-new-privs", "--inh-caps=-all", capabilities}
	if p.users {
		args = append(args, fmt.Sprint("--reuid=", user), fmt.Sprint("--regid=", *spec.SecurityContext.RunAsGroup), "--clear-groups")
	}

	words := append([]string{"portico"}, c.Args...) // the entry point of Portico's image
	if len(c.Command) > 0 {
		words = slices.Concat(c.Command, c.Args)
	}
	args = append(args, p.words(words, variables)...)
	return Command{Path: Tool(t, "setpriv"), Args: args, Env: env, Dir: "/"}
}

func (p *RunningPod) awaitProbe(c corev1.Container, probe *corev1.Probe) {
	p.env.t.Helper()
	if probe != nil {
		p.Containers[c.Name].await(func() error { return p.probe(c, probe) })
	}
}

func (p *RunningPod) probe(c corev1.Container, probe *corev1.Probe) error {
	p.env.t.Helper()
	switch {
	case probe == nil:
		return nil
	case probe.Exec != nil:
		// The command needs no account, and must not rewrite the container's.
		command := p.Containers[c.Name].Command
		setpriv := slices.IndexFunc(command.Args, func(arg string) bool { return !strings.HasPrefix(arg, "--") })
		command.Args = slices.Concat(command.Args[:setpriv], p.words(probe.Exec.Command, nil))
		if result := Run(p.env.t, command); result.Code != 0 {
			return errors.New(result.Stderr)
		}
		return nil
	}
	get := probe.HTTPGet
	_, err := Get("http://" + net.JoinHostPort(cmp.Or(get.Host, p.Addr.String()), get.Port.String()) + get.Path)
	return err
}

// words returns a container's command line as this machine runs it.
func (p *RunningPod) words(line, variables []string) []string {
	words := []string{filepath.Join(podRoot, "bin", filepath.Base(line[0]))}
	for _, word := range line[1:] {
		words = append(words, p.paths.Replace(strings.NewReplacer(variables...).Replace(word)))
	}
	return words
}
