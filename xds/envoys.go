package xds

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"go.uber.org/zap"
)

// Envoy is the ACK and NACK state of one connected Envoy.
type Envoy struct {
	Node    string // its id
	Address string
	// Protocol is "delta" or "sotw" over ADS, and "delta-separate" or
	// "sotw-separate" with a stream for each type.
	Protocol string
	Build    string // such as "1.39.3"; empty if it sent none

	// Envoy has ACKed or NACKed every update up to Sequence, so each resource is either
	// accepted or in Refused. Sequence is zero until Envoy has done so for both clusters
	// and listeners. Version is the version of that update.
	Version  string
	Sequence uint64

	// Refused holds Envoy's error message for each resource that it rejected, also while
	// that is being retried. It is shared, and must not be changed.
	Refused map[Key]string
}

// client is one Envoy, with one aggregated stream or several of a single type.
type client struct {
	Envoy   // Refused is a cache; Version and Sequence are not kept
	streams []*stream
	stale   bool // Refused is out of date
}

// Envoys returns the connected Envoys, sorted by node and address.
func (s *Server) Envoys() []Envoy {
	s.mu.Lock()
	envoys := make([]Envoy, 0, len(s.clients))
	for _, c := range s.clients {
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
	if c.stale {
		c.Refused, c.stale = c.rejections(), false
	}
	var asked [kinds]bool
	oldest := updateRef{sequence: s.sequence + 1, previousVersion: s.version}
	for _, st := range c.streams {
		for k, w := range st.watches {
			if w.active {
				asked[k], oldest = true, olderUpdate(oldest, w.oldestUnacked())
			}
		}
	}
	if !asked[clusters] || !asked[listeners] {
		oldest = firstUpdate
	}
	e := c.Envoy
	e.Sequence, e.Version = oldest.sequence-1, oldest.previousVersion
	return e, asked != [kinds]bool{}
}

func (c *client) rejections() map[Key]string {
	rejected := map[Key]string{}
	for _, st := range c.streams {
		for _, w := range st.watches {
			for name, reason := range w.rejected {
				rejected[id{w.kind, name}.key()] = reason
			}
		}
	}
	if len(rejected) == 0 {
		return nil
	}
	return rejected
}

// addStream assigns a new stream to its Envoy.
func (s *Server) addStream(st *stream, node *corev3.Node) {
	e := Envoy{Node: truncateLabel(node.GetId()), Address: st.peer.String(), Protocol: st.protocol(), Build: buildOf(node)}
	s.log.Debug("xDS stream opened", zap.String("node", e.Node), zap.String("address", e.Address), zap.String("protocol", e.Protocol))
	s.mu.Lock()
	defer s.mu.Unlock()
	if st.client = s.findClient(st, e.Node); st.client == nil {
		st.client = &client{Envoy: e}
		s.clients = append(s.clients, st.client)
	}
	st.client.streams = append(st.client.streams, st)
}

// findClient returns the Envoy that a stream of a single type belongs to, or nil.
// Envoys may share a node id and a host, so a match of the connection is preferred.
func (s *Server) findClient(st *stream, node string) *client {
	if st.ads {
		return nil
	}
	var onSameHost *client
	for _, c := range s.clients {
		if c.Node != node || hostOf(c.streams[0].peer) != hostOf(st.peer) {
			continue
		}
		// Each connection has an address value of its own, even on a Unix
		// socket, where they all print alike.
		if slices.ContainsFunc(c.streams, func(other *stream) bool { return other.peer == st.peer }) {
			return c
		}
		taken := st.kind.wildcardByDefault() && slices.ContainsFunc(c.streams, func(other *stream) bool { return other.ads || other.kind == st.kind })
		if !taken {
			onSameHost = c
		}
	}
	return onSameHost
}

func (s *Server) removeStream(st *stream) {
	s.log.Debug("xDS stream closed", zap.Stringer("address", st.peer))
	s.mu.Lock()
	defer s.mu.Unlock()
	for k, w := range st.watches {
		if st.delta && w.hasUnanswered() {
			s.endedUnanswered[k] = true
		}
		for name := range w.rejected {
			st.clearRejection(w, name)
		}
	}
	c := st.client
	st.client = nil
	if c.streams = slices.DeleteFunc(c.streams, func(other *stream) bool { return other == st }); len(c.streams) == 0 {
		s.clients = slices.DeleteFunc(s.clients, func(other *client) bool { return other == c })
	}
}

func buildOf(node *corev3.Node) string {
	if v := node.GetUserAgentBuildVersion().GetVersion(); v != nil {
		return fmt.Sprintf("%d.%d.%d", v.GetMajorNumber(), v.GetMinorNumber(), v.GetPatch())
	}
	return truncateLabel(node.GetUserAgentVersion())
}

// truncateLabel shortens a client's text to fit a log or a table.
func truncateLabel(s string) string {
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
