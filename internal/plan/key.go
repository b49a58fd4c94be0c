package plan

import (
	"cmp"
	"slices"
)

// Key identifies an object, or a topic that several objects may speak of.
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
	leaseObject
	spareObject
	clusterObject
	faultObject

	slicesTopic       // a Service's EndpointSlices
	podsTopic         // a namespace's Pods
	nodesTopic        // a cluster's Nodes
	clustersTopic     // all remote clusters
	claimTopic        // the Services that want a port or a hostname
	poolTopic         // the Services that ask to join a pool
	electionTopic     // a Service's Lease
	maskingFrontTopic // the front Service, while it hides clients' addresses
)

func (k Key) compare(other Key) int {
	return cmp.Or(cmp.Compare(k.kind, other.kind), cmp.Compare(k.cluster, other.cluster), cmp.Compare(k.name, other.name))
}

// as returns the key of another kind for the same name.
func (k Key) as(other kind) Key { return Key{other, k.cluster, k.name} }

// index maps a key to a sorted set of keys. Nearly all sets have one member,
// which a slice holds in a tenth of a map's memory.
type index map[Key][]Key

func (x index) add(key, member Key) {
	if i, found := slices.BinarySearchFunc(x[key], member, Key.compare); !found {
		x[key] = slices.Insert(x[key], i, member)
	}
}

func (x index) remove(key, member Key) {
	if i, found := slices.BinarySearchFunc(x[key], member, Key.compare); found {
		x[key] = slices.Delete(x[key], i, i+1)
	}
	if len(x[key]) == 0 {
		delete(x, key)
	}
}
