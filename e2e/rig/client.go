package rig

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	maxDatagram = 1 << 16
	// replyTimeout is how long a client waits for a mock. Silence is an ordinary
	// answer to a datagram, so that wait is shorter.
	replyTimeout    = 20 * time.Second
	datagramTimeout = 2 * time.Second
)

// Target is a way to a Mock: an address, and what a client does there.
type Target struct {
	netip.AddrPort

	from             netip.Addr
	udp              bool
	timeout          time.Duration
	tls              *tls.Config
	preamble, tunnel string
}

// At returns the target that opens a TCP connection.
func At(addr netip.Addr, port uint16) Target {
	return Target{AddrPort: netip.AddrPortFrom(addr, port)}
}

// UDP sends datagrams instead. Each Conn is a session.
func (to Target) UDP() Target { to.udp = true; return to }

// Within sets how long each answer may take, so that a late one on a busy machine is not taken for a lost one.
func (to Target) Within(timeout time.Duration) Target { to.timeout = timeout; return to }

// From sets the client's address.
func (to Target) From(client netip.Addr) Target { to.from = client; return to }

// Proxied first sends a PROXY header that names a client.
func (to Target) Proxied(client netip.Addr) Target {
	family, server := "TCP4", to.Addr()
	if client.Is6() {
		family, server = "TCP6", netip.AddrFrom16(server.As16())
	}
	to.preamble = fmt.Sprintf("PROXY %s %s %s 50000 %d\r\n", family, client, server, to.Port())
	return to
}

// Tunnel asks for host:port with an HTTP/1.1 CONNECT.
func (to Target) Tunnel(authority string) Target { to.tunnel = authority; return to }

// SNI speaks TLS under a server name, and verifies that a Mock ends it.
func (to Target) SNI(name string) Target { return to.TLS(mockAuthority().Client(name)) }

// TLS speaks TLS with whoever ends it.
func (to Target) TLS(config *tls.Config) Target { to.tls = config; return to }

// Conn is a connection that a Mock has greeted.
type Conn struct {
	net.Conn
	// Pod is the address in the greeting.
	Pod netip.AddrPort

	reader  *bufio.Reader
	timeout time.Duration
}

// Dial connects and reads the greeting.
func (to Target) Dial() (*Conn, error) {
	raw, err := to.connect()
	if err != nil {
		return nil, err
	}
	c := &Conn{Conn: raw, reader: bufio.NewReader(raw), timeout: replyTimeout}
	if to.udp {
		c.reader, c.timeout = bufio.NewReaderSize(raw, maxDatagram), datagramTimeout
	}
	c.timeout = cmp.Or(to.timeout, c.timeout)
	if err := to.open(c); err != nil {
		_ = raw.Close()
		return nil, fmt.Errorf("no greeting through %s: %w", to, err)
	}
	return c, nil
}

func (to Target) connect() (net.Conn, error) {
	dialer := net.Dialer{Timeout: replyTimeout}
	if !to.udp {
		if to.from.IsValid() {
			dialer.LocalAddr = &net.TCPAddr{IP: to.from.AsSlice()}
		}
		return dialer.Dial("tcp", to.String())
	}
	for {
		dialer.LocalAddr = &net.UDPAddr{IP: to.from.AsSlice(), Port: int(sessionPort())}
		// In a long run the ports come round to one that is still held.
		if conn, err := dialer.Dial("udp", to.String()); !errors.Is(err, syscall.EADDRINUSE) {
			return conn, err
		}
	}
}

// Greeting connects, hangs up, and returns the address in the greeting.
func (to Target) Greeting() (netip.AddrPort, error) {
	c, err := to.Dial()
	if err != nil {
		return netip.AddrPort{}, err
	}
	return c.Pod, c.Close()
}

func (to Target) open(c *Conn) (err error) {
	defer c.limit()()
	if to.preamble != "" {
		if _, err := io.WriteString(c, to.preamble); err != nil {
			return err
		}
	}
	if to.tunnel != "" {
		if _, err := fmt.Fprintf(c, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", to.tunnel); err != nil {
			return err
		}
		response, err := http.ReadResponse(c.reader, &http.Request{Method: http.MethodConnect})
		if err != nil {
			return err
		}
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("CONNECT %s: %s", to.tunnel, response.Status)
		}
	}
	if to.tls != nil {
		c.Conn = tls.Client(c.Conn, to.tls)
		c.reader = bufio.NewReader(c.Conn)
	}
	if to.udp {
		c.Pod, err = c.Ask()
	} else {
		c.Pod, err = c.readGreeting()
	}
	return err
}

// limit bounds the time of one exchange, until its result is called.
func (c *Conn) limit() func() {
	_ = c.SetDeadline(time.Now().Add(c.timeout))
	return func() { _ = c.SetDeadline(time.Time{}) }
}

func (c *Conn) readGreeting() (netip.AddrPort, error) {
	line, err := c.reader.ReadString('\n')
	if err != nil {
		return netip.AddrPort{}, err
	}
	return netip.ParseAddrPort(strings.TrimSpace(line))
}

// Read reads what follows the greeting.
func (c *Conn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// Ask returns the pod that a UDP session leads to now.
func (c *Conn) Ask() (netip.AddrPort, error) {
	defer c.limit()()
	if _, err := io.WriteString(c, whoAreYou); err != nil {
		return netip.AddrPort{}, err
	}
	return c.readGreeting()
}

// Echo sends a message, and checks that it comes back.
func (c *Conn) Echo(message []byte) error {
	defer c.limit()()
	if _, err := c.Write(message); err != nil {
		return err
	}
	reply := make([]byte, len(message))
	if _, err := io.ReadFull(c, reply); err != nil {
		return err
	}
	if !bytes.Equal(reply, message) {
		return fmt.Errorf("sent %.60q, got %.60q", message, reply)
	}
	return nil
}

// Ping is Echo of a few bytes.
func (c *Conn) Ping() error { return c.Echo([]byte("ping\n")) }

// Held is a connection that stays open and silent until the test ends.
type Held struct {
	*Conn
	t testing.TB
}

// Hold opens a connection, which must work at the first try.
func Hold(t testing.TB, to Target) *Held {
	t.Helper()
	c, err := to.Dial()
	Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return &Held{c, t}
}

// Check fails the test unless the connection still works.
func (h *Held) Check() {
	h.t.Helper()
	if err := h.Ping(); err != nil {
		h.t.Errorf("the held connection to %s is cut: %v", h.Pod, err)
	}
}

// WaitClosed waits, sending nothing, for the other end to close the connection.
func (h *Held) WaitClosed() {
	h.t.Helper()
	_ = h.SetDeadline(time.Now().Add(Patience))
	if _, err := io.Copy(io.Discard, h.reader); errors.Is(err, os.ErrDeadlineExceeded) {
		h.t.Fatalf("the held connection to %s is still open", h.Pod)
	}
}

var httpClient = &http.Client{Timeout: replyTimeout, Transport: &http.Transport{DisableKeepAlives: true}}

// Get returns the body at a URL. Any status but 200 is an error.
func Get(url string) (string, error) { return get(httpClient, url) }

func get(c *http.Client, url string) (string, error) { return body(c.Get(url)) }

func body(response *http.Response, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	raw, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %.200s", response.Request.URL, response.Status, raw)
	}
	return string(raw), err
}
