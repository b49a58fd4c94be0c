package manifest

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/portico-proxy/portico/internal/model"
)

type apiObject interface {
	runtime.Object
	metav1.Object
}

// endpoints is deprecated in the API, and still found in people's files.
type endpoints = corev1.Endpoints //nolint:staticcheck // see above

// kind is a kind of object that Portico reads.
type kind struct {
	name, apiVersion string
	empty            func() apiObject
}

var (
	serviceKind = &kind{"Service", "v1", func() apiObject { return &corev1.Service{} }}
	podKind     = &kind{"Pod", "v1", func() apiObject { return &corev1.Pod{} }}
	nodeKind    = &kind{"Node", "v1", func() apiObject { return &corev1.Node{} }}

	kinds = []*kind{
		serviceKind,
		podKind,
		nodeKind,
		{"EndpointSlice", "discovery.k8s.io/v1", func() apiObject { return &discoveryv1.EndpointSlice{} }},
		{"Endpoints", "v1", func() apiObject { return &endpoints{} }},
	}
)

func findKind(apiVersion, name string) *kind {
	for _, k := range kinds {
		if k.name == name && k.apiVersion == apiVersion {
			return k
		}
	}
	return nil
}

// identity is what two definitions of one object have in common.
type identity struct {
	kind *kind
	name model.Name
}

func (id identity) String() string {
	if id.kind == nodeKind {
		return id.kind.name + " " + id.name.Name
	}
	return id.kind.name + " " + id.name.String()
}

// object is one definition, with its mistakes.
type object struct {
	id     identity
	place  string // file:line
	value  apiObject
	faults []string
	// obscured is set when a mistake may have cost a Service its annotations. Later
	// stages then take it for none of Portico's business, and would say nothing.
	obscured bool
}

// owners names the Services that a mistake in o refuses. They need not exist.
// neighbours are the Services of o's namespace.
func (o *object) owners(neighbours []*corev1.Service) []model.Name {
	switch v := o.value.(type) {
	case *corev1.Service, *endpoints:
		return []model.Name{o.id.name}
	case *discoveryv1.EndpointSlice:
		return []model.Name{{Namespace: v.Namespace, Name: v.Labels[discoveryv1.LabelServiceName]}}
	case *corev1.Pod:
		var names []model.Name
		for _, s := range neighbours {
			if len(s.Spec.Selector) > 0 && labels.ValidatedSetSelector(s.Spec.Selector).Matches(labels.Set(v.Labels)) {
				names = append(names, model.Name{Namespace: s.Namespace, Name: s.Name})
			}
		}
		return names
	}
	return nil
}
