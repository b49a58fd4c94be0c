package xds

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"go.uber.org/zap"
)

// Envoy is what one connected Envoy has said of its configuration.
type Envoy struct {
	Node    string // its id
	Address string
	// Protocol is "delta" or "sotw" over ADS, and "delta-separate" or
	// "sotw-separate" with a stream for each type.
	Protocol string
	Build    string // such as "1.39.3"; empty if it did not say

	// Every update up to Sequence is answered: each resource is accepted, or is
	// in Refused. It is zero until Envoy has asked for clusters and listeners,
	// and answered for them. Version is the version of that update.
	Version  string
	Sequence uint64

	// Refused holds Envoy's words for each resource that it refuses, also while
	// that is being retried. It is shared, and must not be changed.
	Refused map[Key]string
}

// client is one Envoy, with one aggregated stream or several of a single type.
type client struct {
	Envoy   // Refused is a cache; Version and Sequence are not kept
	streams []*stream
	stale   atomic.Bool // Refused is out of date
}

// ledger knows the connected Envoys, and which refusals have been logged.
type ledger struct {
	clients []*client // guarded by the server's lock

	mu sync.Mutex
	// refusing counts the streams that refuse each resource. A count stays at
	// zero when they disconnect, so that their return logs nothing.
	refusing map[id]int
}

// Envoys returns the connected Envoys, sorted by node and address.
func (s *Server) Envoys() []Envoy {
	s.mu.Lock()
	envoys := make([]Envoy, 0, len(s.ledger.clients))
	for _, c := range s.ledger.clients {
		if e, ok := c.report(s.snapshot); ok {
			envoys = append(envoys, e)
		}
	}
	s.mu.Unlock()
	slices.SortStableFunc(envoys, func(a, b Envoy) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Address, b.Address))
	})
	return envoys
}

// report returns false for a client that has asked for nothing that is served.
func (c *client) report(s *snapshot) (Envoy, bool) {
	if c.stale.Swap(false) {
		c.Refused = c.refusals()
	}
	var asked [kinds]bool
	unanswered := mark{sequence: s.sequence + 1, before: s.version}
	for _, st := range c.streams {
		for k := range kinds {
			if w := &st.watches[k]; w.active {
				asked[k], unanswered = true, earlier(unanswered, w.unanswered())
			}
		}
	}
	if !asked[clusters] || !asked[listeners] {
		unanswered = beginning
	}
	e := c.Envoy
	e.Sequence, e.Version = unanswered.sequence-1, unanswered.before
	return e, asked != [kinds]bool{}
}

func (c *client) refusals() map[Key]string {
	refused := map[Key]string{}
	for _, st := range c.streams {
		for k := range kinds {
			for name, words := range st.watches[k].refused {
				refused[id{k, name}.key()] = words
			}
		}
	}
	if len(refused) == 0 {
		return nil
	}
	return refused
}

// join enters a new stream under its Envoy.
func (l *ledger) join(st *stream, node *corev3.Node) {
	if st.client = l.owner(st, label(node.GetId())); st.client == nil {
		st.client = &client{Envoy: Envoy{
			Node: label(node.GetId()), Address: st.peer.String(), Protocol: st.protocol(), Build: buildOf(node),
		}}
		l.clients = append(l.clients, st.client)
	}
	st.client.streams = append(st.client.streams, st)
}

// owner finds the Envoy that a stream of a single type belongs to. Envoys may
// share a node id and a host, so the connection decides where it can.
func (l *ledger) owner(st *stream, node string) *client {
	if st.ads {
		return nil
	}
	var neighbour *client
	for _, c := range l.clients {
		if c.Node != node || hostOf(c.streams[0].peer) != hostOf(st.peer) {
			continue
		}
		// Each connection has an address value of its own, even on a Unix
		// socket, where they all print alike.
		if slices.ContainsFunc(c.streams, func(other *stream) bool { return other.peer == st.peer }) {
			return c
		}
		taken := st.kind.root() && slices.ContainsFunc(c.streams, func(other *stream) bool { return other.ads || other.kind == st.kind })
		if !taken {
			neighbour = c
		}
	}
	return neighbour
}

