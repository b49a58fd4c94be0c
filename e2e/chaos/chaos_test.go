package chaos

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/portico-proxy/portico/e2e/rig"
)

const (
	sniPort, tunnelPort = 443, 8088
	class               = "example.com/portico"
	ownZone, otherZone  = "a", "b"
)

// world is one Portico with all that it depends on, and all that depends on it.
type world struct {
	*rig.Env // has the untouched Services
	// team has the churned ones, and a Namespace whose policy changes too.
	team   *rig.Env
	policy policy
	t      *testing.T
	random *rand.Rand

	// plan has the flags that serve and render share.
	plan    []string
	portico *rig.Portico
	api     *rig.Proxy // between Portico and the API server
	dns     *rig.DNS
	fronts  []*rig.Service
	// envoy carries the traffic, and is never harmed. The spares carry none.
	envoy  *rig.Envoy
	link   *link
	spares []*rig.Envoy

	// Both Namespaces always deny the banned client. The visitor is denied now and then.
	banned, visitor netip.Addr

	untouched []*untouched
	// untouchedNumber is the assigned port of one of them.
	untouchedNumber uint16
	certificates    certificates
	outsiders       []*repeated
	churned         []*churned
}

// TestChaos gives each untouched Service a client that keeps connecting, one that keeps
// talking, a silent one (except for UDP) and a denied one. Faults come, usually two at a
// time. After each round, the config dumps of three Envoys, on delta and state of the world,
// must equal `portico render`, and conditions, Leases and fronts must match what a client sees.
func TestChaos(t *testing.T) {
	t.Parallel()
	t.Logf("to make the same choices again: make chaos SEED=%d", *seed)
	w := newWorld(t)
	w.startUntouched()
	// From here on the test writes the slices, so that no controller's backoff is waited for.
	w.Controllers.Kill()
	rig.Eventually(t, w.frontsMatchListeners)
	records := w.records()
	w.startChurn()

	for range *rounds {
		waiting := slices.Clone(faults)
		w.random.Shuffle(len(waiting), func(i, j int) { waiting[i], waiting[j] = waiting[j], waiting[i] })
		for len(waiting) > 0 {
			// Two at a time, where they fall on different things.
			n := 1
			if len(waiting) > 1 && waiting[0].victim != waiting[1].victim {
				n = 2
			}
			w.endure(waiting[:n])
			waiting = waiting[n:]
		}
		w.settle()
		w.deleteTheLeasesOfAssignedPorts()
		w.deleteAListenerThatEnvoyDidNotRecord()
		rig.Eventually(t, w.conditionsAreTrue)
	}

	for _, c := range w.churned {
		w.remove(c)
	}
	w.settle()
	if diff := cmp.Diff(records, w.records()); diff != "" {
		t.Errorf("the assigned ports and the fronts' entries are not those from before the churn (-before +now):\n%s", diff)
	}
	w.envoy.WaitDrained()
	w.checkClients()
}

func newWorld(t *testing.T) *world {
	t.Helper()
	// Services are watched through the API server's cache, and slices straight
	// from etcd, so that a gap in a watch comes about in both ways.
	cluster := rig.StartCluster(t, "--watch-cache-sizes=endpointslices.discovery.k8s.io#0")
	w := &world{
		Env: cluster.Env(t), t: t, random: rand.New(rand.NewPCG(uint64(*seed), 0)),
		api: rig.NewProxy(t, cluster.Admin.Address), dns: rig.SharedDNS(t), banned: rig.Addr(), visitor: rig.Addr(),
	}
	w.team = w.Sibling("team")
	w.annotateNamespace(w.Env, map[string]string{"portico/deny-ranges": w.banned.String(), "portico/max-ports": "100"})
	w.setPolicy(policy{})
	w.fronts = newFronts(w.Env)
	w.plan = append(featureFlags(w.fronts), "-auto-ports=2000-2015", "-envoy-memory=4Mi",
		fmt.Sprint("-envoy-sni-port=", sniPort), fmt.Sprint("-envoy-tunneling-port=", tunnelPort), "-load-balancer-class="+class)

	account := w.Account(featureRights(w.Env)...)
	account.Address = w.api.Address
	// With fewer descriptors, serve would give each port a limit that render knows nothing of.
	w.portico = w.Portico(rig.Options{Args: append([]string{"-kubeconfig=" + account.Kubeconfig(t), "-envoy-descriptors=1000000"}, w.plan...)})
	w.portico.WaitReady()

	w.link = newLink(t, w.portico.XDS)
	w.envoy = rig.StartEnvoy(t, w.portico.Bootstrap("-xds-address=unix:"+w.link.socket))
	for _, protocol := range []string{"delta", "sotw"} {
		w.spares = append(w.spares, rig.StartEnvoyApart(t, w.portico.Bootstrap(
			"-ads="+protocol, "-xds-address=unix:"+newLink(t, w.portico.XDS).socket, "-envoy-admin-socket="+rig.Dir(t)+"/admin")))
	}
	return w
}

