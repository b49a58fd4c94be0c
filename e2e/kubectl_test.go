package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/portico-proxy/portico/e2e/rig"
	"github.com/portico-proxy/portico/internal/report"
)

// pluginScene is two replicas, each with an Envoy, and a Service in each state.
type pluginScene struct {
	*rig.Env
	// a is reached by the API server's proxy, and b, as on the host network, by a port-forward.
	a, b             *rig.Portico
	tenant, operator pluginUser
	node             *corev1.Node

	dbPod           *rig.Pod
	db, down        *rig.Service
	port, sniPort   uint16
	friend, refused netip.Addr // both are in db's source ranges, and the second in the operator's deny ranges
}

func newPluginScene(t *testing.T) *pluginScene {
	s := &pluginScene{Env: rig.New(t), port: rig.Port(), sniPort: rig.Port(), friend: rig.Addr(), refused: rig.Addr()}
	// The tenant has the part of the built-in view role that matters, in one namespace.
	s.tenant = newPluginUser(t, s.Account(rig.Read("services"), rig.Read("endpointslices"), rig.Read("events"), rig.Read("pods")), s.Namespace)
	s.Sibling("other").Service("theirs", rig.Expose("true"))
	s.operator = newPluginUser(t, s.Account(rig.ReadOnly(
		rig.May("list", "pods").AtHome(), rig.May("get", "pods/proxy").AtHome(), rig.May("create", "pods/portforward").AtHome(), rig.Read("leases").AtHome())...), s.Home)

	s.dbPod = s.Pod("db-0", "db")
	s.Pod("db-1", "db", rig.Unready)
	s.db = s.Service("db", rig.ClusterIP, rig.Expose(fmt.Sprint(s.port)), rig.Annotate("portico/source-ranges", fmt.Sprintf("%s, %s/31", s.friend, s.refused)))
	web := s.Service("web", rig.ClusterIP, rig.Selects("db"), rig.Ports(rig.TLS("", 443)), rig.Expose("SNI"), rig.Annotate("portico/hostnames", "web.example.com"))
	typo := s.Service("typo", rig.Selects("db"), rig.Expose("true"), rig.Annotate("portico/source-range", "10.0.0.0/8"),
		rig.Annotate("external-dns.alpha.kubernetes.io/hostname", "typo.example.com"))
	broken := s.Service("broken", rig.ClusterIP, rig.Expose("54x32"))
	empty := s.Service("empty", rig.Expose("true"))
	s.down = s.Service("down", rig.Selectorless, rig.Expose("true"))
	s.down.Slice(rig.Addr())
	s.Service("plain", rig.Expose("false"), rig.Annotate("tailscale.com/expose", "true"))
	s.Service("unread", rig.Annotate("edge/expose", "true"))

	args := []string{fmt.Sprint("-envoy-sni-port=", s.sniPort), "-publish-address", "203.0.113.7", "-default=deny-ranges=" + s.refused.String()}
	addr, adminPort := rig.Addr(), rig.Port()
	s.a = s.Portico(rig.Options{
		Identity: "a", Rights: rig.WithStatus(), Bind: []netip.Addr{addr}, Args: append(args, fmt.Sprint("-admin-address=:", adminPort)),
	})
	s.b = s.Portico(rig.Options{Identity: "b", Rights: rig.WithStatus(), Args: args})
	s.node = forwardingNode(t, s.Env)
	describePod(s.Env, "a", s.a)
	describePod(s.Env, "b", s.b, rig.OnNode(s.node.Name))
	s.a.Envoy()
	s.b.Envoy()
	rig.Steady(t, s.a.At(s.down.NodePort()))

	for service, reason := range map[*rig.Service]string{s.db: "Serving", web: "Serving", typo: "Serving", broken: "InvalidAnnotation", empty: "NoReadyEndpoints"} {
		service.WaitCondition("portico/Exposed", reason)
	}
	s.down.WaitCondition("portico/Degraded", "ConnectFailed")
	return s
}

func TestKubectlPlugin(t *testing.T) {
	t.Parallel()
	s := newPluginScene(t)
	t.Run("get", s.testGet)
	t.Run("explain as a tenant", s.testTenantExplains)
	t.Run("explain as an operator", s.testOperatorExplains)
	t.Run("portico explain on the cluster", s.testExplainOnCluster)
	t.Run("Argo CD's health check", s.testArgoHealth)
	t.Run("status", s.testStatus) // It stops a replica.
}