func (l *ledger) leave(st *stream) {
	for k := range kinds {
		for name := range st.watches[k].refused {
			st.withdraw(&st.watches[k], name)
		}
	}
	c := st.client
	st.client = nil
	if c.streams = slices.DeleteFunc(c.streams, func(other *stream) bool { return other == st }); len(c.streams) == 0 {
		l.clients = slices.DeleteFunc(l.clients, func(other *client) bool { return other == c })
	}
}

// forget drops what is remembered of removed resources that nobody refuses.
func (l *ledger) forget(changes []change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range changes {
		if c.after == nil && l.refusing[c.id] == 0 {
			delete(l.refusing, c.id)
		}
	}
}

// refuse records that the client refused some names with the same words, and
// logs those that are news.
func (st *stream) refuse(w *watch, names []string, words string) {
	if w.refused == nil {
		w.refused = map[string]string{}
	}
	l := &st.server.ledger
	var news []string
	l.mu.Lock()
	for _, name := range names {
		before, already := w.refused[name]
		if !already {
			i := id{w.kind, name}
			if _, logged := l.refusing[i]; !logged {
				news = append(news, name)
			}
			l.refusing[i]++
		}
		if !already || before != words {
			w.refused[name] = words
			st.client.stale.Store(true)
		}
	}
	l.mu.Unlock()
	if len(news) > 0 {
		st.server.log.Warn("Envoy refused a resource; it will be sent again", append(st.about(w, news), zap.String("reason", words))...)
	}
}

// accept records that the client took some names, and logs those that were
// refused and that no client refuses any more.
func (st *stream) accept(w *watch, names []string) {
	for _, name := range names {
		st.withdraw(w, name)
	}
	l := &st.server.ledger
	var recovered []string
	l.mu.Lock()
	for _, name := range names {
		if count, logged := l.refusing[id{w.kind, name}]; logged && count == 0 {
			delete(l.refusing, id{w.kind, name})
			recovered = append(recovered, name)
		}
	}
	l.mu.Unlock()
	if len(recovered) > 0 {
		st.server.log.Info("Envoy accepted a resource that it had refused", st.about(w, recovered)...)
	}
}

// withdraw ends the client's refusal of a name, if there is one.
func (st *stream) withdraw(w *watch, name string) {
	if _, ok := w.refused[name]; !ok {
		return
	}
	delete(w.refused, name)
	st.client.stale.Store(true)

	l, i := &st.server.ledger, id{w.kind, name}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusing[i]--; l.refusing[i] == 0 && st.server.snapshot.entries[w.kind][name] == nil {
		delete(l.refusing, i)
	}
}

// about returns the fields of a log line about some resources.
func (st *stream) about(w *watch, names []string) []zap.Field {
	const shown = 10
	list := strings.Join(names[:min(len(names), shown)], ", ")
	if len(names) > shown {
		list += fmt.Sprintf(" and %d more", len(names)-shown)
	}
	return []zap.Field{zap.String(w.kind.String(), list), zap.String("node", st.client.Node), zap.String("address", st.client.Address)}
}

func (m method) protocol() string {
	protocol := "sotw"
	if m.delta {
		protocol = "delta"
	}
	if !m.ads {
		protocol += "-separate"
	}
	return protocol
}

func buildOf(node *corev3.Node) string {
	if v := node.GetUserAgentBuildVersion().GetVersion(); v != nil {
		return fmt.Sprintf("%d.%d.%d", v.GetMajorNumber(), v.GetMinorNumber(), v.GetPatch())
	}
	return label(node.GetUserAgentVersion())
}

// label cuts a client's text to a length that suits a log or a table.
func label(s string) string {
	const limit = 256
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit], "") + "..."
}

func hostOf(a net.Addr) string {
	if tcp, ok := a.(*net.TCPAddr); ok {
		return tcp.IP.String()
	}
	return a.Network()
}
