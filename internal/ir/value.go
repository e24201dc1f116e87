package ir

import (
	"slices"

	"qtool/internal/tensor"
)

// Value is a graph input, an initializer or a node's output.
type Value struct {
	Name string
	Type Type
	// Const holds an initializer's data.
	Const *tensor.Tensor
	// Default holds, in Const's place, the value of an input that a caller may leave out. Nothing may rely on it.
	Default *tensor.Tensor
	// Sparse is the form in which Const was stored, if it was sparse.
	Sparse *Sparse
	// Origin is set on a value that a rewrite rescaled.
	Origin *Origin
	// Extra and ConstExtra are the uninterpreted parts of its ValueInfoProto and TensorProto.
	Extra, ConstExtra []byte

	graph    *Graph
	producer *Node
	uses     []Use
	// exits counts the graph outputs that are this value.
	exits int
}

// Origin says that a value holds the user's value Name, multiplied by Scale and then shifted by Shift.
// Each has one element, or one for each index along Axis, which counts from the end when negative. Nil means none.
// Name is empty when the value has been changed in other ways too, and so stands for none of the user's.
type Origin struct {
	Name  string    `json:"name"`
	Axis  int       `json:"axis"`
	Scale []float32 `json:"scale,omitempty"`
	Shift []float32 `json:"shift,omitempty"`
}

// Type is what is known of a value before it is computed. The zero Type knows nothing.
type Type struct {
	Elem tensor.DType
	// Shape is nil when the rank is unknown, and empty for a scalar.
	Shape []Dim
	// Opaque is the encoded TypeProto of anything but a plain tensor.
	Opaque []byte
	// Inferred marks a type that follows from the graph. It is saved only for inputs and outputs.
	Inferred bool
	Extra    []byte
}

// Sparse is a tensor stored as its non-zero elements. It stands for Dense only, so it is void once a
// value holds another tensor.
type Sparse struct {
	Dense, Values, Indices    *tensor.Tensor
	ValuesExtra, IndicesExtra []byte
}

// Dim is one axis: a fixed size, or Size -1 with an optional symbol.
type Dim struct {
	Size   int
	Symbol string
	Extra  []byte
}

// TypeOf describes a tensor.
func TypeOf(t *tensor.Tensor) Type {
	shape := make([]Dim, t.Rank())
	for i, size := range t.Shape {
		shape[i].Size = size
	}
	return Type{Elem: t.Type, Shape: shape}
}

// Rank returns the number of axes, or -1 when it is unknown.
func (t Type) Rank() int {
	if t.Shape == nil {
		return -1
	}
	return len(t.Shape)
}

// Sizes returns the shape, if all of it is known.
func (t Type) Sizes() (sizes []int, known bool) {
	sizes = make([]int, len(t.Shape))
	for axis, d := range t.Shape {
		if sizes[axis] = d.Size; d.Size < 0 {
			return nil, false
		}
	}
	return sizes, t.Shape != nil
}

// Admits reports whether a tensor of the given shape fits what is known of t's.
func (t Type) Admits(shape []int) bool {
	return t.Shape == nil || slices.EqualFunc(t.Shape, shape, func(d Dim, size int) bool { return d.Size < 0 || d.Size == size })
}

// Use is one input of one node.
type Use struct {
	Node  *Node
	Index int
}

// Value returns what the input reads, or nil when it is left out or the node is nil.
func (u Use) Value() *Value {
	if u.Node == nil {
		return nil
	}
	return u.Node.Input(u.Index)
}

// Graph returns the graph that defines v. Nodes of its subgraphs may use v too.
func (v *Value) Graph() *Graph { return v.graph }

// Producer returns the node that computes v, or nil for an input, an initializer or a nil v.
func (v *Value) Producer() *Node {
	if v == nil {
		return nil
	}
	return v.producer
}

// Uses returns a copy of the list of node inputs that read v, those in subgraphs included.
func (v *Value) Uses() []Use { return slices.Clone(v.uses) }

// NumUses returns the number of node inputs that read v.
func (v *Value) NumUses() int { return len(v.uses) }

// IsOutput reports whether v is an output of any graph.
func (v *Value) IsOutput() bool { return v.exits > 0 }

// IsConst reports whether v is an initializer. It is false for a nil v.
func (v *Value) IsConst() bool { return v != nil && v.Const != nil }

// Unused reports whether nothing reads v.
func (v *Value) Unused() bool { return len(v.uses) == 0 && v.exits == 0 }

// SoleReader returns the node that alone reads v, once and in v's own graph, or nil.
func (v *Value) SoleReader() *Node {
	if len(v.uses) != 1 || v.exits > 0 || v.uses[0].Node.graph != v.graph {
		return nil
	}
	return v.uses[0].Node
}

// ReplaceUses makes every node that reads v read other. Graph outputs are left alone.
func (v *Value) ReplaceUses(other *Value) {
	for len(v.uses) > 0 && other != v {
		use := v.uses[len(v.uses)-1]
		use.Node.SetInput(use.Index, other)
	}
}

// addUse and dropUse take constant time, because one constant may have tens of thousands of readers.
func (v *Value) addUse(n *Node, index int) {
	n.slots[index] = len(v.uses)
	v.uses = append(v.uses, Use{n, index})
}

func (v *Value) dropUse(n *Node, index int) {
	slot, last := n.slots[index], v.uses[len(v.uses)-1]
	v.uses[slot] = last
	last.Node.slots[last.Index] = slot
	v.uses = v.uses[:len(v.uses)-1]
}
