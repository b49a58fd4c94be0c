package model

import (
	"net/netip"
	"strconv"
	"strings"
)

// ResourceName names the cluster of a Service's port, and its listener on that
// number. A port's name would not do: "a" with "b-c" collides with "a-b" and "c".
func ResourceName(service Name, port Port) string {
	name := service.String() + "-" + strconv.Itoa(int(port.Number))
	if port.Protocol == UDP {
		name += "-udp"
	}
	return name
}

// OnPort names a resource's listener on another number than its own.
func OnPort(resource string, number uint16) string {
	return resource + ":" + strconv.Itoa(int(number))
}

// OfPod names the cluster of one pod of a Service's port.
func OfPod(resource string, ordinal int) string { return resource + ":" + strconv.Itoa(ordinal) }

// OnAddress names the listener for a further address of a node.
func OnAddress(listener string, address netip.Addr) string {
	return listener + "@" + address.String()
}

// HandoverSocket is the abstract Unix socket of HandoverListener, which every pod on the
// host network can dial. The Envoy that has the node's UDP ports listens on it.
func HandoverSocket(stats netip.AddrPort) string { return "@portico-udp-" + stats.String() }

// withoutSuffixes returns a name without what OnAddress added, and then as ResourceName gave it.
func withoutSuffixes(resource string) (plain, base string) {
	plain, _, _ = strings.Cut(resource, "@")
	base, _, _ = strings.Cut(plain, ":")
	return plain, base
}

// IsUDP reports whether a listener or cluster is for a UDP port.
func IsUDP(resource string) bool {
	_, base := withoutSuffixes(resource)
	return strings.HasSuffix(base, "-udp")
}

// Owner returns the Service that a listener or cluster belongs to, and the name
// without what OnAddress added. The fixed resources have no owner.
func Owner(resource string) (service Name, plain string, ok bool) {
	plain, base := withoutSuffixes(resource)
	base = strings.TrimSuffix(base, "-udp")
	service, ok = ParseName(base[:max(strings.LastIndexByte(base, '-'), 0)])
	return service, plain, ok
}
