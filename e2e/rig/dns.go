package rig

import (
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// SearchDomain is in the resolv.conf of a test that has a DNS.
const SearchDomain = "search.test"

// DNS is the name server of every process in its network. Its names end with a dot.
type DNS struct {
	mu      sync.Mutex
	records map[string]record
	asked   map[string]bool
}

type record struct {
	addresses []netip.Addr
	code      dnsmessage.RCode
	silent    bool
}

// NewDNS starts one on loopback, and hides /etc/resolv.conf behind a file that names it.
func NewDNS(t testing.TB) *DNS {
	t.Helper()
	if os.Getenv(aloneVariable) == "" {
		t.Fatal("a DNS needs Alone")
	}
	return startDNS(t)
}

var sharedDNS struct {
	once sync.Once
	dns  *DNS
}

// SharedDNS is NewDNS for a package whose tests all use the same name server, and need not run Alone.
func SharedDNS(t testing.TB) *DNS {
	t.Helper()
	needIsolation(t)
	Tool(t, "mount")
	sharedDNS.once.Do(func() { sharedDNS.dns = startDNS(outliving{t}) })
	if sharedDNS.dns == nil {
		t.Fatal("the shared DNS did not start: see the first test that used it")
	}
	return sharedDNS.dns
}

func startDNS(t testing.TB) *DNS {
	t.Helper()
	socket, err := net.ListenPacket("udp", loopback(53).String())
	Must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	config := File(t, "resolv.conf", "nameserver 127.0.0.1\nsearch "+SearchDomain+"\noptions ndots:5\n")
	Output(t, Tool(t, "mount"), "--bind", config, "/etc/resolv.conf")

	d := &DNS{records: map[string]record{}, asked: map[string]bool{}}
	go func() {
		buffer := make([]byte, maxDatagram)
		for {
			n, client, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			if reply := d.reply(buffer[:n]); reply != nil {
				_, _ = socket.WriteTo(reply, client)
			}
		}
	}()
	return d
}

// Set gives a name its addresses.
func (d *DNS) Set(name string, addresses ...netip.Addr) { d.set(name, record{addresses: addresses}) }

// Fail answers the queries for a name with SERVFAIL.
func (d *DNS) Fail(name string) { d.set(name, record{code: dnsmessage.RCodeServerFailure}) }

// Ignore leaves the queries for a name unanswered.
func (d *DNS) Ignore(name string) { d.set(name, record{silent: true}) }

func (d *DNS) set(name string, r record) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.records[name] = r
}

// Asked returns the names in the queries so far, sorted.
func (d *DNS) Asked() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(maps.Keys(d.asked))
}

func (d *DNS) reply(packet []byte) []byte {
	var query dnsmessage.Message
	if query.Unpack(packet) != nil || len(query.Questions) != 1 {
		return nil
	}
	q := query.Questions[0]
	d.mu.Lock()
	defer d.mu.Unlock()
	d.asked[q.Name.String()] = true
	r, exists := d.records[q.Name.String()]
	if r.silent {
		return nil
	}
	if !exists {
		r.code = dnsmessage.RCodeNameError
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{ID: query.ID, Response: true, RecursionAvailable: true, RCode: r.code}, Questions: query.Questions}
	header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: 1}
	for _, ip := range r.addresses {
		if q.Type == dnsmessage.TypeA && ip.Is4() {
			reply.Answers = append(reply.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: ip.As4()}})
		} else if q.Type == dnsmessage.TypeAAAA && ip.Is6() {
			reply.Answers = append(reply.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: ip.As16()}})
		}
	}
	return sure(reply.Pack())
}