// featureFlags turns on what an operator must ask for, other than assigned ports and budgets.
func featureFlags(fronts []*rig.Service) []string {
	var names []string
	for _, front := range fronts {
		names = append(names, front.String())
	}
	return []string{
		"-front-service=" + strings.Join(names, ","), "-namespace-policy", "-default=connect-timeout=19s",
		"-zone=" + ownZone, "-external-names", "-backend-cidrs=" + rig.Network.String(),
	}
}

func featureRights(env *rig.Env) []rig.Right {
	rights := rig.WithStatus(rig.May("list,watch", "secrets"), rig.May("get,list,watch,update", "services").AtHome())
	for _, namespace := range env.Watched() {
		rights = append(rights, rig.May("list,watch", "namespaces").Named(namespace).Everywhere())
	}
	return rights
}

// endure lets faults strike together, with churn before, during and after them.
func (w *world) endure(together []fault) {
	// A fault may need the API to strike, so that goes last and comes back first.
	if together[0].victim == store {
		slices.Reverse(together)
	}
	w.churn(3)
	var heals []func()
	for _, f := range together {
		w.t.Log(time.Now().Format(clock), f.name)
		heals = append(heals, f.strike(w))
		if f.victim != store {
			w.churn(3)
		}
	}
	// Most faults are brief, and a few outlast every timeout.
	share := w.random.Float64()
	lasts := time.Duration(share * share * share * float64(*longest))
	w.t.Log("for", lasts.Round(time.Millisecond))
	time.Sleep(lasts)
	for _, heal := range slices.Backward(heals) {
		heal()
		w.churn(1)
	}
}

// settle waits until every Envoy has what the objects call for and nothing else,
// and the conditions and records tell the truth.
func (w *world) settle() {
	w.t.Log(time.Now().Format(clock), "settling")
	for _, u := range w.untouched {
		u.service.WaitCondition(exposed, u.reason)
		if now := message(u.service.Service, address); now != u.address {
			w.t.Fatalf("%s was at %q, and is at %q", u.service, u.address, now)
		}
	}
	rig.Eventually(w.t, w.conditionsAreTrue)
	rig.Eventually(w.t, w.latestSecretsAreServed)
	rig.Eventually(w.t, w.leasesMatchAssignedPorts)
	rig.Eventually(w.t, w.frontsMatchListeners)

	flags := append([]string{
		"-kubeconfig=" + w.Admin.Kubeconfig(w.t), "-namespace=" + strings.Join(w.Watched(), ","),
		"-include-keys", "-bind-address=" + w.portico.Addr.String(),
		fmt.Sprint("-envoy-stats-port=", w.portico.StatsPort), fmt.Sprint("-envoy-admin-port=", w.portico.EnvoyAdminPort),
	}, w.plan...)
	rig.Eventually(w.t, func() error {
		// Anew each time, since the claims that Portico records are input too.
		want := rendered(w.t, flags, "POD_NAMESPACE="+w.Home)
		for i, envoy := range append([]*rig.Envoy{w.envoy}, w.spares...) {
			envoy.WaitLive()
			if diff := want.diff(dumped(w.t, envoy)); diff != "" {
				return fmt.Errorf("the dump of Envoy %d differs from what render prints (-render +Envoy):\n%s", i, diff)
			}
		}
		return nil
	})
}
