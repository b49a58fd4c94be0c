package manifest

import (
	"bytes"
	"cmp"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/json"

	"github.com/portico-proxy/portico/internal/manifest/tree"
	"github.com/portico-proxy/portico/internal/model"
)

// maxShown bounds a name or a field's path in a message. No valid name is longer.
const maxShown = 253

// decoder makes one object of its tree. Paths are spelt "spec.ports[0].port".
type decoder struct {
	object
	file *file
	root *tree.Node
}

func decodeObject(f *file, k *kind, root *tree.Node) object {
	metadata := root.Get("metadata")
	name := model.Name{Name: model.Text(metadata.TextOf("name"), maxShown+1)}
	if k != nodeKind {
		name.Namespace = model.Text(cmp.Or(metadata.TextOf("namespace"), metav1.NamespaceDefault), maxShown)
	}
	d := decoder{object: object{id: identity{k, name}, place: f.place(root.Line)}, file: f, root: root}
	d.dropRepeats(root, "")
	if k == podKind || k == nodeKind {
		dropVastNumbers(root.Get("spec"))
		dropVastNumbers(root.Get("status"))
	}

	value, unknown, err := d.unmarshal(root)
	if err != nil {
		d.mend(root, "", func(n tree.Node) tree.Node { return n })
		if value, unknown, err = d.unmarshal(root); err != nil {
			d.fault(root.Line, "", model.Text(err.Error(), maxShown))
		}
	}
	for _, err := range unknown {
		if field, ok := errors.AsType[json.FieldError](err); ok {
			f.warnf(d.lineOf(field.FieldPath()), "%s: unknown field %s", d.id, model.Quote(field.FieldPath()))
		}
	}
	value.GetObjectKind().SetGroupVersionKind(schema.FromAPIVersionAndKind(k.apiVersion, k.name))
	value.SetName(name.Name)
	value.SetNamespace(name.Namespace)
	value.SetManagedFields(nil) // often half of an object, and never read
	setDefaults(value)
	d.value = value
	if len(d.faults) == 0 { // or else a value that mend dropped would be reported again
		d.validate()
	}
	return d.object
}

func (d *decoder) unmarshal(n *tree.Node) (value apiObject, unknown []error, err error) {
	value = d.id.kind.empty()
	unknown, err = json.UnmarshalStrict(n.AppendJSON(nil), value, json.DisallowUnknownFields)
	return value, unknown, err
}

// dropRepeats keeps the last of a repeated key. If the values differ it is a fault:
// a second "annotations" must not quietly undo the first one's source ranges.
func (d *decoder) dropRepeats(n *tree.Node, path string) {
	if n.Kind == tree.Map && len(n.Children) > 1 {
		index := make(map[string]int, len(n.Children))
		kept := n.Children[:0]
		for _, child := range n.Children {
			i, repeated := index[child.Key]
			if !repeated {
				index[child.Key] = len(kept)
				kept = append(kept, child)
				continue
			}
			if !bytes.Equal(kept[i].AppendJSON(nil), child.AppendJSON(nil)) {
				d.fault(child.Line, join(path, child.Key), fmt.Sprintf("is given twice, first on line %d", kept[i].Line))
			}
			kept[i] = child
		}
		n.Children = kept
	}
	for i := range n.Children {
		if len(n.Children[i].Children) > 0 {
			d.dropRepeats(&n.Children[i], childPath(n, path, i))
		}
	}
}

// mend finds the values under n that do not decode, by trying each one alone: the
// JSON decoder stops at the first, and does not say where it is. alone wraps a
// value in n's place into an otherwise empty object.
//
// A number or boolean where text belongs is read as the text that was written, as
// it can mean nothing else. Any other such value is a fault, and is dropped so that
// the rest still tells which Service to refuse.
func (d *decoder) mend(n *tree.Node, path string, alone func(tree.Node) tree.Node) {
	try := func(n tree.Node) error {
		root := alone(n)
		_, _, err := d.unmarshal(&root)
		return err
	}
	err := try(*n)
	switch {
	case err == nil:
	case len(n.Children) > 0 && try(tree.Node{Kind: n.Kind}) == nil:
		for i := range n.Children {
			d.mend(&n.Children[i], childPath(n, path, i), func(child tree.Node) tree.Node {
				child.Key = n.Children[i].Key
				return alone(tree.Node{Kind: n.Kind, Children: []tree.Node{child}})
			})
		}
	case (n.Kind == tree.Bool || n.Kind == tree.Number) && wanted(err) == "text" && try(tree.Node{Kind: tree.String, Text: n.Text}) == nil:
		n.Kind = tree.String
		d.file.warnf(n.Line, "%s: %s: read as %s; put it in quotes, or a cluster will refuse it", d.id, path, model.Quote(n.Text))
	default:
		message := fmt.Sprintf("%s is not valid: %s", describe(n), model.Text(err.Error(), maxShown))
		if want := wanted(err); want != "" {
			message = fmt.Sprintf("must be %s, not %s", want, describe(n))
		}
		d.fault(n.Line, path, message)
		*n = tree.Node{Key: n.Key, Line: n.Line}
	}
}

// wanted names the type that a value should have had, if that is what err is about.
func wanted(err error) string {
	mismatch, ok := errors.AsType[*stdjson.UnmarshalTypeError](err)
	if !ok {
		return ""
	}
	switch mismatch.Type.Kind() {
	case reflect.String:
		return "text"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "a map"
	default:
		return "a whole number within range"
	}
}

func describe(n *tree.Node) string {
	switch n.Kind {
	case tree.Map:
		return "a map"
	case tree.List:
		return "a list"
	case tree.String:
		return "the text " + model.Quote(n.Text)
	default:
		return model.Text(n.Text, maxShown)
	}
}

func (d *decoder) fault(line int, path, message string) {
	d.obscured = d.obscured || d.id.kind == serviceKind && (path == "metadata" || path == "metadata.annotations")
	if len(d.faults) < maxFaults {
		d.faults = append(d.faults, fmt.Sprintf("%s: %s: %s %s", d.file.place(line), d.id, cmp.Or(path, "it"), message))
	}
}

// lineOf finds the line of a field, or of the nearest one above it that is there.
func (d *decoder) lineOf(path string) int {
	n := d.root
	for path != "" {
		var next *tree.Node
		if n.Kind == tree.List {
			var index string
			index, path, _ = strings.Cut(strings.TrimPrefix(path, "["), "]")
			if i, err := strconv.Atoi(index); err == nil && i >= 0 && i < len(n.Children) {
				next = &n.Children[i]
			}
		} else if next = n.Get(path); next != nil { // the last key may hold dots
			path = ""
		} else if end := strings.IndexAny(path, ".["); end > 0 {
			next, path = n.Get(path[:end]), path[end:]
		}
		if next == nil {
			break
		}
		n, path = next, strings.TrimPrefix(path, ".")
	}
	return n.Line
}

func childPath(n *tree.Node, path string, i int) string {
	if n.Kind == tree.List {
		return at(path, i)
	}
	return join(path, n.Children[i].Key)
}

func at(path string, i int) string { return path + "[" + strconv.Itoa(i) + "]" }

func join(path, key string) string {
	return model.Text(strings.TrimPrefix(path+"."+key, "."), maxShown)
}
