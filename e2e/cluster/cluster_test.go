//go:build cluster

// Package cluster installs and upgrades the chart in a real cluster, to show what
// only a kubelet and kube-proxy can. `make test-cluster` runs it.
//
// It uses the cluster of KUBECONFIG, with kubectl and helm from PATH. It makes and
// deletes namespaces and releases named portico-test-*, and on the host network it
// opens ports 7000-7002 and 8088 of the nodes. The nodes must have, or be able to
// pull, Portico's image and the chart's Envoy and BusyBox.
package cluster

import (
	"cmp"
	"flag"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	image     = flag.String("image", "", "Portico's image, as REPOSITORY:TAG")
	fromImage = flag.String("from-image", "", "the image to upgrade from; without it, the upgrade changes only a flag")
	fromChart = flag.String("from-chart", "", "the chart to upgrade from; without it, this tree's")
	set       = flag.String("set", "", "more values, as for helm --set")
)

const (
	chart    = "../../deploy/chart"
	patience = 10 * time.Minute
	// delay is drain.delaySeconds.
	delay = 10 * time.Second
)

func TestUpgrade(t *testing.T) {
	for _, topology := range []string{"central", "sidecar", "hostNetwork"} {
		t.Run(topology, func(t *testing.T) { newRelease(t, topology).testUpgrade() })
	}
}

// release is an installation, in a namespace of its name that also has the pods
// that play server and client.
type release struct {
	t              *testing.T
	name, topology string
}

func newRelease(t *testing.T, topology string) *release {
	r := &release{t, "portico-test-" + strings.ToLower(topology), topology}
	r.kubectl("create", "namespace", r.name) // It fails if that exists, so the cleanup takes nobody else's.
	t.Cleanup(r.remove)
	r.kubectl("label", "namespace", r.name, "pod-security.kubernetes.io/enforce=privileged")
	return r
}

func (r *release) remove() {
	if r.t.Failed() {
		pods, _ := r.try("", "kubectl", "get", "pods", "-o=wide")
		logs, _ := r.try("", "kubectl", "logs", "-l=app.kubernetes.io/name=portico", "--all-containers", "--prefix", "--ignore-errors", "--tail=25")
		r.t.Log(pods, logs)
	}
	for _, command := range [][]string{
		{"helm", "uninstall", r.name, "--ignore-not-found"},
		{"kubectl", "delete", "pods", "--all", "--grace-period=1", "--wait=false"},
		{"kubectl", "delete", "namespace", r.name, "--wait=false"},
	} {
		if _, err := r.try("", command[0], command[1:]...); err != nil {
			r.t.Error(err)
		}
	}
}

func (r *release) try(stdin, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(program, append([]string{"--namespace=" + r.name}, args...)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %v: %w: %s", program, args, err, &stderr)
	}
	return string(output), err
}

func (r *release) run(stdin, program string, args ...string) string {
	r.t.Helper()
	output, err := r.try(stdin, program, args...)
	if err != nil {
		r.t.Fatal(err)
	}
	return output
}

func (r *release) kubectl(args ...string) string { r.t.Helper(); return r.run("", "kubectl", args...) }

// await polls until done holds, and logs how long that took.
func (r *release) await(what string, done func() bool) {
	r.t.Helper()
	start := time.Now()
	for ; !done(); time.Sleep(2 * time.Second) {
		if time.Since(start) > patience {
			r.t.Fatalf("gave up waiting until %s", what)
		}
	}
	r.t.Logf("%s after %v", what, time.Since(start).Round(time.Second))
}

// deploy installs or upgrades.
func (r *release) deploy(chart, image string, values ...string) {
	r.t.Helper()
	tag := strings.LastIndexByte(image, ':')
	if tag < 0 {
		r.t.Fatalf("the image %q has no tag", image)
	}
	args := []string{"upgrade", "--install", r.name, chart}
	for _, value := range append(values, "topology="+r.topology, "portico.image.repository="+image[:tag], "portico.image.tag="+image[tag+1:],
		"namespaces={"+r.name+"}", "replicas=1", "central.replicas=1", "front.type=ClusterIP", "tunnels.enabled=true", "loadBalancer.class=example.com/test",
		fmt.Sprint("drain.delaySeconds=", delay.Seconds()), "drain.timeoutSeconds=3600", "envoy.drainTimeSeconds=5", *set) {
		args = append(args, "--set="+value)
	}
	r.run("", "helm", args...)
}

