package xds

import (
	"crypto/sha256"
	"encoding/binary"
	"net"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

var errNotPrivate = status.Error(codes.PermissionDenied, "secrets are served only over a Unix socket, loopback or mutual TLS")

// mayReadSecrets reports whether a client is on this host, or has a verified certificate.
func mayReadSecrets(client *peer.Peer) bool {
	if info, ok := client.AuthInfo.(credentials.TLSInfo); ok && len(info.State.VerifiedChains) > 0 {
		return true
	}
	switch address := client.Addr.(type) {
	case *net.UnixAddr:
		return true
	case *net.TCPAddr:
		return address.IP.IsLoopback()
	}
	return false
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
