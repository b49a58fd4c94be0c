package manifest

import (
	"regexp"

	"github.com/portico-proxy/portico/internal/manifest/tree"
)

// The limits on the objects of our kinds, beyond package tree's on their text: an
// empty map of two bytes can stand for a struct of hundreds. docs/files.md states them.
const (
	maxObjectValues = 100_000
	maxFileValues   = 2_500_000
)

// How much is said of one file, and of one Service. More helps nobody.
const (
	maxWarnings = 100
	maxFaults   = 10
)

// admit counts an object against the limits.
func (f *file) admit(n *tree.Node) error {
	values := countValues(n)
	if values > maxObjectValues {
		return f.errorf(n, "an object has more than %d values, which is the limit", maxObjectValues)
	}
	if f.values += values; f.values > maxFileValues {
		return f.errorf(n, "the objects have more than %d values, which is the limit: split the file", maxFileValues)
	}
	return nil
}

func countValues(n *tree.Node) int {
	count := 1
	for i := range n.Children {
		count += countValues(&n.Children[i])
	}
	return count
}

var vastNumber = regexp.MustCompile(`^\s*[-+]?([0-9.]{100}|[0-9.]*[eE][-+]?[0-9]{4,}\s*$)`)

// dropVastNumbers blanks the likes of 1e-999999999 in a Pod or Node, which as a
// resource quantity would be worked out to the last digit. Portico reads no quantity.
func dropVastNumbers(n *tree.Node) {
	if n == nil {
		return
	}
	if vastNumber.MatchString(n.Text) {
		n.Kind = tree.Null
	}
	for i := range n.Children {
		dropVastNumbers(&n.Children[i])
	}
}
