package bench

import (
	"fmt"
	"net"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// measureStalled fills Envoy's buffers with downloads that nobody reads.
func measureStalled(t *testing.T, out *table) {
	s, c := size(), startTenancy(t, tenancyOptions{})
	if *full {
		// In the rig's own network. The kernel would buffer megabytes for each client.
		for _, setting := range []string{"/proc/sys/net/ipv4/tcp_rmem", "/proc/sys/net/ipv4/tcp_wmem"} {
			before, err := os.ReadFile(setting)
			rig.Must(t, err)
			rig.Must(t, os.WriteFile(setting, []byte("4096 65536 65536"), 0))
			t.Cleanup(func() { rig.Must(t, os.WriteFile(setting, before, 0)) })
		}
	}
	report := c.watchNeighbour()
	c.podPort = serveDownloads(t)
	c.apply(newPods(podsPerService), c.service("tenant", firstTenantPort, 1, corev1.ProtocolTCP))
	before := c.envoyHeap()
	for range s.stalledReaders {
		conn, err := net.Dial("tcp", c.portico.At(firstTenantPort).String())
		rig.Must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
	}
	c.envoy.WaitStat(fmt.Sprintf("cluster.tenant/app-%d.upstream_cx_active", firstTenantPort), s.stalledReaders)
	c.settle()
	report(out, count(s.stalledReaders)+" clients that stop reading a download",
		fmt.Sprintf("Each holds %s KiB", figure((c.envoyHeap()-before)/float64(s.stalledReaders)/1024)))
}

// serveDownloads plays pods that write for as long as they can, on the port that it returns.
func serveDownloads(t *testing.T) uint16 {
	port, data := rig.Port(), make([]byte, 64<<10)
	l, err := net.Listen("tcp4", fmt.Sprint(":", port))
	rig.Must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	go rig.Accept(l, func(conn net.Conn) {
		defer func() { _ = conn.Close() }()
		for err := error(nil); err == nil; {
			_, err = conn.Write(data)
		}
	})
	return port
}
