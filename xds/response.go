package xds

import (
	"fmt"
	"slices"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Protobuf decodes concatenated messages as one. So each resource is marshalled
// once, as a response that holds nothing else, and a real response is a header
// followed by those shared bytes. Marshalling whole responses would hold a copy
// of the configuration for each client: see BenchmarkLiveHeap.

// encoded is a response that holds one resource, in each protocol.
type encoded struct {
	delta, sotw mem.SliceBuffer
	parts       [][]byte // of an Assembled resource; they follow either
}

func (e *encoded) assembled() bool { return e.parts != nil }

// The numbers of the fields that lead from a response to a resource's bytes.
const (
	fieldResources                         = 2 // of both responses
	fieldVersion, fieldResource, fieldName = 1, 2, 3
	fieldTypeURL, fieldValue               = 1, 2 // of an Any
)

// encodeResource takes a resource as its body, followed by parts. It writes the fields
// around them itself, because the generated types would copy the parts.
func encodeResource(k kind, name, version string, body []byte, parts [][]byte) encoded {
	size := len(body)
	for _, part := range parts {
		size += len(part)
	}
	typeURL := typeURLs[k]
	anySize := fieldSize(len(typeURL)) + fieldSize(size)
	resourceSize := fieldSize(len(version)) + fieldSize(len(name)) + fieldSize(anySize)

	b := make([]byte, 0, fieldSize(resourceSize)-size+len(body))
	b = beginField(b, fieldResources, resourceSize)
	b = append(beginField(b, fieldVersion, len(version)), version...)
	b = append(beginField(b, fieldName, len(name)), name...)
	// The Any has the same field number in both protocols, so they share its memory.
	anyStart := len(b)
	b = beginField(b, fieldResource, anySize)
	b = append(beginField(b, fieldTypeURL, len(typeURL)), typeURL...)
	b = append(beginField(b, fieldValue, size), body...)
	return encoded{delta: b, sotw: b[anyStart:], parts: parts}
}

// beginField appends what comes before the content of a field of that size.
func beginField(b []byte, field protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.BytesType), uint64(size))
}

// fieldSize is that of one of the fields above, whose tags take a byte, with its content.
func fieldSize(content int) int { return 1 + protowire.SizeBytes(content) }

func (e *encoded) appendTo(buffers mem.BufferSlice, delta bool) mem.BufferSlice {
	start := &e.sotw
	if delta {
		start = &e.delta
	}
	buffers = append(slices.Grow(buffers, 1+len(e.parts)), start)
	for i := range e.parts {
		buffers = append(buffers, (*mem.SliceBuffer)(&e.parts[i]))
	}
	return buffers
}

// response is a message of either protocol, before it is encoded.
type response struct {
	kind           kind
	version, nonce string
	entries        []*entry
	removed        []string
}

// encode copies no resource. edit is nil on an aggregated stream.
func (r *response) encode(delta bool, edit func(proto.Message)) (mem.BufferSlice, error) {
	header, err := proto.Marshal(r.header(delta))
	if err != nil {
		return nil, err
	}
	parts := append(make(mem.BufferSlice, 0, 1+len(r.entries)), mem.SliceBuffer(header))
	for _, e := range r.entries {
		resource := &e.encoded
		if edit != nil {
			if resource, err = e.withoutADS(r.kind, edit); err != nil {
				return nil, fmt.Errorf("encoding %s %s: %w", r.kind, e.name, err)
			}
		}
		parts = resource.appendTo(parts, delta)
	}
	return parts, nil
}

// header is the response without its resources.
func (r *response) header(delta bool) proto.Message {
	if delta {
		return &discoveryv3.DeltaDiscoveryResponse{
			TypeUrl: typeURLs[r.kind], SystemVersionInfo: r.version, Nonce: r.nonce, RemovedResources: r.removed,
		}
	}
	return &discoveryv3.DiscoveryResponse{TypeUrl: typeURLs[r.kind], VersionInfo: r.version, Nonce: r.nonce}
}
