package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/portico-proxy/portico/e2e/rig"
	"github.com/portico-proxy/portico/internal/manifest"
)

const (
	serviceHead   = "apiVersion: v1\nkind: Service\nspec: "
	sliceHead     = "apiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\n"
	endpointsHead = "apiVersion: v1\nkind: Endpoints\nsubsets: "
	podHead       = "apiVersion: v1\nkind: Pod\nspec: "
)

var acceptedManifests = []string{
	serviceHead + "{ports: [{port: 80}]}",
	serviceHead + "{ports: [{port: 0x50, targetPort: 0100}, ], publishNotReadyAddresses: yes}",
	serviceHead + "{type: NodePort, sessionAffinity: ClientIP, ports: [{name: a, port: 53, targetPort: dns}, {name: b, port: 53, protocol: UDP}]}",
	serviceHead + "{type: LoadBalancer, ports: [{port: 80, targetPort: ''}]}",
	serviceHead + "{type: ExternalName, externalName: example.com}",
	serviceHead + "{externalIPs: [192.0.2.1], ports: [{port: 80}]}",
	serviceHead + "{clusterIP: None}",
	serviceHead + "{clusterIP: None, selector: {app: a}}",
	serviceHead + "{clusterIP: 'fd00:96::77', ports: [{port: 80}]}",
	serviceHead + "{ipFamilyPolicy: PreferDualStack, ports: [{port: 80}]}",
	serviceHead + "{ipFamilyPolicy: RequireDualStack, ipFamilies: [IPv6], ports: [{port: 80}]}",
	sliceHead + "addressType: IPv4\nports: [{port: 80}, {name: a}]\nendpoints: [{addresses: [10.0.0.1]}]",
	endpointsHead + "[{addresses: [{ip: 10.0.0.1}], ports: [{port: 80}]}]",
	podHead + "{containers: [{name: a, image: a, ports: [{containerPort: 80}]}]}",
}

var refusedManifests = []string{
	serviceHead + "{}",
	serviceHead + "{ports: [{port: '80'}]}",
	serviceHead + "{ports: [{port: 65536}]}",
	serviceHead + "{ports: [{port: 80, targetPort: '80'}]}",
	serviceHead + "{ports: [{port: 80, protocol: tcp}]}",
	serviceHead + "{ports: [{port: 80}, {name: a, port: 81}]}",
	serviceHead + "{ports: [{name: a, port: 80}, {name: b, port: 80}]}",
	serviceHead + "{type: nodeport, ports: [{port: 80}]}",
	sliceHead + "endpoints: []",
	sliceHead + "addressType: IPv4\nendpoints: [{addresses: []}]",
	sliceHead + "addressType: IPv4\nendpoints: [{addresses: [10.0.0.256]}]",
	sliceHead + "addressType: IPv6\nendpoints: [{addresses: [10.0.0.1]}]",
	sliceHead + "addressType: IPv4\nports: [{port: 80}, {port: 81}]",
	endpointsHead + "[{addresses: [{ip: example.com}]}]",
	podHead + "{containers: [{name: a, image: a, ports: [{containerPort: 0}]}]}",
}

func TestFilesGetTheAPIServersDefaultsAndRefusals(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	for i, text := range append(acceptedManifests, refusedManifests...) {
		text += fmt.Sprintf("\nmetadata: {name: o%d, namespace: %s, labels: {%s: a}}", i, env.Namespace, discoveryv1.LabelServiceName)
		set, err := manifest.Load([]string{"-"}, strings.NewReader(text))
		rig.Must(t, err)
		var stored unstructured.Unstructured
		rig.Must(t, yaml.Unmarshal([]byte(text), &stored)) // as kubectl reads it
		err = env.Client.Create(t.Context(), &stored, client.DryRunAll)
		remarks := len(set.Faults) + len(set.Warnings)

		if i >= len(acceptedManifests) {
			if !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err) || remarks == 0 {
				t.Errorf("both should refuse:\n%s\nthe API server: %v\nours: %q %q", text, err, set.Faults, set.Warnings)
			}
			continue
		}
		if err != nil || remarks > 0 {
			t.Fatalf("both should accept:\n%s\nthe API server: %v\nours: %q %q", text, err, set.Faults, set.Warnings)
		}
		theirs, err := env.Client.Scheme().New(stored.GroupVersionKind())
		rig.Must(t, err)
		rig.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, theirs))
		if diff := cmp.Diff(bearing(theirs), bearing(set.Objects[0])); diff != "" {
			t.Errorf("%s\n-the API server +ours:\n%s", text, diff)
		}
	}
}

// bearing returns the part of an object that bears on traffic, without what a cluster allocates.
func bearing(o runtime.Object) any {
	switch v := o.(type) {
	case *corev1.Service:
		v.Spec.ClusterIP, v.Spec.ClusterIPs = "", nil
		// Portico reads neither of these, and treats an empty external traffic policy as Cluster.
		v.Spec.InternalTrafficPolicy, v.Spec.AllocateLoadBalancerNodePorts = nil, nil
		if v.Spec.ExternalTrafficPolicy == "" {
			v.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyCluster
		}
		for i := range v.Spec.Ports {
			v.Spec.Ports[i].NodePort = 0
		}
		return v.Spec
	case *discoveryv1.EndpointSlice:
		return []any{v.Ports, v.Endpoints}
	case *corev1.Endpoints: //nolint:staticcheck // deprecated, and still read
		return v.Subsets
	default:
		return o.(*corev1.Pod).Spec.Containers[0].Ports
	}
}
