package nginx

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/manifest/tree"
	"github.com/portico-proxy/portico/internal/model"
)

// maxEntries is far more than a load balancer in front of ingress-nginx can carry.
const maxEntries = 10_000

// portMap is a map that may hold the entries.
type portMap struct {
	name string // of its ConfigMap, or its key in the chart's values; may be empty
	data *tree.Node
}

func (r *Result) read(input io.Reader, protocol model.Protocol) ([]entry, error) {
	if input == nil {
		return nil, nil
	}
	source := "the -" + protocolWord(protocol) + " file"
	text, err := tree.ReadText(source, input)
	if err != nil {
		return nil, err
	}
	var found []portMap
	err = tree.EachDocument(source, text, func(document *tree.Node) error {
		found = append(found, findPortMaps(document)...)
		return nil
	})
	if err != nil {
		return nil, err
	}
	t, err := choose(found, protocol)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", source, err)
	case t.data.Kind == tree.Null || t.data.Kind == tree.Map && len(t.data.Children) == 0:
		r.Notes = append(r.Notes, source+" has no entries")
		return nil, nil
	case t.data.Kind != tree.Map:
		return nil, t.data.Errorf("the entries are not a map from ports to Services")
	case len(t.data.Children) > maxEntries:
		return nil, fmt.Errorf("%s: more than %d entries, which is the limit", source, maxEntries)
	}
	return r.parseEntries(t.data.Children, protocol), nil
}

func findPortMaps(n *tree.Node) []portMap {
	var found []portMap
	switch kind := n.Get("kind").Text; {
	case n.Kind == tree.List:
		for _, item := range n.Children {
			found = append(found, findPortMaps(item)...)
		}
	case n.Has("items"):
		return findPortMaps(n.Get("items"))
	case kind == "ConfigMap", kind == "" && n.Has("data"):
		return []portMap{{n.Get("metadata").Get("name").Text, n.Get("data")}}
	case kind != "":
	case n.Has("tcp"), n.Has("udp"):
		return []portMap{{"tcp", n.Get("tcp")}, {"udp", n.Get("udp")}}
	case n.Has("ingress-nginx"): // the values of a chart that depends on it
		return findPortMaps(n.Get("ingress-nginx"))
	case hasPorts(n), n.Kind == tree.Map && len(n.Children) == 0:
		return []portMap{{data: n}}
	}
	return found
}

func hasPorts(n *tree.Node) bool {
	return n.Kind == tree.Map && slices.ContainsFunc(n.Children, func(child *tree.Node) bool {
		_, err := annotation.ParsePort(child.Key)
		return err == nil
	})
}

// choose picks a protocol's map. Nothing in a ConfigMap tells TCP from UDP but its name.
func choose(found []portMap, protocol model.Protocol) (portMap, error) {
	word, otherWord := "tcp", "udp"
	if protocol == model.UDP {
		word, otherWord = otherWord, word
	}
	var named, unnamed, others []portMap
	for _, t := range found {
		// The chart's names end in the protocol, and a release's name may hold either.
		switch ours, theirs := strings.LastIndex(t.name, word), strings.LastIndex(t.name, otherWord); {
		case ours > theirs:
			named = append(named, t)
		case theirs > ours:
			others = append(others, t)
		case len(found) == 1 || hasPorts(t.data):
			unnamed = append(unnamed, t)
		}
	}
	candidates := named
	if len(named) == 0 {
		candidates = unnamed
	}
	switch {
	case len(candidates) == 1:
		return candidates[0], nil
	case len(candidates) > 1:
		return portMap{}, fmt.Errorf("both %s and %s could be the ConfigMap: pass only one", model.Quote(candidates[0].name), model.Quote(candidates[1].name))
	case len(others) > 0:
		return portMap{}, fmt.Errorf("it has only the ConfigMap %s, which by its name is for -%s", model.Quote(others[0].name), otherWord)
	}
	return portMap{}, fmt.Errorf("found no object of kind ConfigMap, no map from ports to Services, and no chart values with %q", word)
}
