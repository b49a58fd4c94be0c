package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/portico-proxy/portico/internal/manifest/tree"
	"github.com/portico-proxy/portico/internal/model"
)

// maxShown bounds a name or a field's path in a message. No valid name is longer.
const maxShown = 253

// maxFaults is the most messages about one object.
const maxFaults = 10

// identity is what two definitions of one object have in common.
type identity struct {
	kind string
	name model.Name
}

func (id identity) String() string { return id.kind + " " + strings.TrimPrefix(id.name.String(), "/") }

// object is one definition, with its mistakes.
type object struct {
	id       identity
	position tree.Position
	value    apiObject
	faults   []tree.Error
	// annotationsLost is set when a mistake may have dropped a Service's annotations.
	// The planner may then ignore the Service, so the faults must also become warnings.
	annotationsLost bool
	// served is the value as the latest Set has it; see catalog.serve.
	served apiObject
	// path and index are its place among all files, once it is in a catalog.
	path  string
	index int
}

// decoder makes one object of its tree.
type decoder struct {
	object
	root *tree.Node
	warn func(tree.Error)
}

// decodeObject puts an object that names no namespace into the given one, or else into "default".
func decodeObject(t metav1.TypeMeta, root *tree.Node, namespace string, warn func(tree.Error)) object {
	metadata := root.Get("metadata")
	name := model.Name{Name: model.Text(metadata.Get("name").Text, maxShown+1)}
	if isNamespaced(t.Kind) {
		name.Namespace = model.Text(cmp.Or(metadata.Get("namespace").Text, namespace, metav1.NamespaceDefault), maxShown)
	}
	d := decoder{object{id: identity{t.Kind, name}, position: root.Position, value: kinds[t]()}, root, warn}
	d.checkRepeatedKeys(root)
	d.decode(root, reflect.ValueOf(d.value).Elem())
	d.value.GetObjectKind().SetGroupVersionKind(t.GroupVersionKind())
	d.value.SetName(name.Name)
	d.value.SetNamespace(name.Namespace)
	d.value.SetManagedFields(nil) // often half of an object, and never read
	if len(d.faults) == 0 {       // or else a value of the wrong type would be reported again
		d.validate()
	}
	return d.object
}

// checkRepeatedKeys allows a key twice only with one value: a second "annotations"
// must not quietly undo the first one's source ranges.
func (d *decoder) checkRepeatedKeys(n *tree.Node) {
	seen := map[string]*tree.Node{}
	for _, child := range n.Children {
		if earlier := seen[child.Key]; earlier != nil && !equal(earlier, child) {
			d.faultf(child, "is given twice, first on line %d", earlier.Line)
		}
		seen[child.Key] = child
		d.checkRepeatedKeys(child)
	}
}

func equal(a, b *tree.Node) bool {
	return a.Key == b.Key && a.Kind == b.Kind && cmp.Or(a.Literal, a.Text) == cmp.Or(b.Literal, b.Text) &&
		slices.EqualFunc(a.Children, b.Children, equal)
}

// hugeNumber matches the likes of 1e-999999999, which as a resource quantity would
// be worked out to the last digit. Portico reads no quantity.
var hugeNumber = regexp.MustCompile(`^\s*[-+]?([0-9.]{100}|[0-9.]*[eE][-+]?[0-9]{4,}\s*$)`)

// decode stores n in a part of the object. A JSON decoder would stop at the first
// mistake and not know its line. This goes on, so that the rest of the object still
// tells which Service is affected, and leaves only single values to encoding/json.
func (d *decoder) decode(n *tree.Node, into reflect.Value) {
	t := into.Type()
	_, decodesItself := into.Addr().Interface().(json.Unmarshaler)
	into.SetZero() // the last of a repeated key wins
	switch {
	case n.Kind == tree.Null, t == reflect.TypeFor[resource.Quantity]() && hugeNumber.MatchString(n.Text):
	case t.Kind() == reflect.Pointer:
		into.Set(reflect.New(t.Elem()))
		d.decode(n, into.Elem())
	case n.Kind == tree.Map && t.Kind() == reflect.Struct && !decodesItself:
		fields := value.TypeReflectEntryOf(t).Fields() // by JSON name
		for _, child := range n.Children {
			if field, ok := fields[child.Key]; ok {
				d.decode(child, field.GetFrom(into))
			} else {
				d.warnf(child, "unknown field %s", model.Quote(d.fieldPath(child)))
			}
		}
	case n.Kind == tree.Map && t.Kind() == reflect.Map:
		into.Set(reflect.MakeMap(t))
		for _, child := range n.Children {
			element := reflect.New(t.Elem()).Elem()
			d.decode(child, element)
			into.SetMapIndex(reflect.ValueOf(child.Key).Convert(t.Key()), element)
		}
	case n.Kind == tree.List && t.Kind() == reflect.Slice:
		into.Set(reflect.MakeSlice(t, len(n.Children), len(n.Children)))
		for i, child := range n.Children {
			d.decode(child, into.Index(i))
		}
	case n.Kind != tree.Map && n.Kind != tree.List && t.Kind() == reflect.String:
		into.SetString(n.Text)
		if n.Kind != tree.String { // a number or boolean, which can mean nothing but its text
			d.warnf(n, "%s: read as %s; put it in quotes, or the API server will reject it", d.fieldPath(n), model.Quote(n.Text))
		}
	default:
		d.unmarshal(n, into)
	}
	setDefaults(into.Addr().Interface())
}

var typeNames = map[reflect.Kind]string{
	reflect.String: "text", reflect.Bool: "true or false",
	reflect.Slice: "a list", reflect.Map: "a map", reflect.Struct: "a map",
}

// unmarshal decodes a scalar, or reports a value of the wrong type.
func (d *decoder) unmarshal(n *tree.Node, into reflect.Value) {
	literal, shown := []byte(n.Literal), model.Text(n.Text, maxShown)
	switch n.Kind {
	case tree.String:
		literal, _ = json.Marshal(n.Text) // every string has a JSON form
		shown = "the text " + model.Quote(n.Text)
	case tree.List:
		shown = "a list"
	case tree.Map:
		shown = "a map"
	}
	err := json.Unmarshal(literal, into.Addr().Interface())
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		d.faultf(n, "must be %s, not %s", cmp.Or(typeNames[mismatch.Type.Kind()], "a whole number within range"), shown)
	} else if err != nil {
		d.faultf(n, "%s is not valid: %s", shown, model.Text(err.Error(), maxShown))
	}
}

func (d *decoder) faultf(n *tree.Node, format string, args ...any) {
	inMetadata := n.Parent.Key == "metadata" && n.Parent.Parent == d.root
	if d.id.kind == "Service" && (n.Parent == d.root && n.Key == "metadata" || inMetadata && n.Key == "annotations") {
		d.annotationsLost = true
	}
	if len(d.faults) < maxFaults {
		d.faults = append(d.faults, n.Errorf("%s: %s %s", d.id, d.fieldPath(n), fmt.Sprintf(format, args...)))
	}
}

func (d *decoder) warnf(n *tree.Node, format string, args ...any) {
	d.warn(n.Errorf("%s: %s", d.id, fmt.Sprintf(format, args...)))
}

// fieldPath names a field of the object, as in "spec.ports[0].port".
func (d *decoder) fieldPath(n *tree.Node) string {
	path := ""
	for ; n != d.root; n = n.Parent {
		if n.Parent.Kind == tree.List {
			path = "[" + n.Key + "]" + path
		} else {
			path = "." + model.Text(n.Key, maxShown) + path
		}
	}
	return model.Text(strings.TrimPrefix(path, "."), maxShown)
}
