package xds

import (
	"fmt"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Responses are put together from bytes that all clients share, so this file
// writes their few outer fields itself. Both protocols number them alike.
const (
	fieldVersion   protowire.Number = 1 // of a response, and of a Resource in one
	fieldResources protowire.Number = 2 // of a response; also the Any in a Resource
	fieldName      protowire.Number = 3 // of a Resource
	fieldTypeURL   protowire.Number = 4
	fieldNonce     protowire.Number = 5
	fieldRemoved   protowire.Number = 6 // delta only

	fieldAnyType  protowire.Number = 1
	fieldAnyValue protowire.Number = 2

	fieldLoadAssignment protowire.Number = 33 // of a Cluster
)

// Limits on one request. A reconnect lists every name, twice for endpoints.
const (
	maxRequestBytes  = 16 << 20
	maxRequestFields = 1 << 18
	maxFieldBytes    = 1 << 20 // the largest is the node, with its list of extensions
)

// framed is a resource as one element of a response, in either protocol. The
// second is the tail of the first.
type framed struct{ delta, sotw mem.SliceBuffer }

func frame(k kind, name, version string, body []byte) framed {
	anySize := fieldSize(len(typeURLs[k])) + fieldSize(len(body))
	size := fieldSize(len(version)) + fieldSize(len(name)) + fieldSize(anySize)

	b := appendHeader(make([]byte, 0, fieldSize(size)), fieldResources, size)
	b = appendString(b, fieldVersion, version)
	b = appendString(b, fieldName, name)
	tail := len(b)
	b = appendHeader(b, fieldResources, anySize)
	b = appendString(b, fieldAnyType, typeURLs[k])
	b = append(appendHeader(b, fieldAnyValue, len(body)), body...)
	return framed{delta: b, sotw: b[tail:]}
}

// fieldSize is for field numbers below 16, whose tag is one byte.
func fieldSize(content int) int { return 1 + protowire.SizeBytes(content) }

func appendHeader(b []byte, field protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.BytesType), uint64(size))
}

func appendString(b []byte, field protowire.Number, s string) []byte {
	return append(appendHeader(b, field, len(s)), s...)
}

// response is a message of either protocol, before it is put together.
type response struct {
	kind           kind
	version, nonce string
	entries        []*entry
	removed        []string
}

// encode copies no resource, so a client that does not read holds only
// pointers. edit is nil on an aggregated stream.
func (r *response) encode(delta bool, edit func(proto.Message)) (mem.BufferSlice, error) {
	head := make([]byte, 0, 128)
	head = appendString(head, fieldVersion, r.version)
	head = appendString(head, fieldTypeURL, typeURLs[r.kind])
	head = appendString(head, fieldNonce, r.nonce)
	for _, name := range r.removed {
		head = appendString(head, fieldRemoved, name)
	}

	parts := append(make(mem.BufferSlice, 0, 1+len(r.entries)), mem.SliceBuffer(head))
	for _, e := range r.entries {
		f := &e.framed
		if edit != nil {
			var err error
			if f, err = e.withoutADS(r.kind, edit); err != nil {
				return nil, fmt.Errorf("encoding %s %s: %w", r.kind, e.name, err)
			}
		}
		if delta {
			parts = append(parts, &f.delta)
		} else {
			parts = append(parts, &f.sotw)
		}
	}
	return parts, nil
}

// codec sends responses as they are, and decodes requests within limits.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	parts, ok := v.(mem.BufferSlice)
	if !ok {
		return nil, fmt.Errorf("cannot send a %T", v)
	}
	return parts, nil
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	m, ok := v.(proto.Message)
	if !ok {
		return fmt.Errorf("cannot receive a %T", v)
	}
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	if err := checkSize(buffer.ReadOnlyData()); err != nil {
		return err
	}
	return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(buffer.ReadOnlyData(), m)
}

// checkSize refuses a request that would decode to many times its size.
func checkSize(b []byte) error {
	for fields := 1; len(b) > 0; fields++ {
		number, _, n := protowire.ConsumeField(b)
		switch {
		case n < 0:
			return protowire.ParseError(n)
		case n > maxFieldBytes:
			return fmt.Errorf("field %d of the request is larger than %d bytes", number, maxFieldBytes)
		case fields > maxRequestFields:
			return fmt.Errorf("the request lists more than %d names", maxRequestFields)
		}
		b = b[n:]
	}
	return nil
}
