package xds

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Resource is a cluster, a set of endpoints, a secret, a listener or a route
// configuration, under the name that Envoy knows it by.
type Resource struct {
	Type, Name string        // Type is the xDS type URL
	Message    proto.Message // nil removes the resource
}

// Assembled is a Message for a large listener or route configuration that changes in
// small parts. The server neither encodes nor copies it. It also spares each Envoy the
// versions that come while that Envoy is still busy with an earlier one.
type Assembled struct {
	// Message gives the type, and a listener's address. It may lack the rest.
	proto.Message
	// Parts, one after another, are the deterministic encoding of the whole resource.
	// The server keeps them, so they must not change.
	Parts [][]byte
}

// Key identifies a Resource.
type Key struct{ Type, Name string }

// kind is a type of resource. Kinds are numbered in the order of a push:
// whatever is referred to goes out before what refers to it.
type kind int

const (
	clusters kind = iota
	endpoints
	secrets
	listeners
	routes
	kinds // how many there are
)

const typePrefix = "type.googleapis.com/"

var (
	typeURLs = [kinds]string{
		typePrefix + "envoy.config.cluster.v3.Cluster",
		typePrefix + "envoy.config.endpoint.v3.ClusterLoadAssignment",
		typePrefix + "envoy.extensions.transport_sockets.tls.v3.Secret",
		typePrefix + "envoy.config.listener.v3.Listener",
		typePrefix + "envoy.config.route.v3.RouteConfiguration",
	}
	kindNames = [kinds]string{"cluster", "endpoint", "secret", "listener", "route"}
)

func kindOf(typeURL string) (kind, bool) {
	i := slices.Index(typeURLs[:], typeURL)
	return kind(i), i >= 0
}

func (k kind) String() string { return kindNames[k] }

// wildcardByDefault reports whether Envoy asks for all resources of the kind, as
// opposed to those that another resource names.
func (k kind) wildcardByDefault() bool { return k == clusters || k == listeners }

// id is a Key whose type is known to be served.
type id struct {
	kind kind
	name string
}

func (i id) key() Key { return Key{Type: typeURLs[i.kind], Name: i.name} }

// entry is one version of a resource, encoded once for every client. It does
// not change once it is in the snapshot, so it is sent without a lock.
type entry struct {
	name string
	encoded
	hash      uint64
	settings  uint64     // the hash without a cluster's own endpoints
	endpoints string     // the name under which an EDS cluster asks for them
	port      uint32     // of a listener
	udp       bool       // likewise
	settled   *entry     // see Options.Settled
	created   *updateRef // the update that brought the first version

	edited atomic.Pointer[encoded] // the cached result of withoutADS
}

// fieldLoadAssignment is the number of Cluster.load_assignment.
const fieldLoadAssignment protowire.Number = 33

var deterministic = proto.MarshalOptions{Deterministic: true}

// encode returns a nil entry for a removal.
func encode(r Resource) (id, *entry, error) {
	k, ok := kindOf(r.Type)
	switch {
	case !ok:
		return id{}, nil, errors.New("this type is not served")
	case r.Name == "" || r.Name == wildcard:
		return id{}, nil, errors.New("a resource needs a name of its own")
	case r.Message == nil:
		return id{k, r.Name}, nil, nil
	}
	if got := string(proto.MessageName(r.Message)); got != strings.TrimPrefix(r.Type, typePrefix) {
		return id{}, nil, fmt.Errorf("the message is of type %s", got)
	}
	var (
		body []byte
		err  error
	)
	whole, assembled := r.Message.(Assembled)
	switch {
	case !assembled:
		whole.Message = r.Message
		body, err = deterministic.Marshal(r.Message)
	case k != listeners && k != routes:
		err = errors.New("only listeners and routes can be assembled")
	}
	if err != nil {
		return id{}, nil, err
	}

	e := &entry{name: r.Name, hash: hashOf(k, body, whole.Parts...)}
	e.settings = e.hash
	switch m := whole.Message.(type) {
	case *clusterv3.Cluster:
		e.settings, e.endpoints = hashWithout(body, fieldLoadAssignment), endpointsOf(m)
	case *listenerv3.Listener:
		e.port = m.GetAddress().GetSocketAddress().GetPortValue()
		e.udp = m.GetAddress().GetSocketAddress().GetProtocol() == corev3.SocketAddress_UDP
	}
	e.encoded = encodeResource(k, e.name, e.version(), body, whole.Parts)
	return id{k, r.Name}, e, nil
}

// version depends on the content alone, so that it outlives the process.
func (e *entry) version() string { return fmt.Sprintf("%016x", e.hash) }

func endpointsOf(c *clusterv3.Cluster) string {
	if c.GetType() != clusterv3.Cluster_EDS {
		return ""
	}
	return cmp.Or(c.GetEdsClusterConfig().GetServiceName(), c.GetName())
}

// hashOf gives a resource's version. Logs and Envoy's config dump show it, so a
// secret's must reveal nothing of the key.
func hashOf(k kind, body []byte, parts ...[]byte) uint64 {
	if k == secrets {
		sum := sha256.Sum256(body)
		return binary.BigEndian.Uint64(sum[:])
	}
	digest := xxhash.New()
	_, _ = digest.Write(body) // never fails
	for _, part := range parts {
		_, _ = digest.Write(part)
	}
	return digest.Sum64()
}

// hashWithout hashes a well-formed message, leaving out one of its fields.
func hashWithout(body []byte, skip protowire.Number) uint64 {
	digest := xxhash.New()
	for len(body) > 0 {
		number, _, n := protowire.ConsumeField(body)
		if number != skip {
			_, _ = digest.Write(body[:n]) // never fails
		}
		body = body[n:]
	}
	return digest.Sum64()
}

// withoutADS returns the entry as a stream of a single type carries it. That
// is worked out on first use, and takes memory only where edit changes it.
func (e *entry) withoutADS(k kind, edit func(proto.Message)) (*encoded, error) {
	if cached := e.edited.Load(); cached != nil {
		return cached, nil
	}
	var original discoveryv3.DiscoveryResponse
	if err := proto.Unmarshal(e.appendTo(nil, false).Materialize(), &original); err != nil {
		return nil, err
	}
	m, err := original.Resources[0].UnmarshalNew()
	if err != nil {
		return nil, err
	}
	edit(m)
	body, err := deterministic.Marshal(m)
	if err != nil {
		return nil, err
	}
	result := &e.encoded
	if hashOf(k, body) != e.hash {
		result = new(encodeResource(k, e.name, e.version(), body, nil))
	}
	e.edited.Store(result)
	return result, nil
}
