package e2e

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// sharedEdge is one team's view of a Portico with -namespace-policy.
type sharedEdge struct {
	edge
	portico *rig.Portico
	// other is a second team, whose namespace has no annotation.
	other *rig.Env
	// banned is denied by -default.
	banned netip.Addr
}

func (e sharedEdge) annotate(key, value string) { annotateNamespace(e.Env, key, value) }

func annotateNamespace(env *rig.Env, key, value string) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: env.Namespace}}
	env.Update(namespace, func() { metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, key, value) })
}

func TestNamespacePolicy(t *testing.T) {
	t.Parallel()
	if !rig.Alone(t) {
		return
	}
	tests := map[string]func(*testing.T, sharedEdge){
		"defaults": testPolicyDefaults, "ports": testAllowedPorts, "hostnames": testAllowedHostnames, "max-ports": testMaxPorts,
		"deny": testDenyRanges, "deny-and-allow": testDenyBeatsSourceRanges,
	}
	other, teams, banned := rig.New(t), map[string]*rig.Env{}, addrApart()
	for name := range tests {
		teams[name] = other.Sibling(name)
	}
	rights := rig.WithStatus()
	for _, name := range other.Watched() {
		rights = append(rights, rig.May("list,watch", "namespaces").Named(name).Everywhere())
	}
	// IPv4 clients of a listener on :: must be judged as IPv4.
	portico := other.Portico(rig.Options{Rights: rights, Bind: []netip.Addr{netip.IPv6Unspecified()}, Args: []string{
		"-namespace-policy", "-default=deny-ranges=" + banned.String(), "-default=connect-timeout=7s", "-load-balancer-class=portico/envoy",
		fmt.Sprint("-envoy-sni-port=", edgeSNIPort), fmt.Sprint("-envoy-tunneling-port=", edgeTunnelPort),
	}})
	envoy := portico.Envoy()
	subtests := map[string]func(*testing.T){}
	for name, test := range tests {
		subtests[name] = func(t *testing.T) {
			test(t, sharedEdge{edge{teams[name].For(t), envoy.For(t), rig.Addr()}, portico, other.For(t), banned})
		}
	}
	together(t, subtests)
}

func testPolicyDefaults(t *testing.T, e sharedEdge) {
	pod, office, home := e.Pod("web", "web"), rig.Addr(), rig.Addr()
	inherits := e.everyWay("inherits", rig.Selects("web"))
	own := e.everyWay("own", rig.Selects("web"), rig.Annotate("portico/source-ranges", home.String()))
	rig.Reaches(t, inherits.tcp.From(home), pod)
	rig.Reaches(t, own.tcp.From(home), pod)
	held := rig.Hold(t, own.tcp.From(home))

	e.annotate("portico/source-ranges", office.String())
	rig.Denied(t, inherits.tcp.From(home))
	rig.Reaches(t, inherits.tcp.From(office), pod)
	rig.Denied(t, own.tcp.From(office))
	e.envoy.WaitDrained()
	held.Check()

	explained := strings.Join(strings.Fields(e.portico.Ask("explain", inherits.String()).Stdout), " ")
	for _, want := range []string{office.String() + " portico/source-ranges of the Namespace " + e.Namespace, "7s -default connect-timeout"} {
		if !strings.Contains(explained, want) {
			t.Errorf("explain lacks %q: %s", want, explained)
		}
	}
}

func testAllowedPorts(t *testing.T, e sharedEdge) {
	kept, lost, added := rig.Port(), rig.Port(), rig.Port()
	pod, otherPod := e.Pod("db", "db"), e.other.Pod("waiting", "waiting")
	db := e.Service("db", rig.ClusterIP, rig.Expose(fmt.Sprint(kept, ",", lost)))
	db.WaitCondition("portico/Exposed", "Serving")
	waiting := e.other.Service("waiting", rig.ClusterIP, rig.Expose(fmt.Sprint(lost)))
	waiting.WaitCondition("portico/Exposed", "PortInUse")
	held := rig.Hold(t, e.at(kept))

	e.annotate("portico/allowed-ports", fmt.Sprint(kept))
	db.WaitCondition("portico/Exposed", "NotAllowed", fmt.Sprintf("%d/tcp is not allowed by portico/allowed-ports", lost))
	rig.Reaches(t, e.at(lost), otherPod)

	t.Log("a typo admits nothing new, and takes nothing away")
	e.annotate("portico/allowed-ports", fmt.Sprint(kept, ", ", added, ", oops"))
	db.WaitCondition("portico/Exposed", "NotAllowed", "admits nothing new")
	db.Edit(rig.Expose(fmt.Sprint(kept, ",", added)))
	db.WaitCondition("portico/Exposed", "NotAllowed", fmt.Sprintf("%d/tcp is not allowed", added), "admits nothing new")
	rig.Closed(t, e.at(added))

	e.annotate("portico/allowed-ports", fmt.Sprint(kept, ", ", added))
	rig.Reaches(t, e.at(added), pod)
	e.envoy.WaitDrained()
	held.Check()
}

