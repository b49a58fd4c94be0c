package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
)

// installation runs one build as the chart does by default: with a front Service,
// status, budgets, assigned ports, a zone and two workers.
type installation struct {
	*fleet
	options rig.Options
}

// install returns once every Service has its status, with nothing running.
func install(t *testing.T, f *fleet, binary string) *installation {
	front := f.env.AtHome().Service("portico", rig.LoadBalancer(""), rig.Selectorless, func(s *corev1.Service) {
		s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	})
	f.env.UpdateStatus(front.Service, func() { front.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}} })
	node := f.env.Node("node", rig.Addr(), func(n *corev1.Node) { n.Labels[corev1.LabelTopologyZone] = "a" })

	// An earlier release lacks some of the flags, and so did its chart.
	help := rig.Run(t, rig.Command{Path: binary, Args: []string{"serve", "-h"}})
	flags := slices.DeleteFunc(append(f.statusFlags(), "-front-service="+front.String(),
		"-envoy-memory=1Gi", fmt.Sprint("-envoy-workers=", envoyWorkers), "-zone=auto", "-auto-ports=20000-29999",
	), func(flag string) bool {
		name, _, _ := strings.Cut(flag, "=")
		return !slices.Contains(strings.Fields(help.Stdout+help.Stderr), name)
	})
	in := &installation{f, rig.Options{
		Binary: binary, AllNamespaces: true, Args: flags,
		Env:    []string{"NODE_NAME=" + node.Name, fmt.Sprint("GOMEMLIMIT=", porticoLimit/4*3)},
		Rights: rig.WithStatus(rig.Read("nodes"), rig.May("update", "services").Named(front.Name).AtHome()),
	}}
	p := in.start(t)
	waitExposed(f)
	p.settle()
	p.plane.Kill()
	p.envoy.Kill()
	return in
}

// start returns once the new process leads, and has looked at every Service's status.
func (in *installation) start(t *testing.T) *proxy {
	rig.Must(t, in.env.Client.DeleteAllOf(t.Context(), &coordinationv1.Lease{}, client.InNamespace(in.env.Home))) // so as not to wait for them
	plane := in.env.Portico(in.options)
	t.Cleanup(plane.Kill)
	p := &proxy{fleet: in.fleet, t: t, plane: plane.Process, addr: plane.Addr, peakAnon: watchAnon(t, plane.Process)}
	plane.WaitReady()
	p.envoy = rig.StartEnvoy(t, plane.Bootstrap("-max-connections=100000", fmt.Sprint("-max-heap=", envoyLimit/4*3)), "--concurrency", fmt.Sprint(envoyWorkers))
	p.envoy.WaitLive()
	rig.Eventually(t, func() error {
		return in.env.Client.Get(t.Context(), client.ObjectKey{Namespace: in.env.Home, Name: "portico-leader"}, &coordinationv1.Lease{})
	})
	time.Sleep(3 * size().idle) // Each status is looked at again once it has settled.
	return p
}

// measureRest shows what an installation takes while nothing changes.
func measureRest(t *testing.T, out *figures) {
	s := size()
	p := install(t, newFleet(t, newCluster(t), s.usual), rig.Binary(t)).start(t)
	p.visitAll()
	p.settle()
	rest, portico, envoy := 30*s.idle, cpu(t, p.plane), cpu(t, p.envoy.Process)
	time.Sleep(rest)
	share := func(seconds float64) string { return figure(100*seconds/rest.Seconds()) + "% of a core" }
	out.table("rest", "At rest", "Portico", "Envoy").
		row(count(s.usual)+" ports, with the chart's defaults and status on", share(cpu(t, p.plane)-portico), share(cpu(t, p.envoy.Process)-envoy))
}
