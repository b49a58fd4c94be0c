package reconcile

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/portico-proxy/portico/internal/plan"
)

// dependencies passes the local cluster's facts on to the inbox. It has a TLS Secret or the
// remote clusters read only while some Service needs them, so that an installation without
// any needs no permission for Secrets.
//
// The fact of a Service is held back until what it needs has been read. Planned any
// earlier, it would reject its clients or lose its endpoints for a moment.
type dependencies struct {
	inbox *inbox
	// readerOf returns nil for a dependency that no fact waits for.
	readerOf func(plan.Dependency) reader
	ctx      context.Context
	running  *sync.WaitGroup
	// released has a value when held may have become empty.
	released chan struct{}

	mu   sync.Mutex
	uses map[plan.Dependency]*use
	held map[plan.Key]plan.Fact
	// passed has the dependencies of each Service as the planner knows it.
	passed map[plan.Key][]plan.Dependency
}

// reader keeps a dependency's facts in the inbox until ctx ends, and calls ready once the
// first are there. It removes them if the cause of the end is errUnused.
type reader func(ctx context.Context, ready func())

var errUnused = errors.New("no Service needs it any longer")

// use is one run of a reader.
type use struct {
	users int // the facts, held or passed, that have the dependency
	ready bool
	stop  context.CancelCauseFunc
	ended chan struct{}
}

func newDependencies(ctx context.Context, in *inbox, running *sync.WaitGroup, readerOf func(plan.Dependency) reader) *dependencies {
	return &dependencies{
		inbox: in, readerOf: readerOf, ctx: ctx, running: running, released: make(chan struct{}, 1),
		uses: map[plan.Dependency]*use{}, held: map[plan.Key]plan.Fact{}, passed: map[plan.Key][]plan.Dependency{},
	}
}

func (d *dependencies) put(items ...item) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var ready []item
	var unused []plan.Dependency
	for _, each := range items {
		unused = append(unused, d.of(d.held[each.id])...)
		delete(d.held, each.id)
		for _, dependency := range d.of(each.fact) {
			if u := d.uses[dependency]; u == nil || u.users == 0 {
				d.uses[dependency] = d.start(dependency, u)
			}
			d.uses[dependency].users++
		}
		if d.isReady(each.fact) {
			ready = append(ready, each)
		} else {
			d.held[each.id] = each.fact
		}
	}
	d.pass(ready, unused)
}

func (d *dependencies) of(fact plan.Fact) []plan.Dependency {
	return d.inbox.config.DependenciesOf(fact)
}

func (d *dependencies) isReady(fact plan.Fact) bool {
	return !slices.ContainsFunc(d.of(fact), func(dependency plan.Dependency) bool { return !d.uses[dependency].ready })
}

// start runs a dependency's reader, once the previous one, if any, has removed its facts.
func (d *dependencies) start(dependency plan.Dependency, previous *use) *use {
	read := d.readerOf(dependency)
	ctx, stop := context.WithCancelCause(d.ctx)
	u := &use{ready: read == nil, stop: stop, ended: make(chan struct{})}
	d.running.Go(func() {
		defer close(u.ended)
		if previous != nil {
			<-previous.ended
		}
		if read != nil {
			read(ctx, func() { d.release(ctx, u) })
		}
		<-ctx.Done()
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.uses[dependency] == u && u.users == 0 {
			delete(d.uses, dependency)
		}
	})
	return u
}

// release passes on the facts that waited only for this dependency.
func (d *dependencies) release(ctx context.Context, u *use) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	u.ready = true
	var ready []item
	for id, fact := range d.held {
		if d.isReady(fact) {
			ready = append(ready, item{id, fact})
			delete(d.held, id)
		}
	}
	d.pass(ready, nil)
}

// pass puts facts into the inbox, and only then stops reading what no Service needs.
func (d *dependencies) pass(items []item, unused []plan.Dependency) {
	d.inbox.put(items...)
	for _, each := range items {
		unused = append(unused, d.passed[each.id]...)
		delete(d.passed, each.id)
		if needed := d.of(each.fact); needed != nil {
			d.passed[each.id] = needed
		}
	}
	for _, dependency := range unused {
		u := d.uses[dependency]
		if u.users--; u.users == 0 {
			u.stop(errUnused)
		}
	}
	notify(d.released)
}

// anyNeeds reports whether some Service has a dependency.
func (d *dependencies) anyNeeds(dependency plan.Dependency) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	u := d.uses[dependency]
	return u != nil && u.users > 0
}

// awaitHeld reports whether the facts that are held back now were passed on before ctx ended.
func (d *dependencies) awaitHeld() bool {
	d.mu.Lock()
	waiting := slices.Collect(maps.Keys(d.held))
	d.mu.Unlock()
	for len(waiting) > 0 && awaitAll(d.ctx, d.released) {
		d.mu.Lock()
		waiting = slices.DeleteFunc(waiting, func(id plan.Key) bool { return d.held[id] == nil })
		d.mu.Unlock()
	}
	return d.ctx.Err() == nil
}
