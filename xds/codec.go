package xds

import (
	"fmt"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Limits on one request. A reconnect lists every name, twice for endpoints.
const (
	maxRequestBytes  = 16 << 20
	maxRequestFields = 1 << 18
	maxFieldBytes    = 1 << 20 // the largest is the node, with its list of extensions
)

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

// checkSize fails for a request that would decode to many times its size.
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
