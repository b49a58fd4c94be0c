// Package apiserver_test holds package manifest to what a real API server does.
package apiserver_test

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

func TestMain(m *testing.M) { rig.Main(m) }

const (
	service   = "apiVersion: v1\nkind: Service\nspec: "
	slice     = "apiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\n"
	endpoints = "apiVersion: v1\nkind: Endpoints\nsubsets: "
	pod       = "apiVersion: v1\nkind: Pod\nspec: "
)

var accepted = []string{
	service + "{ports: [{port: 80}]}",
	service + "{ports: [{port: 0x50, targetPort: 0100}, ], publishNotReadyAddresses: yes}",
	service + "{type: NodePort, sessionAffinity: ClientIP, ports: [{name: a, port: 53, targetPort: dns}, {name: b, port: 53, protocol: UDP}]}",
	service + "{type: LoadBalancer, ports: [{port: 80, targetPort: ''}]}",
	service + "{type: ExternalName, externalName: example.com}",
	service + "{externalIPs: [192.0.2.1], ports: [{port: 80}]}",
	service + "{clusterIP: None}",
	service + "{clusterIP: None, selector: {app: a}}",
	service + "{clusterIP: 'fd00:96::77', ports: [{port: 80}]}",
	service + "{ipFamilyPolicy: PreferDualStack, ports: [{port: 80}]}",
	service + "{ipFamilyPolicy: RequireDualStack, ipFamilies: [IPv6], ports: [{port: 80}]}",
	slice + "addressType: IPv4\nports: [{port: 80}, {name: a}]\nendpoints: [{addresses: [10.0.0.1]}]",
	endpoints + "[{addresses: [{ip: 10.0.0.1}], ports: [{port: 80}]}]",
	pod + "{containers: [{name: a, image: a, ports: [{containerPort: 80}]}]}",
}

var refused = []string{
	service + "{}",
	service + "{ports: [{port: '80'}]}",
	service + "{ports: [{port: 65536}]}",
	service + "{ports: [{port: 80, targetPort: '80'}]}",
	service + "{ports: [{port: 80, protocol: tcp}]}",
	service + "{ports: [{port: 80}, {name: a, port: 81}]}",
	service + "{ports: [{name: a, port: 80}, {name: b, port: 80}]}",
	service + "{type: nodeport, ports: [{port: 80}]}",
	slice + "endpoints: []",
	slice + "addressType: IPv4\nendpoints: [{addresses: []}]",
	slice + "addressType: IPv4\nendpoints: [{addresses: [10.0.0.256]}]",
	slice + "addressType: IPv6\nendpoints: [{addresses: [10.0.0.1]}]",
	slice + "addressType: IPv4\nports: [{port: 80}, {port: 81}]",
	endpoints + "[{addresses: [{ip: example.com}]}]",
	pod + "{containers: [{name: a, image: a, ports: [{containerPort: 0}]}]}",
}

func TestSameDefaultsAndRefusals(t *testing.T) {
	env := rig.New(t)
	for i, text := range append(accepted, refused...) {
		text += fmt.Sprintf("\nmetadata: {name: o%d, namespace: %s, labels: {%s: a}}", i, env.Namespace, discoveryv1.LabelServiceName)
		set, err := manifest.Load([]string{"-"}, strings.NewReader(text))
		rig.Must(t, err)
		var stored unstructured.Unstructured
		rig.Must(t, yaml.Unmarshal([]byte(text), &stored)) // as kubectl reads it
		err = env.Client.Create(t.Context(), &stored, client.DryRunAll)
		remarks := len(set.Faults) + len(set.Warnings)

		if i >= len(accepted) {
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
