package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

// The ways to a pod that is no Mock.
const (
	byPort  = "TCP"
	bySNI   = "SNI"
	byHTTP1 = "an HTTP/1.1 tunnel"
	byHTTP2 = "an HTTP/2 tunnel"
)

var everyStream = []string{byPort, bySNI, byHTTP1, byHTTP2}

// stream is a client's end of a connection or tunnel.
type stream struct {
	io.Reader
	io.Writer
	closeWrite func() error
	socket     *net.TCPConn // nil for HTTP/2
}

// open connects, and sends a request of the size of a TLS handshake. On the SNI
// port it has to be one.
func (s fileService) open(t *testing.T, way string) stream {
	t.Helper()
	tunnels := s.portico.At(edgeTunnelPort)
	var conn net.Conn
	switch way {
	case byPort:
		conn = sendRaw(t, s.own(), s.request())
	case bySNI:
		conn = sendRaw(t, s.portico.At(edgeSNIPort), s.request())
	case byHTTP1:
		conn = sendRaw(t, tunnels, fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n%s", s.authority(), s.request()))
	case byHTTP2:
		tunnel := openHTTP2(t, http2Client(t), tunnels, s.authority(), s.request())
		return stream{tunnel.in, tunnel.out, tunnel.out.Close, nil}
	}
	socket, in := conn.(*net.TCPConn), bufio.NewReader(conn)
	if way == byHTTP1 {
		response, err := http.ReadResponse(in, &http.Request{Method: http.MethodConnect})
		if err != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("CONNECT gave %v and %v", response, err)
		}
	}
	return stream{in, socket, socket.CloseWrite, socket}
}

func (s fileService) request() string { return clientHello(s.hostname()) }

// handPlayed is a Service whose one pod the test plays by hand.
type handPlayed struct {
	fileService
	pod *net.TCPListener
}

func (d dataPath) servePlayed(t *testing.T, name string) handPlayed {
	t.Helper()
	addr := rig.Addr()
	pod, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, rig.MockPort)))
	rig.Must(t, err)
	t.Cleanup(func() { _ = pod.Close() })
	return handPlayed{d.serve(t, name, "", addr), pod}
}

// connect returns both ends of a stream, after the pod has read the request.
func (s handPlayed) connect(t *testing.T, way string) (client stream, pod *net.TCPConn) {
	t.Helper()
	client = s.open(t, way)
	deadline := time.Now().Add(rig.Patience)
	rig.Must(t, s.pod.SetDeadline(deadline))
	pod, err := s.pod.AcceptTCP()
	rig.Must(t, err)
	t.Cleanup(func() { _ = pod.Close() })
	rig.Must(t, pod.SetDeadline(deadline))
	_, err = io.CopyN(io.Discard, pod, int64(len(s.request())))
	rig.Must(t, err)
	return client, pod
}

// everyClientReads checks what each of 50 clients reads before the end, in every way.
func (s fileService) everyClientReads(t *testing.T, want string) {
	t.Helper()
	const clients = 50
	for _, way := range everyStream {
		read := 0
		for range clients {
			if got, _ := io.ReadAll(s.open(t, way)); string(got) == want {
				read++
			}
		}
		if read != clients {
			t.Errorf("through %s, %d of %d clients read the error", way, read, clients)
		}
	}
}

func testErrorBeforeAClose(t *testing.T, d dataPath) {
	const message = "-ERR go away\r\n"
	s := d.servePlayed(t, "full")
	go rig.Accept(s.pod, func(conn net.Conn) {
		// With the rest of the request unread, the close is a reset.
		_, _ = conn.Read(make([]byte, 1))
		_, _ = io.WriteString(conn, message)
		_ = conn.Close()
	})
	s.everyClientReads(t, message)
}

