package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
)

func TestPolicyGivesPortsToNamespaces(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	portless := env.Sibling("portless")
	older := env.Service("older", rig.ClusterIP, rig.Expose("22"))
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: env.Namespace}}
	env.Update(namespace, func() { namespace.Annotations = map[string]string{"portico/allowed-ports": "5432, 7000-7099"} })

	// The binding comes last in the file. Here it must spare the other tests.
	policy, err := os.ReadFile(deployPath("examples/policy/ports.yaml"))
	rig.Must(t, err)
	policy = fmt.Appendf(policy, "  matchResources: {namespaceSelector: {matchExpressions: [{key: %s, operator: In, values: [%s, %s]}]}}\n",
		corev1.LabelMetadataName, env.Namespace, portless.Namespace)
	if result := env.Kubectl("apply", "-f", rig.File(t, "ports.yaml", string(policy))); result.Code != 0 {
		t.Fatal(result.Stderr)
	}

	// The API server hears of the policy and of the namespace a moment later.
	expect := func(refused string, write func() error) {
		t.Helper()
		rig.Eventually(t, func() error {
			err := write()
			if refused != "" && (err == nil || !strings.Contains(err.Error(), ": "+refused+" is not among the ports")) {
				return fmt.Errorf("want %s refused, got: %w", refused, err)
			} else if refused != "" {
				return nil
			}
			return err
		})
	}
	create := func(in *rig.Env, options ...rig.ServiceOption) func() error {
		return func() error {
			s := &corev1.Service{ObjectMeta: in.Meta("new"), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{rig.TCP("", 80)}}}
			for _, option := range options {
				option(s)
			}
			return in.Client.Create(t.Context(), s, client.DryRunAll)
		}
	}
	for _, row := range []struct{ value, refused string }{
		{"80", "80"},
		{"5432", ""},
		{"true, SNI,\n Tunneling, 5432:80/tcp, 7000-7099/UDP,", ""},
		{" 7001 - 7002 : http", ""},
		{"false", ""},
		{"5432\n443:5432,22/tcp", "443, 22"},
		{"7090-7100", "7090-7100"},
		{"5432-7000", "5432-7000"},
		{"0000080", "0000080"},
		{"yes", "yes"},
	} {
		expect(row.refused, create(env, rig.Expose(row.value)))
	}
	expect("80", create(env, rig.Annotate("nodeport-proxy.k8s.io/expose", "80")))
	expect("7095-7104", create(env, rig.Annotate("portico/expose-pods", "7000-7009:kafka, 7095-7104")))
	expect("auto", create(env, rig.Expose("auto")))
	expect("80", create(env, rig.LoadBalancer("portico/envoy")))
	expect("", create(env, rig.LoadBalancer("portico/envoy"), rig.Ports(rig.TCP("", 5432))))
	expect("", create(env, rig.LoadBalancer("example.com/other")))
	expect("5432", create(portless, rig.Expose("5432")))
	expect("", create(portless))

	// A Service from before the policy can be edited, but gets nothing more.
	older.Edit(rig.Annotate("portico/idle-timeout", "1h"))
	rig.Expose("23")(older.Service)
	expect("23", func() error { return env.Client.Update(t.Context(), older.DeepCopy()) })
	expect("23", func() error { return env.Client.Status().Update(t.Context(), older.DeepCopy()) })
	older.Edit(rig.Unannotate("portico/expose"))
}
