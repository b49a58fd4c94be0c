package xds

import (
	"net"
	"testing"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// fromAfar makes the clients of a loopback listener seem to be on another host.
type fromAfar struct{ net.Listener }

func (l fromAfar) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return farConn{conn}, err
}

type farConn struct{ net.Conn }

func (farConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1} }

func TestSecretsStayOnTheHostWithoutMutualTLS(t *testing.T) {
	bothProtocols(t, func(t *testing.T, local *rig, m method) {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		ask := func(r *rig) (pushed, error) {
			r.update(Resource{typeURLs[secrets], "a", &tlsv3.Secret{Name: "a"}})
			c := r.connect(m)
			c.ask(secrets, "a")
			return c.receive()
		}
		if got, err := ask(local); err != nil || got.String() != "secret a" {
			t.Errorf("on loopback: %v, %v", got, err)
		}
		if got, err := ask(serveOn(t, fromAfar{l}, Options{}, nil)); status.Code(err) != codes.PermissionDenied {
			t.Errorf("from another host: %v, %v", got, err)
		}
	})
}
