package envoy

import (
	"fmt"
	"net/netip"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// builder makes protos. Its methods are named after what they return. It keeps
// the first error that any of them meets, so that they can nest as the protos do.
type builder struct {
	Options
	// static puts endpoints and routes inline, for an Envoy with no control plane.
	static bool
	err    error
}

// message is a proto with the validation rules that Envoy applies to it.
type message interface {
	proto.Message
	Validate() error
}

// fail records err, unless it is nil or not the first.
func (b *builder) fail(err error) {
	if b.err == nil {
		b.err = err
	}
}

// validate checks m, but not what is packed in it. One invalid resource would
// make Envoy drop the whole response, with every other Service's changes.
func (b *builder) validate(m message) { b.fail(m.Validate()) }

// pack validates m and wraps it.
func (b *builder) pack(m message) *anypb.Any {
	b.validate(m)
	packed := new(anypb.Any)
	b.fail(packInto(packed, m))
	return packed
}

// deterministic writes maps in a fixed order, which anypb.New and proto.Marshal do not.
var deterministic = proto.MarshalOptions{Deterministic: true}

func packInto(dst *anypb.Any, m proto.Message) error { return anypb.MarshalFrom(dst, m, deterministic) }

func (b *builder) encode(m message) []byte {
	encoded, err := deterministic.Marshal(m)
	b.fail(err)
	return encoded
}

func (b *builder) extension(name string, config message) *corev3.TypedExtensionConfig {
	return &corev3.TypedExtensionConfig{Name: name, TypedConfig: b.pack(config)}
}

func (b *builder) matcherExtension(name string, config message) *xdscorev3.TypedExtensionConfig {
	return &xdscorev3.TypedExtensionConfig{Name: name, TypedConfig: b.pack(config)}
}

func (b *builder) transportSocket(name string, config message) *corev3.TransportSocket {
	return &corev3.TransportSocket{Name: name, ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: b.pack(config)}}
}

// address checks what the protos' rules do not: to them an address is any text.
func (b *builder) address(a netip.AddrPort) *corev3.Address {
	if !a.IsValid() || a.Port() == 0 {
		b.fail(fmt.Errorf("%s port %d is not an address and port", a.Addr(), a.Port()))
	}
	return socketAddress(a.Addr().String(), a.Port())
}

func (b *builder) cidrRange(p netip.Prefix) *corev3.CidrRange {
	if !p.IsValid() {
		b.fail(fmt.Errorf("source range: %s", p))
	}
	return &corev3.CidrRange{AddressPrefix: p.Addr().String(), PrefixLen: wrapperspb.UInt32(uint32(p.Bits()))}
}

func socketAddress(host string, port uint16) *corev3.Address {
	return &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address:       host,
		PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(port)},
	}}}
}

func pipeAddress(path string) *corev3.Address {
	return &corev3.Address{Address: &corev3.Address_Pipe{Pipe: &corev3.Pipe{Path: path}}}
}

func stringStruct(fields map[string]string) *structpb.Struct {
	s := &structpb.Struct{Fields: make(map[string]*structpb.Value, len(fields))}
	for key, value := range fields {
		s.Fields[key] = structpb.NewStringValue(value)
	}
	return s
}

func exactMatcher(s string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Exact{Exact: s}}
}

// regexMatcher matches whole strings.
func regexMatcher(re string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_SafeRegex{SafeRegex: &matcherv3.RegexMatcher{Regex: re}}}
}
