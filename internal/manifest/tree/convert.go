package tree

import (
	"math"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// converter makes Nodes of the parser's nodes, for all sections of one input.
type converter struct {
	section     section
	aliasBudget int
}

func (c *converter) convert(y *yaml.Node, depth int, inAlias bool) (n *Node, err error) {
	n = &Node{Position: c.section.position(y.Line)}
	if inAlias {
		if c.aliasBudget -= nodeBytes + len(y.Value); c.aliasBudget < 0 {
			return nil, n.Errorf("aliases expand to more than %d MiB, which is the limit", maxAliasBytes>>20)
		}
	}
	switch {
	case y.Kind == yaml.AliasNode:
		return c.convert(y.Alias, depth, true)
	case y.Kind == yaml.ScalarNode:
		if n.Kind, n.Literal = classify(y); n.Kind != Null {
			n.Text = y.Value
		}
		return n, nil
	case depth == maxDepth: // also ends an alias that contains itself
		return nil, n.Errorf("nested more than %d levels deep, which is the limit", maxDepth)
	}
	n.Kind, n.Literal, n.Children = List, "[]", make([]*Node, len(y.Content))
	for i, item := range y.Content {
		if n.Children[i], err = c.convert(item, depth+1, inAlias); err != nil {
			return nil, err
		}
		n.Children[i].Key, n.Children[i].Parent = strconv.Itoa(i), n
	}
	if y.Kind == yaml.MappingNode {
		n.Kind, n.Literal = Map, "{}"
		n.Children, err = mapEntries(y, n.Children)
	}
	return n, err
}

// mapEntries pairs the keys and values of the map y, which alternate in content, and
// adds the entries of "<<" keys. The map's own entries win, then the earlier source.
func mapEntries(y *yaml.Node, content []*Node) ([]*Node, error) {
	var entries, sources []*Node
	taken := map[string]bool{}
	for i := 0; i+1 < len(content); i += 2 {
		switch key, value := content[i], content[i+1]; {
		case key.Kind == Map || key.Kind == List:
			return nil, key.Errorf("a key is not text: is this a template that has not been rendered?")
		case y.Content[i].Tag != "!!merge":
			value.Key, value.Position = key.Text, key.Position
			entries, taken[key.Text] = append(entries, value), true
		case value.Kind == List:
			sources = append(sources, value.Children...)
		default:
			sources = append(sources, value)
		}
	}
	for _, source := range sources {
		if source.Kind != Map {
			return nil, source.Errorf("not valid YAML: << takes a map or a list of maps")
		}
		for _, entry := range source.Children {
			if !taken[entry.Key] {
				entry.Parent = content[0].Parent
				entries, taken[entry.Key] = append(entries, entry), true
			}
		}
	}
	return entries, nil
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
	switch y.ShortTag() {
	case "!!null":
		return Null, ""
	case "!!int", "!!float":
		var f float64
		if y.Decode(&f) == nil && !math.IsInf(f, 0) && !math.IsNaN(f) {
			return Number, strconv.FormatFloat(f, 'g', 17, 64) // 80.0 becomes 80, which is what kubectl sends
		}
	}
	return String, ""
}
