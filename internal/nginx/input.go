package nginx

import (
	"errors"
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

func (t portMap) String() string {
	if t.name == "" {
		return "the map of ports"
	}
	return "the ConfigMap " + model.Quote(t.name)
}

// otherProtocolError says that a file has a map for the other protocol only.
type otherProtocolError struct {
	found portMap
	flag  string
}

func (e otherProtocolError) Error() string {
	return fmt.Sprintf("it has only %s, which by its name is for -%s", e.found, e.flag)
}

// readSeparate returns the entries of a file that is given for one protocol.
func (r *Result) readSeparate(input io.Reader, protocol model.Protocol) ([]entry, error) {
	if input == nil {
		return nil, nil
	}
	found, err := readPortMaps(fileOf(protocol), input)
	if err != nil {
		return nil, err
	}
	t, err := choose(found, protocol)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", fileOf(protocol), err)
	}
	return r.entriesOf(t, protocol)
}

// readShared returns the entries of a file that is given for both protocols. The flags
// then say nothing about a map's protocol, so at least one map's name must.
func (r *Result) readShared(input io.Reader) (entries []entry, err error) {
	const source = "the file"
	found, err := readPortMaps(source, input)
	if err != nil {
		return nil, err
	}
	var previous portMap
	for _, protocol := range []model.Protocol{model.TCP, model.UDP} {
		t, err := choose(found, protocol)
		switch {
		case errors.As(err, new(otherProtocolError)):
			r.Notes = append(r.Notes, fmt.Sprintf("no %s port is imported: no ConfigMap in the file is named for it", protocol))
			continue
		case err != nil:
			return nil, fmt.Errorf("%s: %w", source, err)
		case t == previous:
			return nil, fmt.Errorf("is %s for TCP or for UDP? Its name does not say: give the file to only one of -tcp and -udp, "+
				"or, if ingress-nginx reads it for both, give a copy to the other", t)
		case !strings.Contains(t.name, protocolWord(protocol)):
			r.Notes = append(r.Notes, fmt.Sprintf("%s is used for %s, since it is the only candidate", t, protocol))
		}
		more, err := r.entriesOf(t, protocol)
		if err != nil {
			return nil, err
		}
		entries, previous = append(entries, more...), t
	}
	return entries, nil
}

func fileOf(protocol model.Protocol) string { return "the -" + protocolWord(protocol) + " file" }

func readPortMaps(source string, input io.Reader) ([]portMap, error) {
	text, err := tree.ReadText(source, input)
	if err != nil {
		return nil, err
	}
	var found []portMap
	err = tree.EachDocument(source, text, func(document *tree.Node) error {
		found = append(found, findPortMaps(document)...)
		return nil
	})
	return found, err
}

func (r *Result) entriesOf(t portMap, protocol model.Protocol) ([]entry, error) {
	switch {
	case t.data.Kind == tree.Null || t.data.Kind == tree.Map && len(t.data.Children) == 0:
		r.Notes = append(r.Notes, fileOf(protocol)+" has no "+string(protocol)+" entries")
		return nil, nil
	case t.data.Kind != tree.Map:
		return nil, t.data.Errorf("the entries are not a map from ports to Services")
	case len(t.data.Children) > maxEntries:
		return nil, fmt.Errorf("%s: more than %d entries, which is the limit", fileOf(protocol), maxEntries)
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
	case len(others) == 1 && strings.Contains(others[0].name, word) && !strings.HasSuffix(others[0].name, otherWord):
		return others[0], nil // a name such as tcp-udp-services fits both
	case len(others) > 0:
		return portMap{}, otherProtocolError{others[0], otherWord}
	}
	return portMap{}, fmt.Errorf("found no object of kind ConfigMap, no map from ports to Services, and no chart values with %q", word)
}
