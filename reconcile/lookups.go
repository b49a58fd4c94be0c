package reconcile

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/internal/poll"
)

const (
	// lookupInterval is the pause between the look-ups of a name. The DNS server's cache
	// honours the record's TTL, so an answer is used for little longer than that.
	lookupInterval = 5 * time.Second
	lookupTimeout  = 10 * time.Second
)

// lookups keeps the Answer of each ExternalName Service fresh. Each has a goroutine of
// its own, so a slow name delays no other. Its methods are for the Loop's goroutine.
type lookups struct {
	inbox   *inbox
	resolve func(ctx context.Context, network, name string) ([]netip.Addr, error)

	byService map[plan.Key]lookup
	running   sync.WaitGroup
	// mu keeps a look-up that has been stopped from putting an Answer after that.
	mu sync.Mutex
}

// lookup is the goroutine of one Service.
type lookup struct {
	name     string
	cancel   context.CancelFunc
	answered chan struct{} // closed once its first Answer is in the inbox
}

func newLookups(in *inbox) *lookups {
	// Without StrictErrors, a lost reply for one IP family would remove its addresses.
	resolver := &net.Resolver{PreferGo: true, StrictErrors: true}
	return &lookups{inbox: in, resolve: resolver.LookupNetIP, byService: map[plan.Key]lookup{}}
}

// follow starts, replaces or stops a look-up, as an object's new fact requires.
func (l *lookups) follow(id plan.Key, fact plan.Fact) {
	name := plan.NameToLookUp(fact)
	old, exists := l.byService[id]
	if name == old.name {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if exists {
		old.cancel()
	}
	if name == "" {
		delete(l.byService, id)
		l.inbox.put(item{id: plan.AnswerKey(id)})
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	next := lookup{name, cancel, make(chan struct{})}
	l.byService[id] = next
	l.running.Go(func() { l.refresh(ctx, plan.AnswerKey(id), name, closeOnce(next.answered)) })
}

// awaitAnswers waits until each name has been looked up once, or ctx ends.
func (l *lookups) awaitAnswers(ctx context.Context) {
	for _, each := range l.byService {
		awaitAll(ctx, each.answered)
	}
}

func (l *lookups) stop() {
	for _, each := range l.byService {
		each.cancel()
	}
	l.running.Wait()
}

// refresh looks a name up again and again, until ctx ends.
func (l *lookups) refresh(ctx context.Context, key plan.Key, name string, answered func()) {
	last := &plan.Answer{Name: name}
	for {
		next := &plan.Answer{Name: name}
		var err error
		if next.Addresses, err = l.lookUp(ctx, name); err != nil {
			next.Addresses, next.Failure = last.Addresses, causeOf(err)
		}
		if !l.put(ctx, item{key, next}) {
			return
		}
		answered()
		if err != nil && last.Failure == "" {
			l.inbox.log.Warn("cannot look up an external name", zap.String("name", name), zap.Error(err))
		} else if err == nil && last.Failure != "" {
			l.inbox.log.Info("an external name resolves again", zap.String("name", name))
		}
		last = next
		if !poll.Sleep(ctx, wait.Jitter(lookupInterval, 0.2)) {
			return
		}
	}
}

// put reports false, and puts nothing, once ctx has ended.
func (l *lookups) put(ctx context.Context, answer item) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	l.inbox.put(answer)
	return true
}

// lookUp returns a name's addresses, sorted.
func (l *lookups) lookUp(ctx context.Context, name string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	// The dot keeps the search domains out, by which "db.shop" would be a Service.
	addresses, err := l.resolve(ctx, networkOf(l.inbox.config.BackendCIDRs), name+".")
	for i, ip := range addresses {
		addresses[i] = ip.Unmap()
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses), err
}

// networkOf names the IP families that Envoy may connect to. Asking for no other keeps
// a server that mishandles AAAA queries from failing a look-up for IPv4.
func networkOf(allowed []netip.Prefix) string {
	switch {
	case !slices.ContainsFunc(allowed, func(p netip.Prefix) bool { return p.Addr().Is6() }):
		return "ip4"
	case !slices.ContainsFunc(allowed, func(p netip.Prefix) bool { return p.Addr().Is4() }):
		return "ip6"
	}
	return "ip"
}

// causeOf words an error for a Service's status. The error's own text has port numbers
// that differ each time, and each change of the status is a write.
func causeOf(err error) string {
	dns, ok := errors.AsType[*net.DNSError](err)
	if _, wrongFamily := errors.AsType[*net.AddrError](err); wrongFamily || ok && dns.IsNotFound {
		return "DNS has no address for it in the IP families of -backend-cidrs"
	}
	return "the DNS server fails or does not answer"
}
