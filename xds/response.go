package xds

import (
	"bytes"
	"fmt"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// Protobuf decodes concatenated messages as one. So each resource is marshalled
// once, as a response that holds nothing else, and a real response is a header
// followed by those shared bytes. Marshalling whole responses would hold a copy
// of the configuration for each client: see BenchmarkLiveHeap.

// encoded is a response that holds one resource, in each protocol.
type encoded struct{ delta, sotw mem.SliceBuffer }

func encodeResource(k kind, name, version string, body []byte) (encoded, error) {
	packed := &anypb.Any{TypeUrl: typeURLs[k], Value: body}
	delta, err := proto.Marshal(&discoveryv3.DeltaDiscoveryResponse{
		Resources: []*discoveryv3.Resource{{Name: name, Version: version, Resource: packed}},
	})
	if err != nil {
		return encoded{}, err
	}
	sotw, err := proto.Marshal(&discoveryv3.DiscoveryResponse{Resources: []*anypb.Any{packed}})
	// The Any has the same field number in both, so they can share its memory.
	if i := bytes.Index(delta, sotw); i >= 0 {
		sotw = delta[i : i+len(sotw)]
	}
	return encoded{delta, sotw}, err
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
		if delta {
			parts = append(parts, &resource.delta)
		} else {
			parts = append(parts, &resource.sotw)
		}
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
