package writeback

import (
	"context"
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/board"
	"github.com/portico-proxy/portico/internal/model"
)

// The rate is low because a cloud reprograms a balancer on each write.
var frontJob = job{subject: "the front Service", workers: 1, rate: 4, burst: 8, maxBackoff: 10 * time.Second}

// frontWriter keeps the front Service's ports equal to what Envoy listens on.
type frontWriter struct {
	*shared
	runner  *runner[model.Name]
	missing bool // the log has said that the Service does not exist
}

func (s *shared) keepFront(ctx context.Context) {
	if s.Front == (model.Name{}) {
		return
	}
	w := &frontWriter{shared: s}
	w.runner = newRunner(s, frontJob, w.reconcile)
	w.runner.add(s.Front)
	s.Board.Follow(ctx, func(c model.Change) {
		before, after := c.Sides()
		samePort := func(a, b model.Frontend) bool { return a.Port == b.Port }
		if c.Service == s.Front || !slices.EqualFunc(before.Frontends, after.Frontends, samePort) {
			w.runner.add(s.Front)
		}
	})
	w.runner.run(ctx)
}

func (w *frontWriter) reconcile(ctx context.Context, name model.Name) error {
	if err := w.runner.pace(ctx); err != nil {
		return err
	}
	front, exists := w.Board.Get(name)
	if exists = exists && front.Front != nil; !exists && !w.missing {
		w.Log.Warn("the front Service does not exist; create it, and its ports will be kept", zap.Stringer("service", name))
	}
	if w.missing = !exists; w.missing {
		return nil
	}
	var service corev1.Service
	if err := w.Client.Get(ctx, keyOf(name), &service); err != nil {
		return client.IgnoreNotFound(err)
	}
	// A plan that has seen this version of the front Service has seen all that its
	// writer had, so it cannot undo a newer replica's write. If it has not, the
	// Board is about to change. The entries are read after it, so are no older.
	if service.ResourceVersion != front.Front.ResourceVersion {
		return nil
	}
	ports := frontPorts(service.Spec.Ports, wantedPorts(w.FixedPorts, w.Board.All()))
	if reflect.DeepEqual(ports, service.Spec.Ports) {
		return nil
	}
	service.Spec.Ports = ports
	if err := w.Client.Update(ctx, &service); err != nil {
		return err
	}
	w.Log.Info("updated the front Service", zap.Stringer("service", name), zap.Int("ports", len(ports)))
	return nil
}

// wantedPort is a port that the front Service must have.
type wantedPort struct {
	port model.Port
	name string // for a new entry; perhaps too long, or taken
	// alias is a name without a number in it. An entry of that name is this
	// port's, even if the number has changed.
	alias string
	fixed bool
}

func wantedPorts(fixed []FixedPort, entries []board.Entry) []wantedPort {
	var wanted []wantedPort
	seen := map[model.Port]bool{}
	add := func(w wantedPort) {
		if !seen[w.port] {
			seen[w.port], wanted = true, append(wanted, w)
		}
	}
	for _, f := range fixed {
		add(wantedPort{port: model.Port{Number: f.Number, Protocol: model.TCP}, name: f.Name, alias: f.Name, fixed: true})
	}
	for _, e := range entries {
		for _, f := range e.Frontends {
			alias := e.Service.Namespace + "-" + e.Service.Name
			name := fmt.Sprintf("%s-%d", alias, f.Port.Number)
			if f.Port.Protocol == model.UDP {
				name += "-udp"
			}
			add(wantedPort{port: f.Port, name: name, alias: alias})
		}
	}
	return wanted
}

// frontPorts returns spec.ports for the wanted ports. An entry that is still
// needed keeps its place, its name and its nodePort: some cloud balancers break
// when one changes. New entries follow.
func frontPorts(have []corev1.ServicePort, wanted []wantedPort) []corev1.ServicePort {
	heirs, newcomers := inherit(have, wanted)
	taken := map[string]bool{}
	for i := range heirs {
		taken[have[i].Name] = true
	}
	ports := make([]corev1.ServicePort, 0, len(wanted))
	add := func(entry corev1.ServicePort, w wantedPort) {
		if entry.Name == "" {
			entry.Name = freeName(w.name, taken)
			taken[entry.Name] = true
		}
		entry.Port, entry.Protocol = int32(w.port.Number), corev1.Protocol(w.port.Protocol)
		entry.TargetPort = intstr.FromInt32(entry.Port)
		ports = append(ports, entry)
	}
	for i, entry := range have {
		if w, needed := heirs[i]; needed {
			add(entry, w)
		}
	}
	for _, w := range newcomers {
		add(corev1.ServicePort{}, w)
	}
	return ports
}

// inherit gives each wanted port the index of the entry that is its own, and
// returns apart those that have none.
func inherit(have []corev1.ServicePort, wanted []wantedPort) (heirs map[int]wantedPort, newcomers []wantedPort) {
	byName, byPort := map[string]int{}, map[model.Port]int{}
	for i, entry := range have {
		byName[entry.Name] = i
		byPort[model.Port{Number: uint16(entry.Port), Protocol: model.Protocol(entry.Protocol)}] = i
	}
	heirs, newcomers = map[int]wantedPort{}, slices.Clone(wanted)
	for _, find := range []func(wantedPort) (int, bool){
		func(w wantedPort) (int, bool) { i, ok := byName[w.alias]; return i, ok && w.fixed },
		func(w wantedPort) (int, bool) { i, ok := byPort[w.port]; return i, ok },
		func(w wantedPort) (int, bool) { i, ok := byName[w.alias]; return i, ok },
	} {
		newcomers = slices.DeleteFunc(newcomers, func(w wantedPort) bool {
			i, found := find(w)
			if _, taken := heirs[i]; !found || taken || string(have[i].Protocol) != string(w.port.Protocol) {
				return false
			}
			heirs[i] = w
			return true
		})
	}
	return heirs, newcomers
}

// freeName returns name if it is valid and free, or else its start and a hash.
func freeName(name string, taken map[string]bool) string {
	const stem = validation.DNS1123LabelMaxLength - len("-12345678")
	candidate := name
	for attempt := 0; taken[candidate] || len(candidate) > validation.DNS1123LabelMaxLength; attempt++ {
		hash := sha256.Sum256(fmt.Append(nil, name, attempt))
		candidate = fmt.Sprintf("%s-%.4x", strings.TrimRight(name[:min(len(name), stem)], "-"), hash)
	}
	return candidate
}
