package manifest

import (
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/portico-proxy/portico/internal/manifest/tree"
	"github.com/portico-proxy/portico/internal/model"
)

// file is what one file defines.
type file struct {
	source   string
	empty    bool // it has no document, which is not the same as none of our kinds
	objects  []object
	values   int // in the objects
	warnings []string
}

func decodeFile(e entry, data []byte) (*file, error) {
	f := &file{source: e.source(), empty: true}
	for document, err := range tree.Documents(f.source, data) {
		if err == nil {
			err = f.add(document, "", "")
		}
		if err != nil {
			return nil, err
		}
		f.empty = false
	}
	if f.empty {
		// Most often it is the output of a command that failed.
		if e.named {
			return nil, f.emptyError()
		}
		f.warnings = append(f.warnings, f.source+": is empty")
	}
	return f, nil
}

func (f *file) emptyError() error {
	return &tree.Error{Source: f.source, Line: 1, Message: `is empty: to define nothing on purpose, write "[]"`}
}

// add takes in a document or a list's item. The items of a typed list have no
// apiVersion and kind but the list's.
func (f *file) add(n *tree.Node, apiVersion, kindName string) error {
	switch n.Kind {
	case tree.Null:
		return nil
	case tree.List:
		return f.addItems(n, apiVersion, kindName)
	case tree.Map:
	default:
		return f.errorf(n, "%s is not a Kubernetes object", model.Quote(n.Text))
	}
	for i := range n.Children {
		if entry := &n.Children[i]; entry.Key == "kind" && entry != n.Get("kind") {
			return f.errorf(n.Get("kind"), "kind is given twice: is a --- missing between two objects?")
		}
	}
	if n.Get("kind") != nil || kindName == "" {
		apiVersion, kindName = n.TextOf("apiVersion"), n.TextOf("kind")
	}
	if itemKind, ok := strings.CutSuffix(kindName, "List"); ok && n.Get("items") != nil && (itemKind == "" || findKind(apiVersion, itemKind) != nil) {
		items := n.Get("items")
		if items.Kind != tree.List && items.Kind != tree.Null {
			return f.errorf(items, "items is not a list")
		}
		return f.addItems(items, apiVersion, itemKind)
	}
	k := findKind(apiVersion, kindName)
	if k == nil {
		return f.skip(n, apiVersion, kindName)
	}
	switch metadata := n.Get("metadata"); {
	case metadata.TextOf("name") != "":
		if err := f.admit(n); err != nil {
			return err
		}
		f.objects = append(f.objects, decodeObject(f, k, n))
	case metadata.TextOf("generateName") != "":
		f.warnf(n.Line, "skipped a %s that has a generateName but no name", kindName)
	default:
		return f.errorf(n, "a %s has no metadata.name", kindName)
	}
	return nil
}

func (f *file) addItems(list *tree.Node, apiVersion, kindName string) error {
	for i := range list.Children {
		if err := f.add(&list.Children[i], apiVersion, kindName); err != nil {
			return err
		}
	}
	return nil
}

// skip passes over what is not of our kinds: in silence if it is clearly something
// else, and with an error if it may be the stump of one of ours.
func (f *file) skip(n *tree.Node, apiVersion, kindName string) error {
	has := func(key string) bool { return n.Get(key) != nil }
	if kindName == "" {
		// kubectl sorts keys, so these may come before the kind. A chart's Chart.yaml
		// has an apiVersion too, and its values may have anything.
		if has("kind") || has("addressType") || has("apiVersion") && !has("name") || n.Get("metadata").Get("name") != nil {
			return f.errorf(n, "an object has no kind: is the file cut short?")
		}
		f.warnf(n.Line, "skipped a document that has no kind")
		return nil
	}
	group, _, _ := strings.Cut(apiVersion, "/")
	for _, k := range kinds {
		switch similar := strings.EqualFold(strings.TrimSuffix(k.name, "s"), strings.TrimSuffix(kindName, "s")); {
		case similar && apiVersion == "":
			return f.errorf(n, "a %s has no apiVersion: write %q", k.name, "apiVersion: "+k.apiVersion)
		case similar && (!strings.Contains(group, ".") || strings.HasPrefix(k.apiVersion, group)):
			f.warnf(n.Line, "skipped kind %s of apiVersion %s: did you mean %s of %s?", model.Quote(kindName), model.Quote(apiVersion), k.name, k.apiVersion)
			return nil
		case apiVersion == k.apiVersion && !has("metadata") && strings.HasPrefix(k.name, kindName), has("items") && strings.HasPrefix("List", kindName):
			return f.errorf(n, "kind %s is not known: is the file cut short?", model.Quote(kindName))
		}
	}
	if apiVersion == "v1" && !coreKinds().Recognizes(corev1.SchemeGroupVersion.WithKind(kindName)) {
		f.warnf(n.Line, "skipped kind %s, which apiVersion v1 does not have", model.Quote(kindName))
	}
	return nil
}

var coreKinds = sync.OnceValue(func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	_ = corev1.AddToScheme(scheme) // it cannot clash with anything in a new scheme
	return scheme
})

func (f *file) errorf(n *tree.Node, format string, args ...any) error {
	return &tree.Error{Source: f.source, Line: n.Line, Message: fmt.Sprintf(format, args...)}
}

func (f *file) place(line int) string { return fmt.Sprintf("%s:%d", f.source, line) }

func (f *file) warnf(line int, format string, args ...any) {
	switch {
	case len(f.warnings) < maxWarnings:
		f.warnings = append(f.warnings, f.place(line)+": "+fmt.Sprintf(format, args...))
	case len(f.warnings) == maxWarnings:
		f.warnings = append(f.warnings, f.source+": further warnings are left out")
	}
}