func (s *pluginScene) testGet(t *testing.T) {
	tenant, address := s.tenant.in(t), fmt.Sprint("tcp://203.0.113.7:", s.port)
	tenant.gets("get", 0, "NAME INSTALLATION STATE ADDRESSES HOSTNAMES WARNINGS AGE",
		"db portico Serving "+address+` - - \w+`, fmt.Sprintf(`web portico Serving tcp://203.0.113.7:%d web.example.com - \w+`, s.sniPort),
		`typo portico Serving \S+ - 3 \w+`, "broken portico InvalidAnnotation - .*", "empty portico NoReadyEndpoints .*", "down portico ConnectFailed .*",
		"unread edge Unknown - .*", "!plain .*", "!theirs .*")
	tenant.gets("-o wide get svc/typo plain absent --no-headers", 1, "!NAME .*",
		`typo portico Serving .* true .*did you mean portico/source-ranges\?.*external-dns publish the nodes' addresses.*`,
		`.*the Service "plain" is not exposed`, `services "absent" not found`)
	tenant.gets("get -l app=none", 0, "No exposed Services found in the namespace "+s.Namespace+".")
	tenant.gets("get -A", 1, `.*cannot list resource "services" .* at the cluster scope`)
	tenant.gets("get --context=staging", 1, `.*context "staging" does not exist`)

	var list report.List
	rig.Must(t, yaml.UnmarshalStrict([]byte(tenant.gets("get db -oyaml", 0, "items:").Stdout), &list))
	if len(list.Items) != 1 || fmt.Sprint(list.Items[0].Addresses) != "["+address+"]" {
		t.Errorf("as YAML: %+v", list)
	}
	s.operator.in(t).gets("get -n "+s.Namespace+"-other -o name", 0, "service/theirs", "!service/db")
	admin := newPluginUser(t, s.Admin, "default")
	admin.gets("get -A", 0, "NAMESPACE NAME .*", s.Namespace+" db .*", s.Namespace+"-other theirs .*")
	admin.gets("get -A --as=nobody", 1, `.*User "nobody" cannot list.*`)
}

func (s *pluginScene) testTenantExplains(t *testing.T) {
	tenant := s.tenant.in(t)
	tenant.gets("explain web", 0, "Exposed True Serving Serving TLS name web.example.com .*", "!.*ModeDisabled.*", "!No replica.*")
	tenant.gets("explain web.example.com", 0, s.Namespace+"/web has web.example.com")
	tenant.gets(fmt.Sprint("explain ", s.port), 0, fmt.Sprintf("%s has %d/tcp", s.db, s.port))
	tenant.awaits("explain broken", 1, `Exposed False InvalidAnnotation .*"54x32".*`, `\S+Z InvalidAnnotation .*"54x32".*`)
	tenant.gets("explain unread --client 10.0.0.1", 1, "It asks to be exposed. No Portico has written a status.*", "Client 10.0.0.1 cannot be checked.*")
	tenant.gets("explain absent", 1, `.*there is no Service "`+s.Namespace+`/absent"`)
	tenant.gets("explain theirs -n "+s.Namespace+"-other", 1, `.*cannot get resource "services".*`)

	// Each verdict is what Envoy does.
	stranger := rig.Addr()
	rig.Reaches(t, s.a.At(s.port).From(s.friend), s.dbPod)
	tenant.gets("explain db --client "+s.friend.String(), 0, fmt.Sprintf("Client %s is allowed: it is in %[1]s/32 of portico/source-ranges.", s.friend),
		s.dbPod.Addr.String()+" db-0 default ready", `\S+ db-1 default not ready`, `!\S+Z Listed .*`)
	rig.Denied(t, s.a.At(s.port).From(stranger))
	tenant.gets("explain db --client "+stranger.String(), 1, "Client .* is rejected: it is in no range of portico/source-ranges.")
	rig.Denied(t, s.a.At(s.port).From(s.refused))
	tenant.gets("explain db --client "+s.refused.String(), 1, fmt.Sprintf("Client %s is rejected: it is in %[1]s/32 of -default deny-ranges.", s.refused))

	least := newPluginUser(t, s.Account(rig.May("get", "services")), s.Namespace)
	least.gets("explain db", 0, "Exposed True Serving .*", "Endpoints are not shown: .*forbidden.*", "Events are not shown: .*forbidden.*")
}

func (s *pluginScene) testOperatorExplains(t *testing.T) {
	s.operator.in(t).gets("explain db -n "+s.Namespace+" --client "+s.refused.String(), 1, "Answered by the replica "+s.Home+"/[ab].",
		"Client .* is rejected: .* of -default deny-ranges.", `balance \S+ default`, s.dbPod.Addr.String()+`:\d+ db-0 default yes can serve`)
	onlooker := newPluginUser(t, s.Account(rig.ReadOnly(rig.May("list", "pods").AtHome())...), s.Home)
	onlooker.gets("explain "+s.db.String(), 0, `No pod of Portico answered: .*cannot create resource "pods/portforward".*`, "Exposed True Serving .*")
}

