// Package tree reads YAML and JSON, however it was saved, into plain trees that
// know their lines. It holds the limits on what is read, and knows nothing of
// Kubernetes but the way in which kubectl reads a YAML scalar.
package tree

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
)

// Kind is the type of a value, as JSON has them.
type Kind uint8

// The kinds of value.
const (
	Null Kind = iota
	Bool
	Number
	String
	List
	Map
)

// Node is a value. Aliases and merge keys are already expanded, so no two Nodes
// share children.
type Node struct {
	Kind Kind
	Line int    // of the key, if it has one
	Key  string // set in a Map, which keeps its order and its repeated keys
	Text string // a scalar as it was written, without quotes
	// Children are the entries of a List or Map.
	Children []Node

	literal string // a Bool or Number in JSON's spelling
}

// Get returns a Map's last entry for the key. It is nil if there is none, or if
// n is nil or no Map.
func (n *Node) Get(key string) *Node {
	if n == nil || n.Kind != Map {
		return nil
	}
	for i := range slices.Backward(n.Children) {
		if n.Children[i].Key == key {
			return &n.Children[i]
		}
	}
	return nil
}

// TextOf returns the text of a Map's entry, or nothing.
func (n *Node) TextOf(key string) string {
	if child := n.Get(key); child != nil {
		return child.Text
	}
	return ""
}

// Error is a reason why the input cannot be read.
type Error struct {
	Source  string
	Line    int // zero if no one line is at fault
	Message string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Source + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.Source, e.Line, e.Message)
}

func errorAt(line int, format string, args ...any) *Error {
	return &Error{Line: line, Message: fmt.Sprintf(format, args...)}
}

// Documents yields the documents of data that are not empty, one at a time so
// that a long stream takes little memory. An error is an *Error, and is the last
// thing yielded. source is what it calls the input.
func Documents(source string, data []byte) iter.Seq2[*Node, error] {
	return func(yield func(*Node, error) bool) {
		err := parse(data, func(n *Node) bool { return n.Kind == Null || yield(n, nil) })
		if err != nil {
			err.Source = source
			yield(nil, err)
		}
	}
}

func parse(data []byte, yield func(*Node) bool) *Error {
	text, err := normalize(data)
	if err != nil {
		return err
	}
	parts, err := split(text)
	if err != nil {
		return err
	}
	reader := yamlReader{aliasBudget: maxAliasBytes}
	for _, p := range parts {
		documents, err := reader.read(p)
		if err != nil {
			return err
		}
		for i := range documents {
			if !yield(&documents[i]) {
				return nil
			}
		}
	}
	return nil
}

// part is the text between two document markers. It holds several documents if
// they are JSON.
type part struct {
	text []byte
	line int
}

// split cuts text at its document markers, which YAML allows nowhere else at the
// start of a line, and refuses what would take too much memory to parse.
func split(text []byte) ([]part, *Error) {
	var parts []part
	start, offset, number, entries, first := 0, 0, 0, 0, 1
	for line := range bytes.Lines(text) {
		number++
		directive := bytes.HasPrefix(line, []byte("%YAML "))
		if directive || isMarker(line, "---") || isMarker(line, "...") {
			if len(parts) == maxDocuments {
				return nil, errorAt(number, "more than %d documents, which is the limit: split the file", maxDocuments)
			}
			parts = append(parts, part{text[start:offset], first})
			start, first, entries = offset+len("---"), number, 0
			if directive {
				start, first = offset+len(line), number+1
			}
		}
		offset += len(line)
		if entries += countEntries(line); entries > maxEntries {
			return nil, errorAt(number, "a document has more than %d entries, which is the limit: split it with ---", maxEntries)
		}
	}
	return append(parts, part{text[start:], first}), nil
}

func isMarker(line []byte, marker string) bool {
	rest, ok := bytes.CutPrefix(line, []byte(marker))
	return ok && (len(rest) == 0 || rest[0] == '\n' || rest[0] == ' ' || rest[0] == '\t')
}
