package rig

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

// Proxy passes TCP connections on, as badly as the test wants.
type Proxy struct {
	Address netip.AddrPort

	mu     sync.Mutex
	thawed *sync.Cond
	frozen bool
	conns  map[net.Conn]struct{}
	delay  atomic.Int64
}

// NewProxy starts a proxy in front of an address, such as Portico.XDS.
func NewProxy(t testing.TB, to netip.AddrPort) *Proxy {
	t.Helper()
	address := loopback(Port())
	p := forward(t, listen(t, "tcp", address.String()), net.TCPAddrFromAddrPort(to))
	p.Address = address
	return p
}

func forward(t testing.TB, l net.Listener, to net.Addr) *Proxy {
	p := &Proxy{conns: map[net.Conn]struct{}{}}
	p.thawed = sync.NewCond(&p.mu)
	t.Cleanup(func() { p.Cut(); p.Thaw() })
	go Accept(l, func(client net.Conn) {
		server, err := net.Dial(to.Network(), to.String())
		if err != nil {
			_ = client.Close()
			return
		}
		p.locked(func() { p.conns[client], p.conns[server] = struct{}{}, struct{}{} })
		go p.pass(server, client)
		p.pass(client, server)
	})
	return p
}

func (p *Proxy) pass(to, from net.Conn) {
	defer func() {
		_ = to.Close()
		p.locked(func() { delete(p.conns, to) })
	}()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		time.Sleep(time.Duration(p.delay.Load()))
		p.locked(func() {
			for p.frozen {
				p.thawed.Wait()
			}
		})
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}

func (p *Proxy) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

// Delay holds back everything for so long, in each direction.
func (p *Proxy) Delay(d time.Duration) { p.delay.Store(int64(d)) }

// Freeze holds back everything, closes included, on open and new connections.
func (p *Proxy) Freeze() { p.locked(func() { p.frozen = true }) }

// Thaw undoes Freeze.
func (p *Proxy) Thaw() { p.locked(func() { p.frozen = false; p.thawed.Broadcast() }) }

// Cut closes the open connections.
func (p *Proxy) Cut() {
	p.locked(func() {
		for conn := range p.conns {
			_ = conn.Close()
		}
	})
}

// APIProxy is a Proxy in front of an API server that also sees the requests.
type APIProxy struct {
	*Proxy

	requests []string
	stalls   map[string]chan struct{}
	failing  atomic.Pointer[string]
	lag      lag
}

// APIProxy starts a proxy in front of the API server, for Options.API or Through.
func (e *Env) APIProxy() *APIProxy {
	e.t.Helper()
	config := rest.AnonymousClientConfig(e.Admin.Config())
	transport, err := rest.TransportFor(config)
	Must(e.t, err)
	silent := log.New(io.Discard, "", 0)
	backend := httputil.NewSingleHostReverseProxy(sure(url.Parse(config.Host)))
	backend.Transport, backend.FlushInterval, backend.ErrorLog = transport, -1, silent

	address := loopback(Port())
	p := &APIProxy{Proxy: NewProxy(e.t, address), stalls: map[string]chan struct{}{}}
	backend.ModifyResponse = p.letLag
	server := &http.Server{
		ErrorLog:  silent,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{mockAuthority().KeyPair(address.Addr().String())}},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			p.admit(r.Context(), r.Method+" "+r.URL.RequestURI())
			if text := p.failing.Load(); text != nil && strings.Contains(r.URL.Path, *text) {
				w.WriteHeader(http.StatusInternalServerError)
				return
			}
			backend.ServeHTTP(w, r)
		}),
	}
	l := listen(e.t, "tcp", address.String())
	e.t.Cleanup(func() { _ = server.Close() })
	go func() { _ = server.ServeTLS(l, "", "") }()
	return p
}

// Through returns the account as reached through the proxy.
func (p *APIProxy) Through(a Account) Account {
	a.Address, a.Authority = p.Address, mockAuthority().PEM
	return a
}

func (p *APIProxy) admit(ctx context.Context, request string) {
	var stalls map[string]chan struct{}
	p.locked(func() { p.requests, stalls = append(p.requests, request), maps.Clone(p.stalls) })
	for text, released := range stalls {
		if strings.Contains(request, text) {
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
	}
}

// Stall holds back new requests that hold the text, until release is called.
func (p *APIProxy) Stall(text string) (release func()) {
	released := make(chan struct{})
	p.locked(func() { p.stalls[text] = released })
	return sync.OnceFunc(func() { close(released) })
}

// Fail answers 500 to new requests whose path holds the text, until undo is called.
func (p *APIProxy) Fail(text string) (undo func()) {
	p.failing.Store(&text)
	return func() { p.failing.Store(nil) }
}

// Requests returns the requests so far that hold the text, each as
// "GET /api/v1/...".
func (p *APIProxy) Requests(text string) (requests []string) {
	p.locked(func() { requests = slices.Clone(p.requests) })
	return slices.DeleteFunc(requests, func(r string) bool { return !strings.Contains(r, text) })
}

// Writes returns the requests so far that are no GET, but for those to Leases.
func (p *APIProxy) Writes() []string {
	return slices.DeleteFunc(p.Requests(""), func(r string) bool {
		return strings.HasPrefix(r, "GET ") || strings.Contains(r, "/leases")
	})
}