func testAllowedHostnames(t *testing.T, e sharedEdge) {
	named := func(in *rig.Env, name, hostnames string) (*rig.Service, *rig.Pod) {
		return in.Service(name, rig.ClusterIP, rig.Ports(rig.TLS("", 443)), rig.Expose("SNI"), rig.Annotate("portico/hostnames", hostnames)), in.Pod(name, name)
	}
	at := e.at(edgeSNIPort).SNI
	squatter, squatterPod := named(e.Env, "squatter", "*.db.example.com, main.db.example.com, www.shop.example.com")
	squatter.WaitCondition("portico/Exposed", "Serving")
	owner, ownerPod := named(e.other, "owner", "*.db.example.com")
	owner.WaitCondition("portico/Exposed", "HostnameInUse")

	e.annotate("portico/allowed-hostnames", "*.shop.example.com")
	squatter.WaitCondition("portico/Exposed", "NotAllowed", "*.db.example.com, main.db.example.com")
	rig.Reaches(t, at("main.db.example.com"), ownerPod)
	rig.Reaches(t, at("www.shop.example.com"), squatterPod)
}

func testMaxPorts(t *testing.T, e sharedEdge) {
	e.annotate("portico/max-ports", "1")
	port, pod := rig.Port(), e.Pod("app", "app")
	older := e.Service("older", rig.ClusterIP, rig.Selects("app"))
	newer := e.Service("newer", rig.Selects("app"), rig.Expose("true"))
	newer.WaitCondition("portico/Claims", "Held", fmt.Sprint(newer.NodePort()))
	rig.Reaches(t, e.at(newer.NodePort()), pod)
	held := rig.Hold(t, e.at(newer.NodePort()))

	older.Edit(rig.Expose(fmt.Sprint(port)))
	older.WaitCondition("portico/Exposed", "NotAllowed", "past the limit of 1")
	rig.Closed(t, e.at(port))
	e.envoy.WaitDrained()
	held.Check()

	newer.Delete()
	rig.Reaches(t, e.at(port), pod)
}

func TestNamespacePolicyNeverFailsOpen(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	env.Service("web", rig.Expose("true"))
	portico := env.Portico(rig.Options{Args: []string{"-namespace-policy"}})
	portico.WaitLog("a permission that the main job needs is missing", "namespaces")
	result := rig.Run(t, rig.Command{Path: rig.Binary(t), Args: []string{
		"explain", env.Namespace + "/web", "-kubeconfig=" + portico.Kubeconfig, "-namespace=" + env.Namespace, "-namespace-policy",
	}})
	if result.Code == 0 || !strings.Contains(result.Stderr, `cannot list resource "namespaces"`) {
		t.Errorf("explain does not name the missing permission: %+v", result)
	}
	if _, err := portico.Get("/readyz"); err == nil {
		t.Error("Portico is ready without the Namespaces")
	}
}

// The chart's own account and flags must be enough to read the policy, with and without namespaces.
func TestChartReadsNamespaces(t *testing.T) {
	t.Parallel()
	i := newInstallation(t)
	annotateNamespace(i.Env, "portico/allowed-ports", "none")
	web := i.Service("web", rig.ClusterIP, rig.Annotate(i.name+"/expose", "80"))
	values := filepath.Join(rig.Dir(t), "values.yaml")
	writeFile(t, values, "{namespacePolicy: true, defaults: {max-connections: 1000000, deny-ranges: [192.0.2.1, 192.0.2.2], accept-proxy-protocol: true}}")
	for _, step := range []struct{ verb, value string }{{"install", "namespaces={" + i.Namespace + "}"}, {"upgrade", "topology=sidecar"}} {
		i.helm(step.verb, "--values="+values, "--set="+step.value)
		flags := slices.DeleteFunc(containerNamed(i.deployment("").Spec.Template.Spec, "portico").Args, func(arg string) bool {
			return !strings.HasPrefix(arg, "-name") && !strings.HasPrefix(arg, "-default=")
		})
		flags = append(flags, "-kubeconfig="+i.AccountOf(i.Home, i.name).Kubeconfig(t))
		rig.Eventually(t, func() error {
			result := rig.Run(t, rig.Command{Path: rig.Binary(t), Args: append([]string{"explain", web.String()}, flags...)})
			explained := strings.Join(strings.Fields(result.Stdout), " ")
			for _, want := range []string{"NotAllowed: 80/tcp", "1000000 -default", "192.0.2.1,192.0.2.2 -default", "true -default"} {
				if !strings.Contains(explained, want) {
					return fmt.Errorf("%v: explain lacks %q: %+v", flags, want, result)
				}
			}
			return nil
		})
	}
}