// awaitRollout waits for the new pods. For a DaemonSet it also waits until the old ones have
// drained, because its status counts only the oldest pod of each node.
func (r *release) awaitRollout() {
	r.t.Helper()
	start := time.Now()
	r.kubectl("rollout", "status", "deployments,daemonsets", "--timeout="+patience.String())
	r.t.Logf("rolled out after %v", time.Since(start).Round(time.Second))
}

// envoyPods returns a field of each pod that holds an Envoy, and has it.
func (r *release) envoyPods(field string) []string {
	r.t.Helper()
	return strings.Fields(r.kubectl("get", "pods", "-l=app.kubernetes.io/component=proxy", "-o=jsonpath={.items[*]."+field+"}"))
}

func (r *release) testUpgrade() {
	t, sameChart := r.t, *fromChart == ""
	r.run(strings.ReplaceAll(workloads, "RELEASE", r.name), "kubectl", "apply", "-f=-")
	r.deploy(cmp.Or(*fromChart, chart), cmp.Or(*fromImage, *image))
	r.awaitRollout()
	r.kubectl("wait", "--for=condition=Ready", "pod/server", "pod/client", "--timeout="+patience.String())
	r.kubectl("wait", "--for=condition="+r.name+"/Exposed", "service/plain", "service/elected", "service/balanced", "--timeout="+patience.String())

	address := r.envoyPods("status.hostIP")[0]
	if r.topology != "hostNetwork" {
		address = r.kubectl("get", "service", r.name, "-o=jsonpath={.spec.clusterIP}")
	}
	held, old := r.holdEveryMode(address), r.envoyPods("metadata.name")
	if r.topology == "sidecar" && sameChart && *fromImage != "" {
		r.testRestart(old[0], address)
		held.check()
	}

	steady := r.steady(address)
	r.deploy(chart, *image, "portico.extraArgs={-remote-ttl=6m}")
	if r.topology == "central" && sameChart {
		r.awaitRollout()
		if now := r.envoyPods("metadata.name"); !slices.Equal(now, old) {
			t.Errorf("the upgrade replaced the Envoy pods %v by %v", old, now)
		}
		r.kubectl("rollout", "restart", "deployment/"+r.name)
	}
	r.await("the pod with the held connections is being deleted", func() bool {
		return r.kubectl("get", "pod", old[0], "-o=jsonpath={.metadata.deletionTimestamp}") != ""
	})
	for end := time.Now().Add(delay + 15*time.Second); time.Now().Before(end); time.Sleep(2 * time.Second) {
		held.check()
	}
	if r.topology != "hostNetwork" && sameChart {
		if ready := r.kubectl("get", "pod", old[0], `-o=jsonpath={.status.conditions[?(@.type=="Ready")].status}`); ready != "True" {
			t.Error("the draining pod is not ready, so some balancers would close its connections")
		}
	}

	held.close()
	// The first release's central Envoys wait out the whole drain.
	if r.topology != "central" || sameChart {
		r.await("the old pods have ended, with an hour of their drain left", func() bool { return len(r.envoyPods("metadata.deletionTimestamp")) == 0 })
	}
	r.awaitRollout()
	r.holdEveryMode(address).close()
	failed, gap := steady.stop()
	if r.topology != "hostNetwork" && failed > 0 {
		t.Errorf("%d new clients failed", failed)
	}
	// This only tells a handover from the gap between two pods. It allows for a slow node.
	if r.topology == "hostNetwork" && sameChart && gap > 3*time.Second {
		t.Errorf("the node refused clients for %v", gap)
	}
}

// testRestart replaces only the Portico container, which must not drain.
func (r *release) testRestart(pod, address string) {
	steady := r.steady(address)
	r.kubectl("set", "image", "pod/"+pod, "portico="+*image)
	r.await("the Portico container has restarted", func() bool {
		return r.kubectl("get", "pod", pod, "-o=jsonpath={.status.containerStatuses[0]['restartCount', 'ready']}") == "1 true"
	})
	r.holdEveryMode(address).close()
	steady.stop() // The only pod is unready while the container is down.
	if log := r.kubectl("logs", pod, "-c=portico", "--previous"); strings.Contains(log, "draining") {
		r.t.Errorf("Portico drained although its pod stayed:\n%s", log)
	}
}
