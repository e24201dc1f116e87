// Package infer works out element types and shapes without running a model.
//
// It trusts the model's inputs and constants. Types that a file declares for other values are often stale,
// so they only fill gaps, and are replaced where they contradict what follows from the graph.
package infer

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// Types fills in Value.Type throughout m. What cannot be known is left unknown.
func Types(m *ir.Model) { Run(m) }

// Run is Types, and returns all that was learnt.
func Run(m *ir.Model) *Facts {
	f := New(m)
	f.graph(m.Graph)
	return f
}

// OnFeed returns a copy of m with the shapes that follow from one feed, and none that the file declares.
func OnFeed(m *ir.Model, feed []*tensor.Tensor) *ir.Model {
	m = m.Clone()
	for v := range m.Values() {
		if !v.IsConst() {
			v.Type.Shape = nil
		}
	}
	for i, v := range m.Graph.Feeds() {
		v.Type.Shape = make([]ir.Dim, feed[i].Rank())
		for axis, size := range feed[i].Shape {
			v.Type.Shape[axis].Size = size
		}
	}
	Types(m)
	return m
}

// Facts holds what is known of each value.
type Facts struct {
	opset   int
	values  map[*ir.Value]fact
	unknown int // the number of unknown sizes told apart so far
}

// New returns facts to be built up with Node.
func New(m *ir.Model) *Facts {
	return &Facts{opset: m.Opsets.Version(""), values: make(map[*ir.Value]fact, m.Graph.Len())}
}

func (f *Facts) graph(g *ir.Graph) {
	for _, v := range g.Initializers() {
		record(v, f.of(v))
	}
	for n := range g.Nodes() {
		f.Node(n)
	}
}

// Node infers the outputs of n, and its subgraphs, from what is known of its inputs.
func (f *Facts) Node(n *ir.Node) {
	c := &call{Node: n, facts: f, out: make([]fact, max(len(n.Outputs()), 3))}
	if r, ok := rules[n.FullOp()]; ok {
		r(c)
	} else {
		c.enterSubgraphs(nil)
	}
	for i, v := range n.Outputs() {
		if v != nil {
			f.settle(v, c.out[i], len(n.Subgraphs()) == 0)
		}
	}
}

// settle completes a fact from v's declared type, and records it.
func (f *Facts) settle(v *ir.Value, x fact, trustRank bool) {
	if !v.Type.Inferred {
		if x.elem == tensor.Undefined {
			x.elem = v.Type.Elem
		}
		if x.shape == nil && trustRank {
			x.shape = unknowns(v.Type.Rank())
		}
	}
	x.shape = slices.Clone(x.shape)
	for i, d := range x.shape {
		if d.size < 0 || d.size > maxSize {
			d = dim{}
		}
		x.shape[i] = f.distinguish(d)
	}
	if x.rank() > maxRank {
		x.shape = nil
	}
	if count, ok := product(x.shape).value(); x.rank() < 0 || x.rank() > 1 || !ok || count != len(x.ints) {
		x.ints = nil
	}
	f.values[v] = x
	record(v, x)
}

// distinguish gives an unknown size an identity, by which it is recognised wherever it is passed on.
func (f *Facts) distinguish(d dim) dim {
	if !d.known && d.id == 0 {
		f.unknown++
		d.id = f.unknown
	}
	return d
}

func (f *Facts) of(v *ir.Value) fact {
	if v == nil {
		return fact{}
	}
	if v.IsConst() {
		return factOf(v.Const)
	}
	x, ok := f.values[v]
	if !ok && v.Producer() == nil {
		x = fact{elem: v.Type.Elem, shape: unknowns(v.Type.Rank())}
		for i, d := range v.Type.Shape {
			// Exporters reuse a symbol for sizes that differ, so each axis gets its own identity.
			if x.shape[i] = f.distinguish(dim{symbol: d.Symbol}); d.Size >= 0 && d.Size <= maxSize {
				x.shape[i] = fixed(d.Size)
			}
		}
		f.values[v] = x
	}
	return x
}

// record writes x into v.Type, keeping a declared type that agrees with it.
func record(v *ir.Value, x fact) {
	t, old := x.toType(), v.Type
	switch {
	case old.Opaque != nil:
	case old.Inferred || old.Elem == tensor.Undefined || contradicts(old, t):
		v.Type = t
	case old.Shape == nil:
		v.Type.Shape = t.Shape
	case t.Shape != nil && !v.IsOutput():
		v.Type.Shape = slices.Clone(old.Shape)
		for i, d := range t.Shape {
			if d.Size >= 0 {
				v.Type.Shape[i] = d
			}
		}
	}
}

func contradicts(a, b ir.Type) bool {
	agree := func(x, y ir.Dim) bool { return x.Size < 0 || y.Size < 0 || x.Size == y.Size }
	return a.Elem != b.Elem || a.Shape != nil && b.Shape != nil && !slices.EqualFunc(a.Shape, b.Shape, agree)
}

// Count returns the number of v's elements, if that is fixed.
func (f *Facts) Count(v *ir.Value) (int, bool) {
	x := f.of(v)
	count, ok := product(x.shape).value()
	return count, ok && x.shape != nil
}

// Sizes returns the shape of a value whose Count is fixed.
func (f *Facts) Sizes(v *ir.Value) []int {
	sizes, _ := numbers(f.of(v).shape)
	return sizes
}

// SameShape reports whether a and b have the same shape on every run.
func (f *Facts) SameShape(a, b *ir.Value) bool {
	x, y := f.of(a), f.of(b)
	return x.shape != nil && y.shape != nil && slices.EqualFunc(x.shape, y.shape, dim.equals)
}

// Constant returns the content of a value that is computed from fixed sizes alone, and otherwise nil.
func (f *Facts) Constant(v *ir.Value) *tensor.Tensor {
	x := f.of(v)
	values, ok := numbers(x.ints)
	if !ok || !isIndexType(x.elem) {
		return nil
	}
	return tensor.Cast(tensor.Of(int64s(values), f.Sizes(v)...), x.elem)
}

// ReshapeTarget returns constants that can replace the computed second input of a Reshape, or nil.
// A size that is the input's own on that axis becomes 0.
func (f *Facts) ReshapeTarget(reshape *ir.Node) []int64 {
	x, target := f.of(reshape.Input(0)), f.of(reshape.Input(1)).ints
	out := make([]int, len(target))
	computed, open := false, 0 // open counts the sizes that are not fixed and positive
	for i, d := range target {
		switch {
		case d.known:
			out[i] = d.size
		case !d.equals(x.dim(i)):
			out[i], computed = -1, true
		}
		if out[i] <= 0 {
			open++
		}
	}
	// A new -1 cannot be resolved beside another, nor beside a size that may turn out to be 0.
	if target == nil || reshape.Int("allowzero", 0) != 0 || computed && open > 1 {
		return nil
	}
	return int64s(out)
}

func int64s(list []int) []int64 {
	out := make([]int64, len(list))
	for i, v := range list {
		out[i] = int64(v)
	}
	return out
}
