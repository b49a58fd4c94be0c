package e2e

// These tests hold Portico to the formats that its first release stored, of which
// testdata/format-v1 has samples. It must act on each sample, and what it writes
// must have all that the sample has, so that old replicas can read it.

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
)

func TestFormatV1LeasesAreUnderstood(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	v1 := newSamples(t, env)
	probed, blocked := reportedServices(env)
	a, b := env.Node("a", rig.Addr()), env.Node("b", rig.Addr())
	web := balanced(env, "web", 80)

	// The old replicas are on nodes a and b. The new one has no Envoy, so all that
	// it says comes from their reports.
	onB := v1.with("replica-old", "replica-old-b", `"old"`, `"old-b"`, "shop-a", b.Name)
	v1.keepRenewed(v1.lease("replica"))
	replicaOnB := v1.keepRenewed(onB.lease("replica"))
	leader := v1.keepRenewed(v1.lease("leader"))
	portico := env.Portico(rig.Options{Rights: rig.WithStatus(rig.Read("nodes")), Args: []string{
		"-node-name=" + env.Node("c", rig.Addr()).Name, "-load-balancer-class=" + balancerClass,
	}})
	portico.WaitReady()
	waitLease(t, env, "portico-replica-"+portico.Identity, "")
	rig.Consistently(t, 2*time.Second, func() error {
		if holder := *waitLease(t, env, "portico-leader", "").Spec.HolderIdentity; holder != "old" || web.Condition(exposedCondition) != nil {
			return fmt.Errorf("the old leader is not honoured: %q leads, and a Service has %v", holder, web.Status.Conditions)
		}
		return nil
	})

	// This too is renewed, so that it cannot be taken for having expired.
	leader <- v1.lease("leader-released")
	waitLeader(t, env, portico)
	web.WaitCondition(exposedCondition, "Serving")
	waitListed(t, web, addressOf(a), addressOf(b))
	blocked.WaitCondition(exposedCondition, "BindFailed", "5432/tcp", a.Name, "Address already in use")
	probed.WaitCondition(activeCondition, "Probed", "probed-b")

	replicaOnB <- onB.lease("replica-stopping")
	waitListed(t, web, addressOf(a))
}

func TestFormatV1LeasesAreWritten(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	v1 := newSamples(t, env).with("replica-old", "replica-new", `"old"`, `"new"`)
	probed, blocked := reportedServices(env)
	addr := rig.Addr()
	rig.Occupy(t, netip.AddrPortFrom(addr, 5432))
	portico := env.Portico(rig.Options{
		Identity: "new", Bind: []netip.Addr{addr}, Rights: rig.WithStatus(rig.Read("nodes")),
		Args: []string{"-node-name=" + env.Node("a", addr).Name, "-drain-timeout=5m"},
	})
	portico.Envoy()
	blocked.WaitCondition(exposedCondition, "BindFailed")
	probed.WaitCondition(activeCondition, "Probed")
	v1.waitWritten("leader")
	v1.waitWritten("replica")

	// A report is partial once its errors pass 32 KiB.
	for i := range uint16(210) {
		rig.Occupy(t, netip.AddrPortFrom(addr, 6000+i))
		env.Service(fmt.Sprint(strings.Repeat("x", 60), i), rig.ClusterIP, rig.Selectorless, rig.Expose(fmt.Sprint(6000+i)))
	}
	waitLease(t, env, "portico-replica-new", `"partial":true`)
	rig.Hold(t, portico.At(probed.NodePort())) // keeps it draining
	portico.Term()
	v1.waitWritten("replica-stopping")
	v1.waitWritten("leader-released")
}

// reportedServices creates the Services that the sample reports speak of.
func reportedServices(env *rig.Env) (probed, blocked *rig.Service) {
	env.Pod("web", "web")
	patroni(env, "probed-a", "probed")
	_, leads := patroni(env, "probed-b", "probed")
	leads.Store(true)
	return activeService(env, "probed", "probe", probesPrimary), env.Service("blocked", rig.ClusterIP, rig.Selects("web"), rig.Expose("5432"))
}

