package reconcile

import (
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/portico-proxy/portico/internal/keyring"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// inbox holds the latest fact of each object that changed since the last pass,
// so a burst costs no more than the objects that it touches.
type inbox struct {
	config *plan.Config
	log    *zap.Logger
	// filled has a value while facts may not be empty.
	filled chan struct{}

	mu    sync.Mutex
	facts map[plan.Key]plan.Fact
	// secrets still have their keys. Nil is one that is gone or no longer named.
	secrets map[model.Name]*keyring.Secret
	since   time.Time
}

// item is an object's fact, which is nil if the object is gone or of no use.
type item struct {
	id   plan.Key
	fact plan.Fact
}

func itemOf(id plan.Key, fact plan.Fact) item { return item{id, fact} }

func newInbox(config *plan.Config, log *zap.Logger) *inbox {
	return &inbox{config: config, log: log, filled: make(chan struct{}, 1)}
}

// put adds items in one step: a pass sees all of them or none.
func (in *inbox) put(items ...item) {
	in.fill(func() {
		for _, each := range items {
			in.facts[each.id] = each.fact
		}
	})
}

func (in *inbox) putSecret(name model.Name, secret *keyring.Secret) {
	in.fill(func() { in.secrets[name] = secret })
}

func (in *inbox) fill(add func()) {
	in.mu.Lock()
	if in.facts == nil {
		in.facts, in.secrets, in.since = map[plan.Key]plan.Fact{}, map[model.Name]*keyring.Secret{}, time.Now()
	}
	add()
	in.mu.Unlock()
	notify(in.filled)
}

// notify fills a channel of capacity one, unless it is full.
func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (in *inbox) take() (facts map[plan.Key]plan.Fact, secrets map[model.Name]*keyring.Secret, since time.Time) {
	in.mu.Lock()
	defer in.mu.Unlock()
	facts, secrets, in.facts, in.secrets = in.facts, in.secrets, nil, nil
	return facts, secrets, in.since
}

// feed is one watch's way into the inbox. It remembers what it has put there, so
// that a new list removes what was deleted while the watch was down.
type feed struct {
	send  func(...item)
	known map[plan.Key]struct{}
}

func newFeed(send func(...item)) *feed { return &feed{send, map[plan.Key]struct{}{}} }

func (f *feed) put(each item) {
	if each.fact != nil {
		f.known[each.id] = struct{}{}
	} else if _, known := f.known[each.id]; known {
		delete(f.known, each.id)
	} else {
		return
	}
	f.send(each)
}

func (f *feed) remove(each item) { f.put(item{id: each.id}) }

func (f *feed) replace(items []item) {
	gone := f.known
	f.known = make(map[plan.Key]struct{}, len(items))
	changes := make([]item, 0, len(items))
	for _, each := range items {
		if each.fact != nil {
			f.known[each.id] = struct{}{}
			delete(gone, each.id)
			changes = append(changes, each)
		}
	}
	for id := range gone {
		changes = append(changes, item{id: id})
	}
	f.send(changes...)
}
