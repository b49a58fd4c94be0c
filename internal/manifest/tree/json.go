package tree

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
)

var jsonStart = regexp.MustCompile(`^\s*(\[\s*)*\{\s*["}]`)

// jsonReader exists because JSON is not quite YAML: values may follow one another
// with nothing between, and strings may hold surrogate pairs.
type jsonReader struct {
	decoder *json.Decoder
	text    []byte
	offset  int // line is the line of this offset
	line    int
}

func readJSON(p part) ([]Node, *Error) {
	r := jsonReader{decoder: json.NewDecoder(bytes.NewReader(p.text)), text: p.text, line: p.line}
	r.decoder.UseNumber()
	var documents []Node
	for len(bytes.TrimLeft(p.text[r.offset:], " \t\n")) > 0 {
		n, err := r.value(0)
		if err != nil {
			return nil, err
		}
		if n.Kind != Map && n.Kind != List {
			return nil, errorAt(n.Line, "not valid JSON: a value stands outside any object")
		}
		documents = append(documents, n)
	}
	return documents, nil
}

func (r *jsonReader) token() (json.Token, *Error) {
	token, err := r.decoder.Token()
	end := int(r.decoder.InputOffset())
	r.line += bytes.Count(r.text[r.offset:end], []byte("\n"))
	r.offset = end
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errorAt(r.line, "not valid JSON: it is cut short")
	case err != nil:
		return nil, errorAt(r.line, "not valid JSON: %v", err)
	}
	return token, nil
}

func (r *jsonReader) value(depth int) (Node, *Error) {
	token, err := r.token()
	if err != nil {
		return Node{}, err
	}
	n := Node{Line: r.line}
	switch t := token.(type) {
	case string:
		n.Kind, n.Text = String, t
	case json.Number:
		n.Kind, n.Text, n.literal = Number, t.String(), t.String()
		if f, err := t.Float64(); err == nil {
			n.literal = numberLiteral(f)
		}
	case bool:
		n.Kind, n.Text, n.literal = Bool, strconv.FormatBool(t), strconv.FormatBool(t)
	case json.Delim:
		n.Kind = List
		if t == '{' {
			n.Kind = Map
		}
		err = r.children(&n, depth)
	}
	return n, err
}

func (r *jsonReader) children(n *Node, depth int) *Error {
	if depth == maxDepth {
		return tooDeep(n.Line)
	}
	for r.decoder.More() {
		child, err := r.value(depth + 1)
		if err == nil && n.Kind == Map {
			key := child
			child, err = r.value(depth + 1)
			child.Key, child.Line = key.Text, key.Line
		}
		if err != nil {
			return err
		}
		n.Children = append(n.Children, child)
	}
	_, err := r.token()
	return err
}

// numberLiteral spells 80.0 as 80, which is what kubectl sends.
func numberLiteral(f float64) string { return strconv.FormatFloat(f, 'g', 17, 64) }

// AppendJSON appends n as compact JSON.
func (n *Node) AppendJSON(b []byte) []byte {
	switch n.Kind {
	case Null:
		return append(b, "null"...)
	case Bool, Number:
		return append(b, n.literal...)
	case String:
		return appendString(b, n.Text)
	}
	brackets := "[]"
	if n.Kind == Map {
		brackets = "{}"
	}
	b = append(b, brackets[0])
	for i := range n.Children {
		if i > 0 {
			b = append(b, ',')
		}
		if n.Kind == Map {
			b = append(appendString(b, n.Children[i].Key), ':')
		}
		b = n.Children[i].AppendJSON(b)
	}
	return append(b, brackets[1])
}

func appendString(b []byte, s string) []byte {
	quoted, _ := json.Marshal(s) // every string has a JSON form
	return append(b, quoted...)
}
