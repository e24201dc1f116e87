package rewrite

import (
	"bytes"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

// Twin says how a constant holds the elements of the first one that has the same.
type Twin struct {
	First *ir.Value
	// Perm transposes First into the twin. It is nil when the elements are in the same order.
	Perm []int
}

// Twins holds each constant that has the elements of another, as they are or transposed, and that other too.
// Exporters and folding make such copies of tied weights, and of those that several branches read.
type Twins map[*ir.Value]Twin

const (
	// leastTwinBytes is more than the node that would stand for a copy.
	leastTwinBytes = 512
	// maxLookalikes bounds the comparisons for one constant, and maxPermutedRank the orders of axes to try in each.
	maxLookalikes   = 32
	maxPermutedRank = 5
)

// FindTwins compares the constants of all of m's graphs that have two axes or more.
func FindTwins(m *ir.Model) Twins {
	// No transposition moves the first element or the last.
	type look struct {
		elem        tensor.DType
		size        int
		first, last string
	}
	twins, seen := Twins{}, map[look][]*ir.Value{}
	for v := range m.Values() {
		if !v.IsConst() || v.Const.Rank() < 2 || len(v.Const.Bytes) < leastTwinBytes || v.Const.Type.Bits() < 8 || v.Sparse != nil {
			continue
		}
		data, width := v.Const.Bytes, v.Const.Type.Size()
		key := look{v.Const.Type, len(data), string(data[:width]), string(data[len(data)-width:])}
		if !twins.join(v, seen[key]) && len(seen[key]) < maxLookalikes {
			seen[key] = append(seen[key], v)
		}
		onnxio.Release(v.Const)
	}
	return twins
}

func (t Twins) join(v *ir.Value, others []*ir.Value) bool {
	for _, first := range others {
		perm, same := []int(nil), bytes.Equal(first.Const.Bytes, v.Const.Bytes)
		if !same {
			perm = findPerm(first.Const, v.Const, nil)
		}
		onnxio.Release(first.Const)
		if same || perm != nil {
			t[first], t[v] = Twin{First: first}, Twin{first, perm}
			return true
		}
	}
	return false
}

// findPerm completes a permutation that transposes from into to, or returns nil.
func findPerm(from, to *tensor.Tensor, perm []int) []int {
	if from.Rank() != to.Rank() || from.Rank() > maxPermutedRank {
		return nil
	}
	if len(perm) == from.Rank() {
		if transposes(from, to, perm) {
			return perm
		}
		return nil
	}
	for axis, size := range from.Shape {
		if size == to.Shape[len(perm)] && !slices.Contains(perm, axis) {
			if whole := findPerm(from, to, append(slices.Clip(perm), axis)); whole != nil {
				return whole
			}
		}
	}
	return nil
}

func transposes(from, to *tensor.Tensor, perm []int) bool {
	width, next := from.Type.Size(), 0
	// Tables of embeddings are large, and every plan looks for twins anew.
	switch swaps := slices.Equal(perm, []int{1, 0}); {
	case swaps && width == 4:
		return mirrors(tensor.Reinterpret[uint32](from.Bytes), tensor.Reinterpret[uint32](to.Bytes), from.Shape[0], from.Shape[1])
	case swaps && width == 1:
		return mirrors(from.Bytes, to.Bytes, from.Shape[0], from.Shape[1])
	}
	var walk func(axis, at int) bool
	walk = func(axis, at int) bool {
		if axis == len(perm) {
			next += width
			return bytes.Equal(from.Bytes[at:at+width], to.Bytes[next-width:next])
		}
		_, size, stride := from.Around(perm[axis])
		for i := range size {
			if !walk(axis+1, at+i*stride*width) {
				return false
			}
		}
		return true
	}
	return walk(0, 0)
}

// mirrors reports whether to is the transpose of the matrix from. It takes a few rows at a time, which stay in the cache.
func mirrors[T comparable](from, to []T, rows, columns int) bool {
	const band = 64
	for first := 0; first < rows; first += band {
		for column := range columns {
			at := first*columns + column
			for _, x := range to[column*rows:][first:min(first+band, rows)] {
				if x != from[at] {
					return false
				}
				at += columns
			}
		}
	}
	return true
}

// First returns the constant that stands for v and all its twins.
func (t Twins) First(v *ir.Value) *ir.Value {
	if twin, ok := t[v]; ok {
		return twin.First
	}
	return v
}

// Stride returns how far apart two neighbours along an axis of v lie in First(v).
func (t Twins) Stride(v *ir.Value, axis int) int {
	if twin := t[v]; twin.Perm != nil {
		v, axis = twin.First, twin.Perm[axis]
	}
	_, _, stride := v.Const.Around(axis)
	return stride
}

// isShared reports whether a weight has other readers, or twins, so that a changed copy would add to the file.
func (c *Context) isShared(v *ir.Value) bool {
	if c.twins == nil {
		c.twins = FindTwins(c.Model)
	}
	return c.twins[v].First != nil || v.NumUses() > 1
}

// StoreOnce keeps one of each set of twins, and computes the others from it by a Transpose or a Reshape, which a
// target folds as it loads. It leaves the constants that apart names.
func StoreOnce(c *Context, apart map[*ir.Value]bool) {
	twins, homes := FindTwins(c.Model), map[*ir.Value]*ir.Value{}
	fixed := func(v *ir.Value) bool { return apart[v] || v.IsOutput() || slices.Contains(v.Graph().Inputs(), v) }
	for _, v := range slices.Collect(c.Model.Values()) {
		twin, ok := twins[v]
		if !ok || twin.First == v || fixed(v) || fixed(twin.First) {
			continue
		}
		if homes[twin.First] == nil {
			homes[twin.First] = c.hoist(twin.First)
		}
		home := homes[twin.First]
		switch {
		case twin.Perm != nil:
			c.Derive(v, "Transpose", values(home), ir.Ints("perm", twin.Perm...))
		case slices.Equal(home.Const.Shape, v.Const.Shape):
			v.ReplaceUses(home)
		default:
			shape := v.Graph().AddInitializer(c.Names.Value(v.Name+"_shape"), sizes(v.Const.Shape))
			c.Derive(v, "Reshape", values(home, shape))
		}
	}
}

// hoist moves a constant to the main graph, where every branch can read it.
func (c *Context) hoist(v *ir.Value) *ir.Value {
	if v.Graph() == c.Model.Graph {
		return v
	}
	moved := c.Model.Graph.AddInitializer(c.Names.Value(v.Name), v.Const)
	v.ReplaceUses(moved)
	return moved
}

// Derive gives the readers of a constant the result of a new node instead, which must read only initializers.
func (c *Context) Derive(v *ir.Value, op string, inputs []*ir.Value, attrs ...ir.Attr) {
	n := ir.NewNode(c.Names.Fresh(v.Name+"_"+op), op, inputs, values(c.Names.Value(v.Name)), attrs...)
	v.ReplaceUses(v.Graph().InsertAfter(nil, n).Output(0))
}

func sizes(list []int) *tensor.Tensor {
	wide := make([]int64, len(list))
	for i, size := range list {
		wide[i] = int64(size)
	}
	return tensor.Vector(wide...)
}
