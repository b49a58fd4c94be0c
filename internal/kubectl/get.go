package kubectl

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/internal/report"
)

// List returns the exposed Services of a namespace, or of all if that is empty.
func (c *Cluster) List(ctx context.Context, namespace, selector string) ([]report.Item, error) {
	items := []report.Item{}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.core.Services(namespace).List(ctx, options)
	})
	err := pages.EachListItem(ctx, metav1.ListOptions{LabelSelector: selector}, func(object runtime.Object) error {
		items = append(items, itemsOf(object.(*corev1.Service))...)
		return nil
	})
	return items, err
}

// Get is List for one Service. It returns nothing if that is not exposed.
func (c *Cluster) Get(ctx context.Context, name model.Name) ([]report.Item, error) {
	service, err := c.core.Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return itemsOf(service), nil
}

func itemsOf(service *corev1.Service) (items []report.Item) {
	for _, installation := range installationsOf(service) {
		item := report.Item{Namespace: service.Namespace, Name: service.Name, Installation: installation, Created: service.CreationTimestamp.UTC()}
		if config := annotationsOf(service, installation); config.Has(annotation.Expose) {
			item.Expose = config.Settings[annotation.Expose].Value
		}
		items = append(items, item.WithConditions(plan.ReadStatus(installation, service).Conditions))
	}
	return items
}

// installationsOf names, sorted, those that have written an Exposed condition on a
// Service, and those that it asks to be exposed by.
func installationsOf(service *corev1.Service) []string {
	names := map[string]bool{}
	for _, condition := range service.Status.Conditions {
		if name, ok := strings.CutSuffix(condition.Type, "/"+string(model.Exposed)); ok {
			names[name] = true
		}
	}
	candidates := []string{annotation.DefaultInstallation}
	for key := range service.Annotations {
		// A prefix with a dot is more likely another product's, such as tailscale.com/expose.
		if prefix, name, _ := strings.Cut(key, "/"); strings.HasPrefix(name, "expose") && !strings.Contains(prefix, ".") {
			candidates = append(candidates, prefix)
		}
	}
	for _, name := range candidates {
		if config := annotationsOf(service, name); config.AsksToBeExposed() {
			names[name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

func annotationsOf(service *corev1.Service, installation string) annotation.Config {
	return annotation.Parse(service, installation, annotation.ExposeKeysOf(installation))
}
