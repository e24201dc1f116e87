package ir

import (
	"bytes"
	"reflect"
	"slices"
)

// SameAs reports whether two models without functions have the same opsets, nodes, names and constants, in the same
// order. They then compute the same bits. Metadata and unread initializers do not count.
func (m *Model) SameAs(other *Model) bool {
	return len(m.Functions)+len(other.Functions) == 0 && reflect.DeepEqual(m.Opsets, other.Opsets) && sameGraph(m.Graph, other.Graph)
}

func sameGraph(a, b *Graph) bool {
	return sameValues(a.inputs, b.inputs) && sameValues(a.outputs, b.outputs) &&
		slices.EqualFunc(slices.Collect(a.Nodes()), slices.Collect(b.Nodes()), sameNode)
}

func sameNode(a, b *Node) bool {
	return a.FullOp() == b.FullOp() && sameValues(a.inputs, b.inputs) && sameValues(a.outputs, b.outputs) &&
		slices.EqualFunc(a.Attrs, b.Attrs, sameAttr) && slices.EqualFunc(a.Subgraphs(), b.Subgraphs(), sameGraph)
}

// sameAttr leaves the contents of graphs to its caller.
func sameAttr(a, b Attr) bool {
	switch a.Value.(type) {
	case *Graph, []*Graph:
		return a.Name == b.Name
	}
	return a.Name == b.Name && reflect.DeepEqual(a.Value, b.Value)
}

func sameValues(a, b []*Value) bool {
	return slices.EqualFunc(a, b, func(v, w *Value) bool {
		if v == nil || w == nil {
			return v == w
		}
		x, y := v.Const, w.Const
		return v.Name == w.Name && v.Default == w.Default &&
			(x == y || x != nil && y != nil && x.Type == y.Type && slices.Equal(x.Shape, y.Shape) && bytes.Equal(x.Bytes, y.Bytes) && x.Items == nil && y.Items == nil)
	})
}
