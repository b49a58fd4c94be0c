package plan

import (
	"cmp"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/portico-proxy/portico/internal/model"
)

// Fact is what the planner needs to know about one object. It is immutable.
type Fact interface {
	// topics are the keys under which plans find it, besides the object's own.
	topics() []Key
}

// Key identifies an object, or a topic: a set of objects that a plan reads together.
type Key struct {
	kind    kind
	cluster string // empty for the local one
	name    string
}

type kind uint8

const (
	serviceObject kind = iota
	sliceObject
	endpointsObject
	podObject
	nodeObject
	namespaceObject
	leaseObject
	secretObject
	lastRecordObject
	clusterObject
	fileErrorsObject
	answerObject
	udpRoomObject

	slicesTopic      // a Service's EndpointSlices
	podsTopic        // a namespace's Pods that have one label
	nodesTopic       // a cluster's Nodes
	clustersTopic    // all remote clusters
	claimTopic       // the Services that want a port or a hostname
	portsTopic       // a namespace's Services that want a port, if max-ports may be set
	poolTopic        // the Services that ask to join a pool
	companionTopic   // the Services that want a companion of one name
	electionTopic    // a Service's Lease
	assignmentsTopic // the Leases of a Service's assigned ports
	numberTopic      // the Lease of an assigned number
	freedPortsTopic  // has no objects; its readers are replanned when any claim or number is given up
	snatPortTopic    // the fronts on which a port's traffic is source-NATed
	proxiedPortTopic // the fronts whose load balancer proxies a port
)

// readsNamesOnly reports whether the readers of a topic use only which objects are on
// it. A front changes with every port, which must not replan the Services of the others.
func (k kind) readsNamesOnly() bool { return k == snatPortTopic || k == proxiedPortTopic }

func (k Key) compare(other Key) int {
	return cmp.Or(cmp.Compare(k.kind, other.kind), cmp.Compare(k.cluster, other.cluster), cmp.Compare(k.name, other.name))
}

// as returns the key of another kind for the same name.
func (k Key) as(other kind) Key { return Key{other, k.cluster, k.name} }

// ownService returns the local Service that a key is named after, or else the zero Key.
// Nearly every plan reads these keys, so they replan that Service without an entry in an index.
func (k Key) ownService() Key {
	switch k.kind {
	case slicesTopic, endpointsObject, fileErrorsObject, udpRoomObject:
		if k.cluster == "" {
			return k.as(serviceObject)
		}
	}
	return Key{}
}

// index maps a key to a sorted set of keys. Nearly all sets have one element,
// which a slice holds in a tenth of a map's memory.
type index map[Key][]Key

func (x index) add(key, value Key) {
	if i, found := slices.BinarySearchFunc(x[key], value, Key.compare); !found {
		x[key] = slices.Insert(x[key], i, value)
	}
}

func (x index) remove(key, value Key) {
	if i, found := slices.BinarySearchFunc(x[key], value, Key.compare); found {
		x[key] = slices.Delete(x[key], i, i+1)
	}
	if len(x[key]) == 0 {
		delete(x, key)
	}
}

// Parse reduces an object to the fields that planning needs. An empty cluster is
// the local one. The Fact is nil if nothing of the object is needed. Parse may be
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
	case *corev1.Namespace:
		if c.NamespacePolicy {
			return namespaceKey(o.Name), parseNamespace(o)
		}
	case *coordinationv1.Lease:
		if a, ok := ReadAssignment(c.Installation(), o); ok {
			return keyOf(leaseObject, cluster, o), &assignment{a, o.ResourceVersion}
		}
		return keyOf(leaseObject, cluster, o), parseLease(o)
	}
	return Key{}, nil
}

func keyOf(k kind, cluster string, o metav1.Object) Key {
	return Key{k, cluster, o.GetNamespace() + "/" + o.GetName()}
}

// fileErrors are the errors in a Service's files that the API server would reject.
type fileErrors struct{ messages []string }

func (*fileErrors) topics() []Key { return nil }

// Fault returns the Fact that closes a Service for errors in its files.
func Fault(service model.Name, messages []string) (Key, Fact) {
	return Key{fileErrorsObject, "", service.String()}, &fileErrors{messages}
}
