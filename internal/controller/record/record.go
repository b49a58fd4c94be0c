// Package record has the controllers that record the planner's proposals in Leases:
// the active pod of an active/passive Service, and the number for portico/expose: auto.
// Traffic follows the Leases, and never a proposal.
//
// Every replica records, so that neither a failover nor a new Service waits for a leader:
// they propose the same, and compare-and-swap lets one through. Only the leader deletes.
package record

import (
	"context"
	"encoding/json"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/controller"
	"github.com/portico-proxy/portico/internal/model"
)

// Kind is one kind of record.
type Kind struct {
	// label is on its Leases, with the installation's name as the value.
	label string
	// plural names the records in the log.
	plural string
	// serviceOf returns the Service that a Lease is about, or false if the planner cannot read it.
	serviceOf func(installation string, l *coordinationv1.Lease) (model.Name, bool)
	// inUse returns the names of the Leases that a Service needs.
	inUse func(installation string, o *model.Outcome) []string
}

func leaseNamed(env *controller.Env, name string) *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: env.Home, Name: name}}
}

// write records a value by compare-and-swap, and returns the Lease's new resourceVersion.
// revision is the one that the plan read, or empty if it found no Lease.
func write[T model.Record | model.Assignment](ctx context.Context, env *controller.Env, k Kind, name, revision string, value *T) (string, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return "", err
	}
	l := leaseNamed(env, name)
	l.ResourceVersion = revision
	l.Labels = map[string]string{k.label: env.Installation}
	l.Annotations = map[string]string{model.RecordAnnotation: string(text)}
	if revision == "" {
		err = k.create(ctx, env, l)
	} else {
		err = env.Client.Update(ctx, l)
	}
	return l.ResourceVersion, err
}

func (k Kind) create(ctx context.Context, env *controller.Env, l *coordinationv1.Lease) error {
	createErr := env.Client.Create(ctx, l)
	if !apierrors.IsAlreadyExists(createErr) {
		return createErr
	}
	// Usually another replica was first. But a Lease that was edited so that the
	// planner cannot read it would be in the way for good.
	found := leaseNamed(env, l.Name)
	if err := env.Client.Get(ctx, client.ObjectKeyFromObject(found), found); err != nil {
		return err
	}
	if _, readable := k.serviceOf(env.Installation, found); readable {
		return createErr
	}
	l.ResourceVersion = found.ResourceVersion
	return env.Client.Update(ctx, l)
}
