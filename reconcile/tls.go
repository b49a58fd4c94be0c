package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/keyring"
	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// tlsSecrets passes facts on to the inbox, and watches each Secret while some Service
// names it. Each watch selects one name, so a Role with resourceNames is enough.
//
// The fact of a Service is held back until the API has answered for its Secrets.
// Planned any earlier, it would turn clients away for a moment.
type tlsSecrets struct {
	inbox  *inbox
	client *kube.Client
	// run starts a goroutine, whose context ends with the returned function.
	run func(func(context.Context)) context.CancelFunc
	log *zap.Logger
	// released has a value when held may have become empty.
	released chan struct{}

	mu      sync.Mutex
	watches map[model.Name]*secretWatch
	held    map[plan.Key]plan.Fact
	// passed has the Secrets of each Service as the planner knows it.
	passed map[plan.Key][]model.Name
	// firstAnswers counts the watches that have ever answered.
	firstAnswers int
}

type secretWatch struct {
	stop     context.CancelFunc
	users    int // the facts, held or passed, that name the Secret
	answered bool
}

func newTLSSecrets(ctx context.Context, w *watches, in *inbox) *tlsSecrets {
	return &tlsSecrets{
		inbox: in, client: w.client, log: w.log, released: make(chan struct{}, 1),
		run: func(job func(context.Context)) context.CancelFunc {
			ctx, stop := context.WithCancel(ctx)
			w.running.Go(func() { job(ctx) })
			return stop
		},
		watches: map[model.Name]*secretWatch{}, held: map[plan.Key]plan.Fact{}, passed: map[plan.Key][]model.Name{},
	}
}

func (t *tlsSecrets) put(items ...item) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var ready []item
	var unused []model.Name
	for _, each := range items {
		unused = append(unused, t.inbox.config.SecretsOf(t.held[each.id])...)
		delete(t.held, each.id)
		for _, name := range t.inbox.config.SecretsOf(each.fact) {
			t.use(name)
		}
		if t.isAnswered(each.fact) {
			ready = append(ready, each)
		} else {
			t.held[each.id] = each.fact
		}
	}
	t.pass(ready, unused)
}

func (t *tlsSecrets) isAnswered(fact plan.Fact) bool {
	return !slices.ContainsFunc(t.inbox.config.SecretsOf(fact), func(name model.Name) bool { return !t.watches[name].answered })
}

// pass puts facts into the inbox, and only then drops the Secrets that nobody names.
func (t *tlsSecrets) pass(items []item, unused []model.Name) {
	t.inbox.put(items...)
	for _, each := range items {
		unused = append(unused, t.passed[each.id]...)
		delete(t.passed, each.id)
		if names := t.inbox.config.SecretsOf(each.fact); names != nil {
			t.passed[each.id] = names
		}
	}
	for _, name := range unused {
		w := t.watches[name]
		if w.users--; w.users == 0 {
			w.stop()
			delete(t.watches, name)
			t.inbox.putSecret(name, nil)
		}
	}
	notify(t.released)
}

func (t *tlsSecrets) use(name model.Name) {
	if t.watches[name] == nil {
		t.watches[name] = &secretWatch{stop: t.run(func(ctx context.Context) { t.watch(ctx, name) })}
	}
	t.watches[name].users++
}

func (t *tlsSecrets) watch(ctx context.Context, name model.Name) {
	var waiting sync.WaitGroup
	defer waiting.Wait()
	waiting.Go(func() { t.giveUpIfSilent(ctx, name) })

	set := func(secret *keyring.Secret) {
		t.mu.Lock()
		defer t.mu.Unlock()
		if ctx.Err() == nil {
			t.answer(name, secret)
		}
	}
	kube.Watch[*corev1.Secret, *keyring.Secret]{
		List: &corev1.SecretList{}, Namespace: name.Namespace, Fields: "metadata.name=" + name.Name, Optional: true,
		Parse:     keyring.Read,
		Replace:   func(found []*keyring.Secret) { set(cmp.Or(found...)) },
		Put:       set,
		Delete:    func(*keyring.Secret) { set(nil) },
		Forbidden: func(err error) { set(keyring.Unavailable(howToGrant(name, err))) },
	}.Run(ctx, t.client, t.log.With(zap.Stringer("secret", name)))
}

// giveUpIfSilent answers in the API's place after answerTimeout. The time starts again
// while the API is out of reach altogether, or is still answering for other Secrets.
func (t *tlsSecrets) giveUpIfSilent(ctx context.Context, name model.Name) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for ctx.Err() == nil && !t.watches[name].answered {
		before := t.firstAnswers
		t.mu.Unlock()
		sleep(ctx, answerTimeout)
		t.mu.Lock()
		if ctx.Err() == nil && !t.watches[name].answered && t.firstAnswers == before && t.client.Staleness() == 0 {
			t.inbox.putSecret(name, keyring.Unavailable("cannot be read: the API server fails or does not answer, and Portico keeps trying"))
			t.release(name)
		}
	}
}

func (t *tlsSecrets) answer(name model.Name, secret *keyring.Secret) {
	t.inbox.putSecret(name, secret)
	if !t.watches[name].answered {
		t.firstAnswers++
		t.release(name)
	}
}

// release passes on the facts that waited only for this Secret.
func (t *tlsSecrets) release(name model.Name) {
	t.watches[name].answered = true
	var ready []item
	for id, fact := range t.held {
		if t.isAnswered(fact) {
			ready = append(ready, item{id, fact})
			delete(t.held, id)
		}
	}
	t.pass(ready, nil)
}

// awaitHeld reports whether the facts that are held back now were passed on before ctx ended.
func (t *tlsSecrets) awaitHeld(ctx context.Context) bool {
	t.mu.Lock()
	waiting := slices.Collect(maps.Keys(t.held))
	t.mu.Unlock()
	for len(waiting) > 0 && awaitAll(ctx, t.released) {
		t.mu.Lock()
		waiting = slices.DeleteFunc(waiting, func(id plan.Key) bool { return t.held[id] == nil })
		t.mu.Unlock()
	}
	return ctx.Err() == nil
}

// deniedUser finds Portico's account in the API server's 403.
var deniedUser = regexp.MustCompile(`User "([\w:.@-]+)"`)

// howToGrant gives the commands with which a team lets Portico read one Secret.
func howToGrant(name model.Name, denial error) string {
	user := "PORTICOS_ACCOUNT"
	if match := deniedUser.FindStringSubmatch(denial.Error()); match != nil {
		user = match[1]
	}
	return fmt.Sprintf("may not be read by Portico; allow it with `kubectl -n %[1]s create role portico-tls-%[2]s --verb=list,watch --resource=secrets --resource-name=%[2]s"+
		" && kubectl -n %[1]s create rolebinding portico-tls-%[2]s --role=portico-tls-%[2]s --user=%[3]s`", name.Namespace, name.Name, user)
}