func addressOf(node *corev1.Node) netip.Addr {
	return netip.MustParseAddr(node.Status.Addresses[0].Address)
}

// database is the Service that the other samples are about, with its pods.
type database struct {
	*rig.Service
	a, b, c *rig.Pod
	front   *rig.Service
	v1      samples
}

var claimsOfDatabase = []rig.ServiceOption{
	rig.ClusterIP, rig.Ports(rig.TCP("sql", 5432), rig.UDP("gossip", 7946), rig.TLS("tls", 443)),
	rig.Expose("5432, 7946, SNI"), rig.Annotate("portico/hostnames", "tls=db.example.com"),
}

func newDatabase(t *testing.T, env *rig.Env) database {
	db := database{a: env.Pod("db-a", "db"), b: env.Pod("db-b", "db"), c: env.Pod("db-c", "db")}
	db.Service = env.Service("db", append(slices.Clone(claimsOfDatabase),
		rig.Annotate("portico/active", "elect"), rig.Annotate("portico/companion", "db-active"))...)
	db.front = env.AtHome().Service("front", rig.LoadBalancer("example.com/cloud"))
	digest := func(text string, size int) string { return fmt.Sprintf("%.*x", size, sha256.Sum256([]byte(text))) }
	db.v1 = newSamples(t, env).with(
		sampleUID, string(db.UID),
		digest(sampleUID, 4), digest(string(db.UID), 4), // in the name of the companion's slice
		digest("shop/db", 10), digest(db.String(), 10), // in the name of the election's Lease
		"10.244.0.101", db.a.String(), "10.244.0.103", db.b.String(), "10.244.0.105", db.c.String(),
	)
	return db
}

func (db database) options() rig.Options {
	return rig.Options{
		Args: []string{"-front-service=" + db.front.String(), "-envoy-sni-port=443"},
		Rights: rig.WithStatus(append(companionRights(),
			rig.Read("services").AtHome(), rig.May("update,patch", "services").Named(db.front.Name).AtHome())...),
	}
}

func TestFormatV1ObjectsAreKept(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	// But for the samples, the older Service would win the claims, and db-a the election.
	older := env.Service("older", claimsOfDatabase...)
	waitToBeYounger(older)
	db := newDatabase(t, env)
	claims := sample[metav1.Condition](db.v1, "claims")
	env.UpdateStatus(db.Service.Service, func() { db.Status.Conditions = []metav1.Condition{*claims} })
	election, companion := db.v1.lease("election"), sample[corev1.Service](db.v1, "companion")
	slice := sample[discoveryv1.EndpointSlice](db.v1, "companion-slice")
	companion.Spec.ClusterIP, companion.Spec.ClusterIPs = "", nil
	env.Create(election)
	env.Create(companion)
	env.Create(slice)
	db.front.Edit(rig.Ports(frontPortsOf(db.v1)...))
	rig.Becomes(t, "the number of endpoints", 3, func() int { return len(endpointsOf(env, db.Name)) })

	options := db.options()
	options.API = env.APIProxy()
	portico := env.Portico(options)
	portico.Envoy()
	older.WaitCondition(exposedCondition, "PortInUse", "5432/tcp", "7946/udp", "db.example.com", db.String())
	db.WaitCondition(exposedCondition, "Serving")
	db.WaitCondition(activeCondition, "Elected", "db-c")
	reachesAll(t, []rig.Target{portico.At(5432), portico.At(7946).UDP(), portico.At(443).SNI("db.example.com")}, db.c)
	if diff := cmp.Diff(claims, db.Condition(claims.Type), cmpopts.IgnoreFields(*claims, "ObservedGeneration")); diff != "" {
		t.Errorf("the claims (-stored +now):\n%s", diff)
	}
	if now := electionOf(env, db.Service); now.ResourceVersion != election.ResourceVersion {
		t.Errorf("the election was written again: %v", now.Annotations)
	}

	writesBut := func(allowed ...string) []string {
		return slices.DeleteFunc(options.API.Writes(), func(request string) bool {
			return slices.ContainsFunc(allowed, func(text string) bool { return strings.Contains(request, text) })
		})
	}
	if writes := writesBut("/status", "/events"); len(writes) > 0 {
		t.Errorf("the companion and the front Service needed no write, and got %q", writes)
	}

	// A failover shows that the writers run, and have taken the slice as their own.
	db.c.SetReady(false)
	rig.Becomes(t, "the companion's pod", db.a.String(), func() string { return strings.Join(endpointsOf(env, companion.Name), " ") })
	if writes := writesBut("/status", "/events", slice.Name); len(writes) > 0 {
		t.Errorf("a failover wrote more than the companion's slice: %q", writes)
	}
	if record := electionOf(env, db.Service).Annotations["portico/record"]; !strings.Contains(record, `"db-b"`) {
		t.Errorf("the deposed pod db-b is forgotten: %s", record)
	}
}

