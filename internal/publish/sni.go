package publish

import (
	"reflect"
	"time"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/store"
)

// Each rewrite of the SNI listener costs Envoy time and memory in proportion to
// all its names. So a lone change goes out at once, and those that follow within
// sniCalm wait for a pause of sniPause, or for sniLongest at most.
const (
	sniCalm    = time.Second
	sniPause   = 300 * time.Millisecond
	sniLongest = 2 * time.Second
)

// sniBatch holds back changes to the SNI listener.
type sniBatch struct {
	waiting map[model.Name]struct{}
	written time.Time
	// timer runs while a batch is held, which it has been since held.
	timer *time.Timer
	held  time.Time
}

// sniDue notes who waits for the SNI listener, and reports whether to send it now.
func (p *Publisher) sniDue(changes []model.Change, since time.Time) bool {
	b, touched := &p.sni, false
	for _, change := range changes {
		if before, after := change.Sides(); !reflect.DeepEqual(sniRoutes(before), sniRoutes(after)) {
			b.waiting[change.Service], touched = struct{}{}, true
		}
	}
	switch {
	case !p.translator.SNIPending():
	case b.timer == nil && time.Since(b.written) >= sniCalm:
		b.written = time.Now()
		return true
	case b.timer == nil:
		b.timer, b.held = time.AfterFunc(sniPause, p.sendSNI), since
	case touched:
		b.timer.Reset(min(sniPause, sniLongest-time.Since(b.held)))
	}
	return false
}

func (p *Publisher) sendSNI() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sni.timer == nil {
		return // It was reset just as it fired.
	}
	p.sni.timer.Stop()
	p.sni.timer, p.sni.written = nil, time.Now()
	entries := map[model.Name]store.Entry{}
	p.releaseSNI(entries, p.update(named(p.translator.SNI()), p.sni.held))
	p.store.Post(entries)
}

// releaseSNI notes in entries that the waiting Services' names have been sent.
func (p *Publisher) releaseSNI(entries map[model.Name]store.Entry, sequence uint64) {
	for name := range p.sni.waiting {
		entry, known := entries[name]
		if !known {
			entry, known = p.store.Get(name)
		}
		if known {
			entry.Sequence, entry.Since = sequence, time.Now()
			entries[name] = entry
		}
		delete(p.sni.waiting, name)
	}
}

func sniRoutes(o *model.Outcome) []model.Route {
	for _, f := range o.Frontends {
		if f.Mode == model.SNI {
			return f.Routes
		}
	}
	return nil
}
