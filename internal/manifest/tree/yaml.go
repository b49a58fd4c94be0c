package tree

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/portico-proxy/portico/internal/model"
)

// yamlReader reads the parts of one input, which share its budget.
type yamlReader struct {
	aliasBudget int
	lineOffset  int // from the parser's lines to the input's
}

func (r *yamlReader) read(p part) ([]Node, *Error) {
	if !jsonStart.Match(p.text) {
		return r.readYAML(p)
	}
	documents, jsonErr := readJSON(p)
	if jsonErr == nil {
		return documents, nil
	}
	// YAML in flow style starts alike, and so does JSON with a comment after it.
	documents, err := r.readYAML(p)
	if err != nil {
		return nil, jsonErr
	}
	return documents, nil
}

func (r *yamlReader) readYAML(p part) ([]Node, *Error) {
	r.lineOffset = p.line - 2
	document, err := parseYAML(p.text)
	if err != nil {
		return nil, syntaxError(p, err)
	}
	if document == nil {
		return nil, nil
	}
	n, failure := r.convert(document, 0, false)
	return []Node{n}, failure
}

// parseYAML parses one document, or none. It counts lines from 2, because the
// parser's errors leave out a line 1.
func parseYAML(text []byte) (*yaml.Node, error) {
	decoder := yaml.NewDecoder(io.MultiReader(strings.NewReader("\n"), bytes.NewReader(text)))
	var document, next yaml.Node
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if err := decoder.Decode(&next); err == nil {
		return nil, errors.New("a document marker follows a line break that is not LF or CR")
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	return document.Content[0], nil
}

var errorPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// maxBisected is the longest document that is parsed again to find an error's line.
const maxBisected = 256 << 10

// syntaxError finds the line at fault. The parser names the start of the enclosing
// block, or no line at all, so look for the shortest text that fails in the same way.
func syntaxError(p part, err error) *Error {
	message, line := err.Error(), p.line
	if m := errorPrefix.FindStringSubmatch(message); m != nil {
		message = message[len(m[0]):]
		if n, err := strconv.Atoi(m[1]); err == nil {
			line += max(n-2, 0)
		}
	}
	if len(p.text) <= maxBisected {
		var ends []int
		end := 0
		for l := range bytes.Lines(p.text) {
			end += len(l)
			ends = append(ends, end)
		}
		line = p.line + sort.Search(len(ends)-1, func(i int) bool {
			_, again := parseYAML(p.text[:ends[i]])
			return again != nil && again.Error() == err.Error()
		})
	}
	if strings.HasPrefix(message, "exceeded max depth") {
		return tooDeep(line)
	}
	return errorAt(line, "not valid YAML: %s", cmp.Or(likelyCause(p, line), model.Text(message, 200)))
}

// causes are the common ones for which the parser's own words are of no help.
var causes = []struct {
	pattern *regexp.Regexp
	text    string
}{
	{regexp.MustCompile(`^ *\t`), "a tab is used to indent: use spaces"},
	{regexp.MustCompile(`(^ *|[:-])\x{A0}`), "a no-break space (U+00A0) stands for a space"},
	{regexp.MustCompile("^ *```"), "a Markdown fence was copied along: remove it"},
	{regexp.MustCompile(`^\s*/[/*]`), "neither YAML nor JSON has comments with a slash: remove it"},
	{regexp.MustCompile(`\{\{`), "is this a template that has not been rendered?"},
}

// likelyCause looks at the line, then at the two before: the parser can be late to notice.
func likelyCause(p part, line int) string {
	found, number := "", p.line
	for text := range bytes.Lines(p.text) {
		if number > line {
			break
		}
		for _, c := range causes {
			if number >= line-2 && c.pattern.Match(text) {
				found = fmt.Sprintf("on line %d, %s", number, c.text)
			}
		}
		number++
	}
	return strings.TrimPrefix(found, fmt.Sprintf("on line %d, ", line))
}

func (r *yamlReader) convert(y *yaml.Node, depth int, aliased bool) (Node, *Error) {
	n := Node{Line: y.Line + r.lineOffset}
	if aliased {
		if r.aliasBudget -= nodeBytes + len(y.Value); r.aliasBudget < 0 {
			return n, errorAt(n.Line, "aliases expand to more than %d MiB, which is the limit", maxAliasBytes>>20)
		}
	}
	switch y.Kind {
	case yaml.AliasNode:
		return r.convert(y.Alias, depth, true)
	case yaml.ScalarNode:
		n.Kind, n.literal = classify(y)
		if n.Kind != Null {
			n.Text = y.Value
		}
		return n, nil
	}
	if depth == maxDepth { // also ends an alias that contains itself
		return n, tooDeep(n.Line)
	}
	if y.Kind == yaml.MappingNode {
		return n, r.fillMap(&n, y, depth, aliased)
	}
	n.Kind, n.Children = List, make([]Node, len(y.Content))
	for i, item := range y.Content {
		var err *Error
		if n.Children[i], err = r.convert(item, depth+1, aliased); err != nil {
			return n, err
		}
	}
	return n, nil
}

func (r *yamlReader) fillMap(n *Node, y *yaml.Node, depth int, aliased bool) *Error {
	n.Kind, n.Children = Map, make([]Node, 0, len(y.Content)/2)
	var merged []Node
	for i := 0; i+1 < len(y.Content); i += 2 {
		key, err := r.convert(y.Content[i], depth+1, aliased)
		if err != nil {
			return err
		}
		value, err := r.convert(y.Content[i+1], depth+1, aliased)
		if err != nil {
			return err
		}
		switch {
		case key.Kind == Map || key.Kind == List:
			return errorAt(key.Line, "a key is not text: is this a template that has not been rendered?")
		case y.Content[i].Tag != "!!merge":
			value.Key, value.Line = key.Text, key.Line
			n.Children = append(n.Children, value)
		case value.Kind == List:
			merged = append(merged, value.Children...)
		default:
			merged = append(merged, value)
		}
	}
	return merge(n, merged)
}

// merge adds the entries of "<<" keys. A map's own entries win, then the earlier source.
func merge(n *Node, sources []Node) *Error {
	if len(sources) == 0 {
		return nil
	}
	taken := make(map[string]bool, len(n.Children))
	for _, child := range n.Children {
		taken[child.Key] = true
	}
	for _, source := range sources {
		if source.Kind != Map {
			return errorAt(source.Line, "not valid YAML: << takes a map or a list of maps")
		}
		for _, child := range source.Children {
			if !taken[child.Key] {
				taken[child.Key] = true
				n.Children = append(n.Children, child)
			}
		}
	}
	return nil
}

// classify types a scalar as kubectl does, by YAML 1.1.
func classify(y *yaml.Node) (kind Kind, literal string) {
	if y.Style == 0 || y.Tag == "!!bool" {
		switch y.Value {
		case "true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On", "ON":
			return Bool, "true"
		case "false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off", "OFF":
			return Bool, "false"
		}
	}
	switch y.Tag {
	case "!!null":
		return Null, ""
	case "!!int", "!!float":
		var f float64
		if y.Decode(&f) == nil && !math.IsInf(f, 0) && !math.IsNaN(f) {
			return Number, numberLiteral(f)
		}
	}
	return String, ""
}
