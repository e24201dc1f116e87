package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

// maxValues and maxDepth bound what aliases may expand to.
const (
	maxValues = 1_000_000
	maxDepth  = 100
)

// node is a YAML value with its aliases expanded, which remembers its file through merges.
type node struct {
	Place
	kind   yaml.Kind
	scalar *yaml.Node
	items  []*node
	fields []field
}

type field struct {
	Place
	key   string
	value *node
}

func (n *node) get(key string) *node {
	for _, f := range n.fields {
		if f.key == key {
			return f.value
		}
	}
	return nil
}

func (n *node) isNull() bool { return n.kind == yaml.ScalarNode && n.scalar.ShortTag() == "!!null" }

func parse(file string, data []byte) (*node, error) {
	var doc, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s is empty", file)
	} else if err != nil && strings.Contains(err.Error(), "cannot start any token") {
		return nil, fmt.Errorf("%s: %w, such as a tab in place of spaces, or a backquote", file, err)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if err := decoder.Decode(&second); !errors.Is(err, io.EOF) && (err != nil || second.Content[0].ShortTag() != "!!null") {
		return nil, fmt.Errorf("%s holds more than one YAML document", file)
	}
	return (&expander{file: file}).expand(doc.Content[0], 0)
}

type expander struct {
	file   string
	values int
}

func (e *expander) expand(y *yaml.Node, depth int) (*node, error) {
	n := &node{Place: Place{e.file, y.Line, y.Column}, kind: y.Kind, scalar: y}
	if e.values++; e.values > maxValues || depth > maxDepth {
		return nil, n.Errorf("the file expands to more than %d values or %d levels", maxValues, maxDepth)
	}
	if y.Kind == yaml.AliasNode {
		return e.expand(y.Alias, depth+1)
	}
	for _, child := range y.Content {
		item, err := e.expand(child, depth+1)
		if err != nil {
			return nil, err
		}
		n.items = append(n.items, item)
	}
	if y.Kind == yaml.MappingNode {
		return n, n.pairUp()
	}
	return n, nil
}

// pairUp turns a mapping's alternating keys and values into fields, honouring the merge key "<<".
func (n *node) pairUp() error {
	var inherited []field
	seen := map[string]bool{}
	for pair := range slices.Chunk(n.items, 2) {
		key, value := pair[0].scalar.Value, pair[1]
		switch {
		case pair[0].scalar.ShortTag() == "!!merge":
			for _, source := range append([]*node{value}, value.items...) {
				inherited = append(inherited, source.fields...)
			}
		case seen[key]:
			return pair[0].Errorf("the key %q is given twice", key)
		default:
			seen[key] = true
			n.fields = append(n.fields, field{pair[0].Place, key, value})
		}
	}
	for _, f := range inherited {
		if !seen[f.key] {
			seen[f.key] = true
			n.fields = append(n.fields, f)
		}
	}
	n.items = nil
	return nil
}
