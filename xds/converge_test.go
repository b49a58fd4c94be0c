package xds

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/google/go-cmp/cmp"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
)

// simulation is a server and a model of Envoy's handling of delta listeners,
// with a link between them that delays and loses messages.
type simulation struct {
	t      *testing.T
	server *Server
	stream *stream
	now    time.Time
	wanted map[string]Resource

	down              []response
	up                []request
	running, recorded map[string]string // versions by name
	occupied          map[string]bool   // the listeners whose port is taken
}

func (s *simulation) connect() {
	if s.stream != nil {
		s.stream.server.removeStream(s.stream)
	}
	s.stream, s.down, s.up = s.server.newStream(deltaADS, loopback, func(error) {}), nil, nil
	s.server.addStream(s.stream, nil)
	for k, held := range map[kind]map[string]string{clusters: nil, listeners: s.recorded} {
		check(s.t, s.stream.handle(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: typeURLs[k], InitialResourceVersions: held}))
	}
}

func (s *simulation) push() {
	s.now = s.now.Add(maxBackoff)
	responses, _ := s.stream.dueResponses(s.now)
	s.down = append(s.down, responses...)
}

// deliver has Envoy apply what it can of one response, and record all or nothing.
func (s *simulation) deliver() {
	if len(s.down) == 0 {
		return
	}
	r := s.down[0]
	s.down = s.down[1:]
	applyTo := func(versions map[string]string) (rejected []string) {
		for _, name := range r.removed {
			delete(versions, name)
		}
		for _, e := range r.entries {
			if _, bound := s.running[e.name]; s.occupied[e.name] && !bound {
				rejected = append(rejected, e.name)
			} else {
				versions[e.name] = e.version()
			}
		}
		return rejected
	}
	reply := &discoveryv3.DeltaDiscoveryRequest{TypeUrl: typeURLs[r.kind], ResponseNonce: r.nonce}
	if rejected := applyTo(s.running); len(rejected) > 0 {
		reply.ErrorDetail = &statuspb.Status{Message: listenerNACK(rejected...)}
	} else {
		applyTo(s.recorded)
	}
	s.up = append(s.up, reply)
}

func (s *simulation) receiveRequest() {
	if len(s.up) > 0 {
		check(s.t, s.stream.handle(s.up[0]))
		s.up = s.up[1:]
	}
}

// checkIfSynced reports whether the server counts Envoy as in sync and, if so,
// checks that it is.
func (s *simulation) checkIfSynced() bool {
	e := s.server.Envoys()[0]
	if _, latest := s.server.Version(); e.Sequence != latest {
		return false
	}
	want, got := versionsOf(s.t, slices.Collect(maps.Values(s.wanted))...), maps.Clone(s.running)
	for key := range e.Refused {
		delete(want, key.Name)
		delete(got, key.Name)
	}
	if !maps.Equal(want, got) {
		s.t.Fatalf("in sync, but running something else:\n%s", cmp.Diff(want, got))
	}
	return true
}

func TestACKStateIsAccurateAndEnvoyConverges(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			s := &simulation{
				t: t, server: NewServer(Options{}), now: time.Now().Add(time.Hour), wanted: map[string]Resource{},
				running: map[string]string{}, recorded: map[string]string{}, occupied: map[string]bool{},
			}
			apply(t, s.server)
			s.connect()
			for range 300 {
				switch name := fmt.Sprint(random.IntN(6)); random.IntN(16) {
				case 0, 1:
					s.wanted[name] = listener(name, fmt.Sprint(random.IntN(2)))
					apply(t, s.server, s.wanted[name])
				case 2:
					delete(s.wanted, name)
					apply(t, s.server, gone(listeners, name))
				case 3:
					s.occupied[name] = !s.occupied[name]
				case 4:
					s.connect()
				case 5, 6, 7:
					s.push()
				case 8, 9, 10, 11:
					s.deliver()
				default:
					s.receiveRequest()
				}
				s.checkIfSynced()
			}

			clear(s.occupied)
			for range 200 {
				s.push()
				s.deliver()
				s.receiveRequest()
			}
			if e := s.server.Envoys()[0]; !s.checkIfSynced() || e.Refused != nil {
				t.Errorf("at rest: %+v", e)
			}
		})
	}
}
