package plan

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/portico-proxy/portico/internal/model"
)

// Parse reduces an object of a cluster, the local one if that is empty, to the
// little that planning needs. The Fact is nil if it needs nothing. Parse may be
// called from any goroutine.
func (c *Config) Parse(cluster string, object runtime.Object) (Key, Fact) {
	switch o := object.(type) {
	case *corev1.Service:
		return keyOf(serviceObject, cluster, o), c.parseService(cluster, o)
	case *discoveryv1.EndpointSlice:
		if c.Uses(FromSlices) {
			return keyOf(sliceObject, cluster, o), parseSlice(cluster, o)
		}
	case *corev1.Endpoints: //nolint:staticcheck // Deprecated, but all that some accounts may read.
		if c.Uses(FromEndpoints) {
			return keyOf(endpointsObject, cluster, o), parseEndpoints(cluster, o)
		}
	case *corev1.Pod:
		if c.Uses(FromPods) {
			return keyOf(podObject, cluster, o), parsePod(cluster, o)
		}
	case *corev1.Node:
		node := NodeOf(o)
		node.cluster = cluster
		return Key{nodeObject, cluster, o.Name}, node
	case *coordinationv1.Lease:
		return keyOf(leaseObject, cluster, o), parseLease(o)
	}
	return Key{}, nil
}

func keyOf(k kind, cluster string, o metav1.Object) Key {
	return Key{k, cluster, o.GetNamespace() + "/" + o.GetName()}
}

// fault holds the mistakes in a Service's files that the API would have refused.
type fault struct{ messages []string }

func (*fault) topics() []Key { return nil }

// Fault returns the Fact that closes a Service for mistakes in its files.
func Fault(service model.Name, messages []string) (Key, Fact) {
	return Key{faultObject, "", service.String()}, &fault{messages}
}
