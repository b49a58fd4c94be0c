package envoy

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// These apply under Options.SmallBuffers. None follows the size of Envoy's memory, so
// another size changes no listener.
const (
	// smallBufferLimit lets 4,000 stalled readers fit in half a GiB. Keep it a multiple of
	// 16 KiB, the unit of Envoy's reads: a byte more or less costs over a tenth of the throughput.
	smallBufferLimit = 64 << 10
	// smallStreamWindow is the buffer of an HTTP/2 tunnel, and all that it has in flight.
	smallStreamWindow = 128 << 10
	// stallTimeout closes a connection whose buffer has stayed full for so long. It
	// counts as full until half is read, so a few seconds would close slow readers too.
	stallTimeout = 5 * time.Minute
)

// connectionBuffer returns the buffer limit of a listener's or a cluster's connections,
// and the time after which a full one is closed, if ever.
func (b *builder) connectionBuffer() (*wrapperspb.UInt32Value, *durationpb.Duration) {
	if b.SmallBuffers {
		return wrapperspb.UInt32(smallBufferLimit), durationpb.New(stallTimeout)
	}
	return wrapperspb.UInt32(bufferLimit), nil
}

func (b *builder) streamWindow() *wrapperspb.UInt32Value {
	if b.SmallBuffers {
		return wrapperspb.UInt32(smallStreamWindow)
	}
	return wrapperspb.UInt32(1 << 20)
}

// defaultMaxConnections is for the clients of all TCP ports together.
const defaultMaxConnections = 100_000

// ConnectionsWithin returns how many TCP clients fit in a limit on file descriptors. Envoy
// crashes when it cannot open a socket. Each client takes two descriptors, and a quarter
// of them all is left for listeners, UDP sessions and health checks.
func ConnectionsWithin(descriptors uint32) uint32 { return max(descriptors/8*3, 1) }

// maxConnectionsOf returns a cluster's cap, or zero. Where descriptors are what limits
// Envoy, no port may take the last quarter of the connections. A UDP session takes one
// descriptor and Envoy's limit does not count it, so a port gets half of what is set aside.
func (b *builder) maxConnectionsOf(s clusterSettings) uint32 {
	all := ConnectionsWithin(b.Descriptors)
	if b.Descriptors == 0 || all >= defaultMaxConnections {
		return s.maxConnections
	}
	share := max(all/4*3, 1)
	if s.udp {
		share = max(b.Descriptors/8, 1)
	}
	return min(cmp.Or(s.maxConnections, share), share)
}
