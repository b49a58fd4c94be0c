// Package xds serves clusters, endpoints, secrets, listeners and routes to any number
// of Envoys, over delta and state-of-the-world streams, aggregated or not. It
// versions the configuration, sends rejected resources again, and tracks each
// Envoy's ACKs and NACKs.
//
// Names and protos go in. The package must not know what they stand for:
// nothing of Kubernetes, of Services, or of how the protos are made.
//
// A resource is encoded once, into the snapshot. An update marks the names
// that changed as dirty on each stream, and a stream sends their current bytes
// when its client is ready, so a slow client holds up nobody.
package xds

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"
)

// Options configure a Server. The zero value works.
type Options struct {
	// NodeID, if set, is the only node id that is served.
	NodeID string
	// WithoutADS edits a copy of each resource for the streams of a single
	// type, whose Envoy has no ADS to fetch endpoints and routes from. It must
	// be deterministic, and safe to call concurrently.
	WithoutADS func(proto.Message)
	// Settled, if set, returns what replaces some endpoints in an Envoy that has
	// had them for SettleAfter, or nil if they stay. It must not change its argument.
	Settled     func(*endpointv3.ClusterLoadAssignment) *endpointv3.ClusterLoadAssignment
	SettleAfter time.Duration
	Log         *zap.Logger
	Metrics     prometheus.Registerer
}

// Server holds one configuration and serves it. It is safe for concurrent use.
type Server struct {
	options Options
	log     *zap.Logger
	metrics metrics
	ready   chan struct{} // closed by the first update
	// disconnectLog keeps a client that fails in a loop from filling the log.
	disconnectLog rate.Sometimes
	observers     atomic.Pointer[[]func()]

	// mu guards the rest, and the state of every stream. It is never held while waiting
	// for a client, or while encoding.
	mu       sync.Mutex
	snapshot *snapshot
	limits   limits
	hold     listenerHold
	clients  []*client
	// logged has the resources whose rejection has been logged. They stay when the Envoys
	// disconnect, so that the same NACK after a reconnect is not logged again.
	logged map[id]bool
	// endedUnanswered has the kinds of which a delta stream ended before it had answered
	// for all that it was sent: see resume.
	endedUnanswered [kinds]bool
}

// NewServer returns a Server that serves nothing until the first Update.
func NewServer(o Options) *Server {
	s := &Server{
		options:       o,
		log:           cmp.Or(o.Log, zap.NewNop()),
		ready:         make(chan struct{}),
		disconnectLog: rate.Sometimes{First: 5, Interval: time.Minute},
		snapshot:      newSnapshot(),
		limits:        defaultLimits,
		logged:        map[id]bool{},
	}
	s.observers.Store(&[]func(){})
	s.metrics = newMetrics(o.Metrics, s)
	return s
}

// Update adds, replaces and removes resources; of two with one key, the later
// wins. It encodes each message as it comes and keeps none, and never waits
// for a client. The first call starts the serving, even with no resources.
// since is when the event behind the update happened.
//
// A resource that cannot be encoded is left as it was and named in the error.
// The others are applied all the same, and the Diff says so.
func (s *Server) Update(resources iter.Seq[Resource], since time.Time) (Diff, error) {
	var errs []error
	entries := map[id]*entry{}
	for r := range resources {
		i, e, err := encode(r)
		if err == nil && e != nil {
			e.settled, err = s.encodeSettled(r)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("resource %q of type %s: %w", r.Name, r.Type, err))
		} else {
			entries[i] = e
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	changes, update := s.snapshot.apply(entries, since)
	if update.sequence == 1 {
		close(s.ready)
	}
	for _, c := range changes {
		s.forgetIfRemoved(c.id)
	}
	if len(changes) > 0 {
		s.notifyStreams(changes, update)
	}
	return s.snapshot.diff(changes), errors.Join(errs...)
}

// streams yields every open stream.
func (s *Server) streams(yield func(*stream) bool) {
	for _, c := range s.clients {
		for _, st := range c.streams {
			if !yield(st) {
				return
			}
		}
	}
}

func (s *Server) notifyStreams(changes []change, update updateRef) {
	anyUnaffected := false
	for _, c := range s.clients {
		affected := false
		for _, st := range c.streams {
			affected = st.queueChanges(changes, update) || affected
		}
		anyUnaffected = anyUnaffected || !affected
	}
	if anyUnaffected {
		go s.notifyObservers() // an Envoy is up to date without sending an ACK
	}
}

// Version returns the current version and its Diff.Sequence. Both are zero
// before the first Update.
func (s *Server) Version() (version string, sequence uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.snapshot.version, s.snapshot.sequence
}

// OnAnswer adds a function to call whenever the result of Envoys may have
// changed, as after an ACK, a NACK or a disconnect. It is called from several
// goroutines, never under a lock, and must not block.
func (s *Server) OnAnswer(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observers.Store(new(append([]func(){f}, *s.observers.Load()...)))
}

func (s *Server) notifyObservers() {
	for _, f := range *s.observers.Load() {
		f()
	}
}
