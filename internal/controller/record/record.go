// Package record writes and removes the Leases in which the planner's proposals are
// recorded: elections and assigned ports. It does not know what a record means.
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
	// Label is on its Leases, with the installation's name as the value.
	Label string
	// Plural names the records in the log.
	Plural string
	// ServiceOf returns the Service that a Lease is about, or false if the planner cannot read it.
	ServiceOf func(*controller.Env, *coordinationv1.Lease) (model.Name, bool)
	// InUse returns the names of the Leases that a Service needs.
	InUse func(*controller.Env, *model.Outcome) []string
}

func leaseNamed(env *controller.Env, name string) *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: env.Home, Name: name}}
}

// Write records a value by compare-and-swap, and returns the Lease's new resourceVersion.
// revision is the one that the plan read, or empty if it found no Lease.
func Write[T model.Record | model.Assignment](ctx context.Context, env *controller.Env, kind Kind, name, revision string, value *T) (string, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return "", err
	}
	l := leaseNamed(env, name)
	l.ResourceVersion = revision
	l.Labels = map[string]string{kind.Label: env.Installation}
	l.Annotations = map[string]string{model.RecordAnnotation: string(text)}
	if revision == "" {
		err = kind.create(ctx, env, l)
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
	if _, readable := k.ServiceOf(env, found); readable {
		return createErr
	}
	l.ResourceVersion = found.ResourceVersion
	return env.Client.Update(ctx, l)
}
