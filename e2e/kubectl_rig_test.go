package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/cri-streaming/pkg/streaming/portforward"

	"github.com/portico-proxy/portico/e2e/rig"
)

// pluginUser runs the real kubectl, with the plugin on its PATH.
type pluginUser struct {
	t   *testing.T
	env []string
	// kubeconfig is the path of its account's file.
	kubeconfig string
}

func newPluginUser(t *testing.T, account rig.Account, namespace string) pluginUser {
	dir := rig.Dir(t)
	rig.Must(t, os.Symlink(rig.Binary(t), filepath.Join(dir, "kubectl-portico")))
	account.Namespace = namespace
	kubeconfig := account.Kubeconfig(t)
	return pluginUser{t, []string{"PATH=" + dir, "KUBECONFIG=" + kubeconfig}, kubeconfig}
}

func (u pluginUser) in(t *testing.T) pluginUser { u.t = t; return u }

func (u pluginUser) run(line string) rig.Result {
	u.t.Helper()
	return rig.Run(u.t, rig.Command{Path: rig.Tool(u.t, "kubectl"), Args: strings.Fields("portico " + line), Env: u.env})
}

// gets runs `kubectl portico` once, and wants an exit code and a line for each pattern.
func (u pluginUser) gets(line string, code int, patterns ...string) rig.Result {
	u.t.Helper()
	result := u.run(line)
	if err := printed(result, code, patterns...); err != nil {
		u.t.Errorf("kubectl portico %s: %v", line, err)
	}
	return result
}

// awaits is gets for what takes a while to become true.
func (u pluginUser) awaits(line string, code int, patterns ...string) {
	u.t.Helper()
	rig.Eventually(u.t, func() error { return printed(u.run(line), code, patterns...) })
}

// printed matches whole lines, whatever the width of their columns. A pattern that
// starts with "!" must match none.
func printed(result rig.Result, code int, patterns ...string) error {
	output := result.Stdout + result.Stderr
	for _, pattern := range patterns {
		expression, unwanted := strings.CutPrefix(pattern, "!")
		if regexp.MustCompile(`(?m)^ *`+strings.ReplaceAll(expression, " ", " +")+`$`).MatchString(output) == unwanted {
			return fmt.Errorf("want %q in\n%s", pattern, output)
		}
	}
	if result.Code != code {
		return fmt.Errorf("exit code %d, want %d:\n%s", result.Code, code, output)
	}
	return nil
}

// forwardingNode returns a Node whose kubelet does one thing: it forwards ports to this
// host's loopback, with the server that container runtimes use.
func forwardingNode(t *testing.T, env *rig.Env) *corev1.Node {
	kubelet := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		portforward.ServePortForward(w, r, toLoopback{}, "", "", &portforward.V4Options{}, time.Minute, time.Minute, portforward.SupportedProtocols)
	}))
	address := netip.AddrPortFrom(rig.Addr(), rig.Port())
	listener, err := net.Listen("tcp", address.String())
	rig.Must(t, err)
	rig.Must(t, kubelet.Listener.Close())
	kubelet.Listener = listener
	kubelet.StartTLS()
	t.Cleanup(kubelet.Close)
	return env.Node("forwarding", address.Addr(), func(n *corev1.Node) { n.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(address.Port()) })
}

type toLoopback struct{}

func (toLoopback) PortForward(_ context.Context, _, _ string, port int32, stream io.ReadWriteCloser) error {
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	defer conn.Close()
	go func() { _, _ = io.Copy(conn, stream) }()
	_, err = io.Copy(stream, conn)
	return err
}

// describePod creates the Pod that a running Portico would be in.
func describePod(env *rig.Env, name string, p *rig.Portico, options ...rig.PodOption) {
	env.AtHome().Pod(name, env.Home, append([]rig.PodOption{func(pod *corev1.Pod) {
		pod.Labels["app.kubernetes.io/name"] = "portico"
		pod.Spec.Containers[0].Args = p.Command.Args
		pod.Status.PodIP, pod.Status.PodIPs = p.Addr.String(), nil
	}}, options...)...)
}