func testRedisAtMaxClients(t *testing.T, d dataPath) {
	addr := rig.Addr()
	rig.Start(t, rig.Command{Path: rig.Tool(t, "redis-server"), Dir: rig.Dir(t), Args: []string{
		"--bind", addr.String(), "--port", fmt.Sprint(rig.MockPort), "--maxclients", "1", "--protected-mode", "no", "--save", "",
	}}).WaitLog("Ready to accept connections")
	s := d.serve(t, "redis", "", addr)
	if got, err := bufio.NewReader(sendRaw(t, s.own(), "PING\r\n")).ReadString('\n'); got != "+PONG\r\n" {
		t.Fatalf("the one client that Redis has room for got %q and %v", got, err)
	}
	s.everyClientReads(t, "-ERR max number of clients reached\r\n")
}

// This holds the table of resets in docs/reference/traffic.md.
func testResets(t *testing.T, d dataPath) {
	s := d.servePlayed(t, "reset")
	isReset := func(from *net.TCPConn, to io.Reader) bool {
		rig.Must(t, errors.Join(from.SetLinger(0), from.Close()))
		_, err := io.ReadAll(to)
		if err != nil && !errors.Is(err, syscall.ECONNRESET) {
			t.Fatal(err)
		}
		return err != nil
	}
	for _, way := range []string{byPort, bySNI, byHTTP1} {
		client, pod := s.connect(t, way)
		if got, want := isReset(client.socket, pod), way != byHTTP1 && !rig.EnvoyBefore(t, "1.40"); got != want {
			t.Errorf("through %s, whether a client's reset stays one is %v, want %v", way, got, want)
		}
		if client, pod = s.connect(t, way); isReset(pod, client) {
			t.Errorf("through %s, a pod's reset stays one", way)
		}
	}
	client, pod := s.connect(t, byHTTP2)
	rig.Must(t, errors.Join(pod.SetLinger(0), pod.Close()))
	if _, err := io.ReadAll(client); err == nil {
		t.Errorf("through %s, a pod's reset is a clean close", byHTTP2)
	}
}

// The result for HTTP/1.1 is a limit that docs/reference/sni-and-tunnels.md states.
func testHalfClose(t *testing.T, d dataPath) {
	s := d.servePlayed(t, "half")
	for _, way := range everyStream {
		client, pod := s.connect(t, way)
		rig.Must(t, client.closeWrite())
		_, err := io.ReadAll(pod)
		rig.Must(t, err)
		_, _ = io.WriteString(pod, "answer")
		rig.Must(t, pod.Close())
		got, _ := io.ReadAll(client)
		if answered, want := string(got) == "answer", way != byHTTP1; answered != want {
			t.Errorf("through %s, a client that half-closes reads %q", way, got)
		}
	}
}

func testUploadAndClose(t *testing.T, d dataPath) {
	const size = 20 << 20
	s, upload := d.servePlayed(t, "upload"), make([]byte, size)
	for _, way := range everyStream {
		client, pod := s.connect(t, way)
		rig.Must(t, pod.SetReadBuffer(64<<10))
		received, sent := make(chan struct{}), make(chan error, 1)
		go func() {
			_, err := client.Write(upload)
			if way == byHTTP1 {
				<-received // it would lose the end otherwise, and the docs advise this
			}
			sent <- errors.Join(err, client.closeWrite())
		}()
		var total int64
		for err := error(nil); err == nil && total < size; time.Sleep(2 * time.Millisecond) {
			var n int64
			n, err = io.CopyN(io.Discard, pod, 128<<10)
			total += n
		}
		close(received)
		if err := <-sent; err != nil || total != size {
			t.Errorf("through %s, the pod got %d of %d bytes, and the client %v", way, total, size, err)
		}
	}
}

// This holds a limit that docs/reference/traffic.md states.
func testNoPod(t *testing.T, d dataPath) {
	s := d.serve(t, "podless", "")
	if got, err := io.ReadAll(sendRaw(t, s.own(), "")); len(got) != 0 || err != nil {
		t.Errorf("a port with no pod gave %q and %v, want a clean close", got, err)
	}
	if _, err := s.streams()["tunnel"].Greeting(); err == nil || !strings.Contains(err.Error(), "503") {
		t.Errorf("a tunnel with no pod gave %v, want 503", err)
	}
}
