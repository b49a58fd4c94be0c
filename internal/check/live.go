package check

import (
	"context"
	"fmt"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/manifest"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// Live is what a cluster has now. The zero Live stands for no cluster.
type Live struct {
	objects  []runtime.Object
	services map[client.ObjectKey]*corev1.Service
	// LeasesForbidden is set if the assigned ports are not known.
	LeasesForbidden bool
}

// ReadLive reads the Services of some namespaces, or of all, and what decides their ports.
func ReadLive(ctx context.Context, c client.Reader, config *plan.Config, namespaces []string) (Live, error) {
	l := Live{services: map[client.ObjectKey]*corev1.Service{}}
	if len(namespaces) == 0 {
		namespaces = []string{corev1.NamespaceAll}
	}
	for _, namespace := range namespaces {
		if err := l.list(ctx, c, &corev1.ServiceList{}, client.InNamespace(namespace)); apierrors.IsForbidden(err) {
			return Live{}, fmt.Errorf("%w; name the namespaces that you may read with -namespace", err)
		} else if err != nil {
			return Live{}, fmt.Errorf("listing Services: %w", err)
		}
		if !config.NamespacePolicy {
			continue
		}
		var byName []client.ListOption
		if namespace != corev1.NamespaceAll {
			byName = append(byName, client.MatchingFields{"metadata.name": namespace})
		}
		if err := l.list(ctx, c, &corev1.NamespaceList{}, byName...); err != nil {
			return Live{}, fmt.Errorf("listing Namespaces for -namespace-policy: %w", err)
		}
	}
	err := l.list(ctx, c, &coordinationv1.LeaseList{}, client.MatchingLabels{model.AssignmentLabel: config.Installation()})
	if l.LeasesForbidden = apierrors.IsForbidden(err); err != nil && !l.LeasesForbidden {
		return Live{}, fmt.Errorf("listing the Leases of assigned ports: %w", err)
	}
	return l, nil
}

func (l *Live) list(ctx context.Context, c client.Reader, list client.ObjectList, options ...client.ListOption) error {
	if err := c.List(ctx, list, options...); err != nil {
		return err
	}
	return meta.EachListItem(list, func(o runtime.Object) error {
		l.objects = append(l.objects, o)
		if s, ok := o.(*corev1.Service); ok {
			l.services[client.ObjectKeyFromObject(s)] = s
		}
		return nil
	})
}

// edit returns a file's Service as the API server would store it: with the live one's
// identity and status, and with what was allocated to that.
func (l *Live) edit(d manifest.Definition, written *corev1.Service) plan.Edit {
	e, old := plan.Edit{New: written.DeepCopy(), Invalid: d.Invalid}, &corev1.Service{}
	if key := client.ObjectKeyFromObject(written); l.services[key] != nil {
		old, e.Old = l.services[key], l.services[key]
	}
	e.New.UID, e.New.CreationTimestamp, e.New.Status = old.UID, old.CreationTimestamp, old.Status
	if spec := d.Tree.Get("spec"); e.Old != nil && !spec.Has("ipFamilies") && (!spec.Has("ipFamilyPolicy") || ptr.Equal(old.Spec.IPFamilyPolicy, written.Spec.IPFamilyPolicy)) {
		e.New.Spec.IPFamilies = old.Spec.IPFamilies
	}
	for i, p := range e.New.Spec.Ports {
		// kubectl apply matches ports by number, and the API server then by name.
		kept := slices.IndexFunc(old.Spec.Ports, func(was corev1.ServicePort) bool { return was.Port == p.Port && was.Protocol == p.Protocol })
		if kept < 0 {
			kept = slices.IndexFunc(old.Spec.Ports, func(was corev1.ServicePort) bool { return was.Name == p.Name })
		}
		if kept >= 0 && p.NodePort == 0 && plan.AllocatesNodePorts(e.New) {
			e.New.Spec.Ports[i].NodePort = old.Spec.Ports[kept].NodePort
		}
	}
	return e
}
