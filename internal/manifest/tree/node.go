// Package tree reads YAML and JSON into trees whose values know their file and
// line. It holds the limits on the text, and knows nothing of Kubernetes but the
// way in which kubectl reads a YAML scalar.
package tree

import (
	"fmt"
	"slices"
)

// Position is a line of an input.
type Position struct {
	Source string
	Line   int
}

func (p Position) String() string { return fmt.Sprintf("%s:%d", p.Source, p.Line) }

// Error is a mistake at a position.
type Error struct {
	Position Position
	Message  string
}

func (e Error) Error() string { return e.Position.String() + ": " + e.Message }

// Errorf returns an Error at the position.
func (p Position) Errorf(format string, args ...any) Error {
	return Error{p, fmt.Sprintf(format, args...)}
}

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

// Node is a value. Aliases and merge keys are already expanded.
type Node struct {
	Position // of the key, if it has one
	Kind     Kind
	Key      string // in a List, the index
	Text     string // a scalar as it was written, without quotes
	Literal  string // a Bool or Number as JSON spells it; "[]" for a List and "{}" for a Map
	Parent   *Node
	Children []*Node // a Map keeps its order and its repeated keys
}

// Has reports whether n is a Map with the key.
func (n *Node) Has(key string) bool {
	return n.Kind == Map && slices.ContainsFunc(n.Children, func(child *Node) bool { return child.Key == key })
}

// Get returns a Map's last entry for the key, or else a Null at n's position.
func (n *Node) Get(key string) *Node {
	for _, child := range slices.Backward(n.Children) {
		if n.Kind == Map && child.Key == key {
			return child
		}
	}
	return &Node{Position: n.Position, Key: key, Parent: n}
}