func (s *pluginScene) testExplainOnCluster(t *testing.T) {
	explain := func(user pluginUser, flags string, code int, patterns ...string) {
		t.Helper()
		args := append([]string{"explain", s.Namespace + "/web", "-kubeconfig=" + user.kubeconfig}, strings.Fields(flags)...)
		if err := printed(rig.Run(t, rig.Command{Path: rig.Binary(t), Args: args}), code, patterns...); err != nil {
			t.Errorf("with %q: %v", flags, err)
		}
	}
	explain(s.tenant, "", 0, "Exposed True Serving .*", "!.*ModeDisabled.*")
	explain(s.operator, "", 0, "Planned with the flags of the installation "+s.Home+"/portico.*", fmt.Sprintf("%d/tcp SNI web.example.com .* Serving", s.sniPort))
	explain(s.operator, "-default=idle-timeout=7m", 0, "idle-timeout 7m -default idle-timeout", "deny-ranges "+s.refused.String()+" -default deny-ranges")
	explain(s.operator, "-default=deny-ranges=192.0.2.0/24 -client=192.0.2.1", 1, "Client .* is rejected.*", "!.*"+s.refused.String()+".*")
	explain(s.operator, "-envoy-sni-port=0", 1, "refused: ModeDisabled.*")
}

func (s *pluginScene) testStatus(t *testing.T) {
	operator := s.operator.in(t)
	s.tenant.in(t).gets("status", 1, ".*found no pod of Portico .* in the namespace "+s.Namespace, ".*use 'kubectl portico get'")
	for _, replica := range []*rig.Portico{s.a, s.b, s.b} {
		rig.Reaches(t, replica.At(s.port).From(s.friend), s.dbPod)
		rig.Hold(t, replica.At(s.port).From(s.friend))
	}
	connections := func(n int) string { return fmt.Sprintf(`%d TCP %s - 1 1 %d \d+ 0 Serving`, s.port, s.db, n) }
	operator.awaits("status", 0, "Installation portico in the namespace "+s.Home, `a default \S+ \S+ 1 serving`, `b `+s.node.Name+` \S+ \S+ 1 serving`,
		connections(3), "-bind-address "+s.a.Addr.String()+" a", "-bind-address "+s.b.Addr.String()+" b", "!"+s.db.String()+" on .*")
	operator.gets("status -o wide", 0, "Ports of a", connections(1), "Ports of b", connections(2))

	// An administrator finds it among all namespaces, where other tests have pods too.
	var fleet report.Fleet
	rig.Must(t, json.Unmarshal([]byte(newPluginUser(t, s.Admin, "default").gets("status -o json -l app="+s.Home, 0).Stdout), &fleet))
	if fleet.Namespace != s.Home || len(fleet.Envoys) != 2 {
		t.Errorf("as JSON: %+v", fleet)
	}

	// A rollout brings a replica without the SNI port, one that is not running yet, and one on b's port.
	describePod(s.Env, "c", s.Portico(rig.Options{Identity: "c", Rights: rig.WithStatus()}), rig.OnNode(s.node.Name))
	describePod(s.Env, "d", s.a, func(p *corev1.Pod) { p.Status.Phase = corev1.PodPending })
	describePod(s.Env, "e", s.b, rig.OnNode(s.node.Name))
	operator.awaits("status", 1, `c \S+ \S+ \S+ 0 no Envoy`, "d: the pod is Pending", "e: b answered instead.*", connections(3),
		"These counts cover 3 of the 5 replicas.", "-envoy-sni-port not given c", s.Namespace+"/web ModeDisabled c",
		fmt.Sprintf("%s/web on %d/tcp web.example.com Serving, 1 ready a, b", s.Namespace, s.sniPort))
	describePod(s.Env, "f", s.a, func(p *corev1.Pod) {
		p.Spec.Containers[0].Args = []string{"serve", "-name=edge", "-admin-address=unix:/run/admin"}
	})
	operator.gets("status", 1, fmt.Sprintf(".*there are several installations: %s/portico, %[1]s/edge", s.Home))
	operator.gets("status --installation edge", 1, `f: its -admin-address is "unix:/run/admin".*`, "!a .*")
	s.b.Kill()
	operator.gets("status --installation portico", 1, "b: by a port-forward: .*connection refused", `b \S+ - - - no answer`)
}
