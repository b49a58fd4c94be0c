package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

func aliasOf(name string) rig.ServiceOption {
	return func(s *corev1.Service) {
		s.Spec.Type, s.Spec.ExternalName, s.Spec.Selector = corev1.ServiceTypeExternalName, name, nil
	}
}

func TestExternalNames(t *testing.T) {
	t.Parallel()
	if !rig.Alone(t) {
		return
	}
	env, dns := rig.New(t), rig.NewDNS(t)
	first, second, outside := rig.NewMock(t), rig.NewMock(t), rig.NewMock(t)
	local := netip.MustParseAddr("127.0.0.2")
	dns.Set("db.test.", first.Addr, outside.Addr)
	dns.Set("db.test."+rig.SearchDomain+".", second.Addr)
	dns.Set("v6.test.", second.Addr6)
	dns.Set("outside.test.", outside.Addr)
	dns.Set("local.test.", local, netip.AddrFrom16(local.As16()))
	dns.Ignore("slow.test.")
	service := func(name, port, externalName string) *rig.Service {
		return env.Service(name, aliasOf(externalName), rig.Expose(port), rig.Ports(rig.TCP("tcp", 80), rig.UDP("udp", 80)))
	}
	db := service("db", "80", "db.test")
	refused := map[*rig.Service]string{
		service("outside", "81", "outside.test"):             "outside -backend-cidrs",
		service("local", "82", "local.test"):                 "loopback",
		service("inner", "83", "db.bank.svc.cluster.local."): "the cluster's own domain",
		service("missing", "84", "missing.test"):             "DNS has no address",
	}
	env.Service("unexposed", aliasOf("unexposed.test"))

	options := rig.Options{Rights: rig.WithStatus(), Args: []string{
		"-external-names", fmt.Sprintf("-backend-cidrs=%s/32,%s/32,%s,127.0.0.0/8", first.Addr, second.Addr, rig.Network6),
	}}
	a, b := env.Portico(options), env.Portico(options)
	envoy := a.Envoy()
	b.Envoy()
	expect := func(port uint16, server *rig.Mock) {
		t.Helper()
		for _, p := range []*rig.Portico{a, b} {
			rig.Reaches(t, p.At(port), server)
			rig.Reaches(t, p.At(port).UDP(), server)
		}
	}
	expect(80, first)
	held := rig.Hold(t, a.At(80))
	for s, why := range refused {
		s.WaitCondition("portico/Exposed", "NoReadyEndpoints", why)
	}
	if clusters := envoy.Get("/clusters"); strings.Contains(clusters, local.String()) || outside.Accepted()+outside.Datagrams() > 0 {
		t.Errorf("Envoy has used an address that it may not connect to:\n%s", clusters)
	}

	// A restarted Portico has the answer before it tells Envoy anything.
	changes := envoy.Stat("cluster_manager.cluster_modified")
	a.Restart()
	waitInStep(t, a, 1)
	if got := envoy.Stat("cluster_manager.cluster_modified"); got != changes {
		t.Errorf("the restart changed %d clusters", got-changes)
	}

	slow := service("slow", "85", "slow.test")
	service("v6", "86", "v6.test")
	dns.Set("db.test.", second.Addr)
	expect(86, second)
	expect(80, second)

	dns.Fail("db.test.")
	db.WaitCondition("portico/Exposed", "Serving", "cannot look up db.test", "last known addresses")
	for _, p := range []*rig.Portico{a, b} {
		p.WaitLog("cannot look up an external name", "db.test")
	}
	expect(80, second)
	dns.Set("db.test.", first.Addr)
	expect(80, first)
	rig.Becomes(t, "whether the warning is there", false, func() bool { return strings.Contains(db.Condition("portico/Exposed").Message, "look up") })
	slow.WaitCondition("portico/Exposed", "NoReadyEndpoints", "does not answer")
	held.Check()

	if got, want := dns.Asked(), []string{"db.test.", "local.test.", "missing.test.", "outside.test.", "slow.test.", "v6.test."}; !slices.Equal(got, want) {
		t.Errorf("the queries were for %v, want %v", got, want)
	}

	render := []string{"render", "-kubeconfig=" + a.Kubeconfig, "-namespace=" + env.Namespace}
	slow.Delete()
	if with := rig.Run(t, rig.Command{Path: rig.Binary(t), Args: append(render, options.Args...)}); !strings.Contains(with.Stdout, "address: "+first.Addr.String()+"\n") {
		t.Errorf("render has not waited for the answer: %+v", with)
	}
	if without := rig.Run(t, rig.Command{Path: rig.Binary(t), Args: render}); !strings.Contains(without.Stderr, "-external-names") {
		t.Errorf("without the flag, nothing names it: %s", without.Stderr)
	}
}

func TestChartValuesForExternalNames(t *testing.T) {
	t.Parallel()
	template := func(values string) rig.Result {
		return rig.Run(t, rig.Command{Path: rig.Tool(t, "helm"), Args: []string{"template", "portico", deployPath("chart"), "--set=externalNames=true," + values}})
	}
	if result := template("backendCIDRs=null"); result.Code == 0 || !strings.Contains(result.Stderr, "needs backendCIDRs") {
		t.Errorf("the chart's value alone: %+v", result)
	}
	result := template("clusterDomain=k8s.test,backendCIDRs={192.0.2.0/24}")
	if !strings.Contains(result.Stdout, "- -external-names\n") || !strings.Contains(result.Stdout, "- -cluster-domain=k8s.test\n") {
		t.Errorf("the chart lacks a flag: %+v", result)
	}
}
