// Package publish takes the planner's changes to Envoy and to the store, and
// reads the Envoys' ACKs and NACKs back in terms of Services.
//
// It joins the model to the protos, and knows nothing of Kubernetes.
package publish

import (
	"iter"
	"reflect"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/keyring"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/sds"
	"github.com/portico-proxy/portico/internal/store"
	"github.com/portico-proxy/portico/xds"
)

// Publisher is safe for concurrent use.
type Publisher struct {
	server *xds.Server
	store  *store.Store
	log    *zap.Logger
	keys   *keyring.Ring

	mu         sync.Mutex // serialises publishing
	translator *envoy.Translator

	placeholderRemoved bool
}

// New returns a Publisher. With neither translator nor server, it only posts to
// the store. keys may be nil if no Outcome ends TLS.
func New(translator *envoy.Translator, server *xds.Server, keys *keyring.Ring, s *store.Store, log *zap.Logger) *Publisher {
	return &Publisher{translator: translator, server: server, keys: keys, store: s, log: log}
}

// Publish sends one pass of the planner on. onNode has the same Services as
// changes, in the same order, as this node's Envoy gets them.
func (p *Publisher) Publish(changes, onNode []model.Change, since time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	entries := make(map[model.Name]store.Entry, len(changes))
	if p.server == nil {
		for _, change := range changes {
			entries[change.Service] = store.Entry{Outcome: change.New}
		}
		p.store.Post(entries)
		return
	}

	var invalid map[model.Name]error
	sequence := p.update(func(yield func(xds.Resource) bool) {
		invalid = p.translate(onNode, func(r xds.Resource) { yield(r) }) // Update never stops early.
	}, since)
	now := time.Now()
	if err := invalid[model.Name{}]; err != nil {
		p.log.Error("the flags give a configuration that is not valid for Envoy", zap.Error(err))
	}

	for i, change := range changes {
		entry, _ := p.store.Get(change.Service)
		entry.Outcome, entry.Invalid = change.New, ""
		if !reachedAlike(change) || !reachedAlike(onNode[i]) {
			entry.Sequence, entry.Since = sequence, now
		}
		if err := invalid[change.Service]; err != nil {
			entry.Invalid = err.Error()
			p.log.Error("a Service's configuration is not valid for Envoy; its last one stays", zap.Stringer("service", change.Service), zap.Error(err))
		}
		entries[change.Service] = entry
		p.logProblems(onNode[i])
	}
	p.store.Post(entries)
}

// translate hands emit the resources that differ, and returns the error of each Service
// whose resources are not valid.
func (p *Publisher) translate(changes []model.Change, emit func(xds.Resource)) map[model.Name]error {
	invalid := p.translator.ApplyEach(changes, func(r envoy.Resource) { emit(xds.Resource(r)) })
	for _, change := range changes {
		sds.Diff(change, p.keys, emit)
	}
	for _, r := range p.translator.Shared() {
		emit(xds.Resource{Type: r.Type, Name: r.Name, Message: xds.Assembled{Message: r.Message, Parts: r.Parts}})
	}
	return invalid
}

// update returns the number of the xDS update that holds the resources.
func (p *Publisher) update(resources iter.Seq[xds.Resource], since time.Time) uint64 {
	diff, err := p.server.Update(resources, since)
	if err != nil {
		p.log.Error("cannot encode a resource", zap.Error(err))
	}
	if !diff.Empty() {
		p.log.Info("new version", zap.String("version", diff.Version),
			resourceField("added", diff.Added), resourceField("changed", diff.Changed), resourceField("removed", diff.Removed))
	}
	return diff.Sequence
}

// reachedAlike reports whether a change leaves the ways to a Service as they
// were, so that what an Envoy accepted of it still holds.
func reachedAlike(c model.Change) bool {
	return c.Old != nil && c.New != nil && c.Old.UID == c.New.UID &&
		reflect.DeepEqual(c.Old.Frontends, c.New.Frontends) &&
		slices.EqualFunc(c.Old.Backends, c.New.Backends, func(a, b model.Backend) bool {
			return a.HasReady() == b.HasReady() && a.RejectsClients() == b.RejectsClients()
		})
}
