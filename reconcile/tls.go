package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/keyring"
	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/poll"
)

// tlsSecrets watches the Secrets that Services name. Each watch selects one name, so
// a Role with resourceNames is enough.
type tlsSecrets struct {
	inbox  *inbox
	client *kube.Client
	log    *zap.Logger
	// firstAnswers counts the watches that have ever answered.
	firstAnswers atomic.Int64
}

// follow is the reader of one Secret.
func (t *tlsSecrets) follow(ctx context.Context, name model.Name, ready func()) {
	answered := make(chan struct{})
	markAnswered := sync.OnceFunc(func() { close(answered); ready() })
	var mu sync.Mutex // keeps the stand-in below from replacing a real answer
	set := func(secret *keyring.Secret) {
		mu.Lock()
		defer mu.Unlock()
		if !isClosed(answered) {
			t.firstAnswers.Add(1)
		}
		t.inbox.putSecret(name, secret)
		markAnswered()
	}
	var waiting sync.WaitGroup
	waiting.Go(func() {
		silent := t.staysSilent(ctx, answered)
		mu.Lock()
		defer mu.Unlock()
		if silent && !isClosed(answered) {
			t.inbox.putSecret(name, keyring.Unavailable("cannot be read: the API server fails or does not answer, and Portico keeps trying"))
			markAnswered()
		}
	})

	kube.Watch[*corev1.Secret, *keyring.Secret]{
		List: &corev1.SecretList{}, Namespace: name.Namespace, Fields: "metadata.name=" + name.Name, Optional: true,
		Parse:     keyring.Read,
		Replace:   func(found []*keyring.Secret) { set(cmp.Or(found...)) },
		Put:       set,
		Delete:    func(*keyring.Secret) { set(nil) },
		Forbidden: func(err error) { set(keyring.Unavailable(howToGrant(name, err))) },
	}.Run(ctx, t.client, t.log.With(zap.Stringer("secret", name)))

	if waiting.Wait(); errors.Is(context.Cause(ctx), errUnused) {
		t.inbox.putSecret(name, nil)
	}
}

// staysSilent reports whether a watch has no answer after answerTimeout. The time starts
// again while the API is out of reach altogether, or is still answering for other Secrets.
func (t *tlsSecrets) staysSilent(ctx context.Context, answered <-chan struct{}) bool {
	for {
		before := t.firstAnswers.Load()
		if !poll.Sleep(ctx, answerTimeout) || isClosed(answered) {
			return false
		}
		if t.firstAnswers.Load() == before && t.client.Staleness() == 0 {
			return true
		}
	}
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