func TestFormatV1ObjectsAreWritten(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	db := newDatabase(t, env)
	env.Portico(db.options())
	for _, pod := range []*rig.Pod{db.a, db.b} {
		db.WaitCondition(activeCondition, "Elected", pod.Object.Name+" is active")
		pod.SetReady(false)
	}
	db.WaitCondition(activeCondition, "Elected", "db-c is active")
	db.v1.waitWritten("election")

	claims := sample[metav1.Condition](db.v1, "claims")
	if got := db.WaitCondition(claims.Type, claims.Reason); got.Status != claims.Status || got.Message != claims.Message {
		t.Errorf("the claims are %+v, want %+v", got, claims)
	}

	assigned := cmp.Options{
		cmpopts.IgnoreFields(corev1.ServiceSpec{}, "ClusterIP", "ClusterIPs"),
		cmpopts.IgnoreFields(corev1.ServicePort{}, "NodePort"),
		cmpopts.IgnoreFields(metav1.ObjectMeta{}, "UID", "ResourceVersion", "Generation", "CreationTimestamp", "ManagedFields"),
		cmpopts.IgnoreTypes(metav1.TypeMeta{}),
	}
	companion, slice := sample[corev1.Service](db.v1, "companion"), sample[discoveryv1.EndpointSlice](db.v1, "companion-slice")
	rig.Eventually(t, func() error {
		var gotCompanion corev1.Service
		var gotSlice discoveryv1.EndpointSlice
		if err := errors.Join(
			env.Client.Get(t.Context(), client.ObjectKeyFromObject(companion), &gotCompanion),
			env.Client.Get(t.Context(), client.ObjectKeyFromObject(slice), &gotSlice),
		); err != nil {
			return err
		}
		if diff := cmp.Diff(companion, &gotCompanion, assigned) + cmp.Diff(slice, &gotSlice, assigned) +
			cmp.Diff(frontPortsOf(db.v1), db.front.Refresh().Spec.Ports, assigned); diff != "" {
			return fmt.Errorf("(-sample +written):\n%s", diff)
		}
		return nil
	})
}

// frontPortsOf leaves out the nodePorts, which another test may hold.
func frontPortsOf(v1 samples) []corev1.ServicePort {
	ports := *sample[[]corev1.ServicePort](v1, "front-ports")
	for i := range ports {
		ports[i].NodePort = 0
	}
	return ports
}

// endpointsOf lists the addresses in a Service's slices.
func endpointsOf(env *rig.Env, service string) (addresses []string) {
	var list discoveryv1.EndpointSliceList
	env.List(&list)
	for _, slice := range list.Items {
		if slice.Labels[discoveryv1.LabelServiceName] == service {
			for _, endpoint := range slice.Endpoints {
				addresses = append(addresses, endpoint.Addresses...)
			}
		}
	}
	return addresses
}
