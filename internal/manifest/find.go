package manifest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/portico-proxy/portico/internal/manifest/tree"
	"github.com/portico-proxy/portico/internal/model"
)

// The limits on the objects of our kinds, beyond package tree's on their text: an
// empty map of two bytes can stand for a struct of hundreds. docs/reference/files.md states them.
const (
	maxObjectValues = 100_000
	maxFileValues   = 2_500_000
)

type apiObject interface {
	runtime.Object
	metav1.Object
}

// endpoints is deprecated in the API, and still found in people's files.
type endpoints = corev1.Endpoints //nolint:staticcheck // see above

// kinds makes an empty object of each kind that Portico reads.
var kinds = map[metav1.TypeMeta]func() apiObject{
	{APIVersion: "v1", Kind: "Service"}:                        func() apiObject { return &corev1.Service{} },
	{APIVersion: "v1", Kind: "Pod"}:                            func() apiObject { return &corev1.Pod{} },
	{APIVersion: "v1", Kind: "Node"}:                           func() apiObject { return &corev1.Node{} },
	{APIVersion: "v1", Kind: "Namespace"}:                      func() apiObject { return &corev1.Namespace{} },
	{APIVersion: "v1", Kind: "Endpoints"}:                      func() apiObject { return &endpoints{} },
	{APIVersion: "discovery.k8s.io/v1", Kind: "EndpointSlice"}: func() apiObject { return &discoveryv1.EndpointSlice{} },
}

func isNamespaced(kind string) bool { return kind != "Node" && kind != "Namespace" }

// finder picks the objects of our kinds out of one file's documents and lists.
type finder struct {
	onObject func(metav1.TypeMeta, *tree.Node)
	// onSkip gets what may be meant as one of them, and is not.
	onSkip func(n *tree.Node, why string)
	values int // in the objects so far
}

var errEmpty = errors.New(`is empty: if that is intended, write "[]"`)

// find returns errEmpty for a text without documents, which is most often the output of a command that failed.
func (f *finder) find(source, text string) error {
	empty := true
	err := tree.EachDocument(source, text, func(document *tree.Node) error {
		empty = false
		return f.add(document, metav1.TypeMeta{})
	})
	if empty && err == nil {
		return fmt.Errorf("%s:1: %w", source, errEmpty)
	}
	return err
}

// add adds a document or a list's item. The items of a typed list have no apiVersion
// and kind of their own, and are of type t.
func (f *finder) add(n *tree.Node, t metav1.TypeMeta) error {
	kind, items := n.Get("kind"), n.Get("items")
	if n.Has("kind") || n.Kind == tree.Map && t.Kind == "" {
		t = metav1.TypeMeta{APIVersion: n.Get("apiVersion").Text, Kind: kind.Text}
	}
	if t == (metav1.TypeMeta{Kind: "Namespace"}) {
		t.APIVersion = "v1" // Skipping it would lose its limits, and an error would lose the file.
	}
	itemType := metav1.TypeMeta{APIVersion: t.APIVersion, Kind: strings.TrimSuffix(t.Kind, "List")}
	switch {
	case n.Kind == tree.Null:
	case n.Kind == tree.List:
		for _, item := range n.Children {
			if err := f.add(item, t); err != nil {
				return err
			}
		}
	case n.Kind != tree.Map:
		return n.Errorf("%s is not a Kubernetes object", model.Quote(n.Text))
	case slices.ContainsFunc(n.Children, func(entry *tree.Node) bool { return entry.Key == "kind" && entry != kind }):
		return kind.Errorf("kind is given twice: is a --- missing between two objects?")
	case n.Has("items") && itemType != t && (itemType.Kind == "" || itemType == secretType || kinds[itemType] != nil):
		if items.Kind != tree.List && items.Kind != tree.Null {
			return items.Errorf("items is not a list")
		}
		return f.add(items, itemType)
	case t == secretType:
		f.onObject(t, n)
	case kinds[t] != nil:
		return f.addObject(n, t)
	default:
		return f.addOther(n, t)
	}
	return nil
}

func (f *finder) addObject(n *tree.Node, t metav1.TypeMeta) error {
	metadata, values := n.Get("metadata"), countValues(n)
	switch named := metadata.Get("name").Text != ""; {
	case !named && metadata.Get("generateName").Text != "":
		f.skipf(n, "skipped this %s, which has a generateName but no name", t.Kind)
	case !named && t.Kind == "Namespace": // Most installations have no use for it, and must still read the file.
		f.skipf(n, "skipped a Namespace that has no metadata.name")
	case !named:
		return n.Errorf("this %s has no metadata.name", t.Kind)
	case values > maxObjectValues:
		return n.Errorf("an object has more than %d values, which is the limit", maxObjectValues)
	case f.values+values > maxFileValues:
		return n.Errorf("the objects have more than %d values, which is the limit: split the file", maxFileValues)
	default:
		f.onObject(t, n)
		f.values += values
	}
	return nil
}

func countValues(n *tree.Node) int {
	count := 1
	for _, child := range n.Children {
		count += countValues(child)
	}
	return count
}

// addOther handles what is not of our kinds. It warns of what may be one of them misspelt,
// and returns an error for what may be one of them cut short.
func (f *finder) addOther(n *tree.Node, t metav1.TypeMeta) error {
	if t.Kind == "" {
		// kubectl sorts keys, so these may come before the kind. A chart's Chart.yaml
		// has an apiVersion too, and its values may have anything.
		if n.Has("kind") || n.Has("addressType") || n.Has("apiVersion") && !n.Has("name") || n.Get("metadata").Has("name") {
			return n.Errorf("an object has no kind: is the file truncated?")
		}
		f.skipf(n, "skipped a document that has no kind")
		return nil
	}
	group, _, _ := strings.Cut(t.APIVersion, "/")
	for k := range kinds {
		switch similar := strings.EqualFold(strings.TrimSuffix(k.Kind, "s"), strings.TrimSuffix(t.Kind, "s")); {
		case similar && t.APIVersion == "":
			return n.Errorf("this %s has no apiVersion: write %q", k.Kind, "apiVersion: "+k.APIVersion)
		case similar && (!strings.Contains(group, ".") || strings.HasPrefix(k.APIVersion, group)):
			f.skipf(n, "skipped kind %s of apiVersion %s: did you mean %s of %s?", model.Quote(t.Kind), model.Quote(t.APIVersion), k.Kind, k.APIVersion)
			return nil
		case t.APIVersion == k.APIVersion && !n.Has("metadata") && strings.HasPrefix(k.Kind, t.Kind), n.Has("items") && strings.HasPrefix("List", t.Kind):
			return n.Errorf("kind %s is not known: is the file truncated?", model.Quote(t.Kind))
		}
	}
	if t.APIVersion == "v1" && !coreKinds().Recognizes(t.GroupVersionKind()) {
		f.skipf(n, "skipped kind %s, which apiVersion v1 does not have", model.Quote(t.Kind))
	}
	return nil
}

var coreKinds = sync.OnceValue(func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	_ = corev1.AddToScheme(scheme) // it cannot clash with anything in a new scheme
	return scheme
})

func (f *finder) skipf(n *tree.Node, format string, args ...any) {
	f.onSkip(n, fmt.Sprintf(format, args...))
}
