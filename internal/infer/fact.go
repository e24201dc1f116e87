package infer

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// Beyond these bounds, sizes, ranks and the contents of integer vectors count as unknown.
const (
	maxSize = 1 << 40
	maxRank = 64
	maxInts = 64
)

// dim is a size, or an element of a small integer tensor. The zero dim is unknown.
type dim struct {
	known bool
	size  int
	// Unknown dims with the same id, other than 0, are equal.
	id     int
	symbol string
}

func fixed(size int) dim { return dim{known: true, size: size} }

func fixedAll(sizes []int) []dim {
	dims := make([]dim, len(sizes))
	for i, size := range sizes {
		dims[i] = fixed(size)
	}
	return dims
}

// unknowns returns the shape of a rank, where -1 is unknown.
func unknowns(rank int) []dim {
	if rank < 0 || rank > maxRank {
		return nil
	}
	return make([]dim, rank)
}

func (d dim) value() (int, bool) { return d.size, d.known }

func (d dim) is(size int) bool { return d.known && d.size == size }

func (d dim) equals(e dim) bool { return d.known && e.is(d.size) || d.id != 0 && d.id == e.id }

func (d dim) small() bool { return d.known && -maxSize <= d.size && d.size <= maxSize }

func (d dim) plus(e dim) dim {
	switch {
	case d.is(0):
		return e
	case e.is(0):
		return d
	case d.small() && e.small():
		return fixed(d.size + e.size)
	}
	return dim{}
}

func (d dim) times(e dim) dim {
	switch {
	case d.is(1):
		return e
	case e.is(1):
		return d
	case d.small() && e.small() && (e.size == 0 || max(d.size, -d.size) <= maxSize/max(e.size, -e.size)):
		return fixed(d.size * e.size)
	}
	return dim{}
}

// over divides exactly.
func (d dim) over(e dim) dim {
	switch {
	case e.is(1):
		return d
	case d.known && e.known && e.size > 0 && d.size%e.size == 0:
		return fixed(d.size / e.size)
	}
	return dim{}
}

func product(dims []dim) dim {
	p := fixed(1)
	for _, d := range dims {
		p = p.times(d)
	}
	return p
}

// numbers returns the dims' values, if there is a list and all are known.
func numbers(dims []dim) ([]int, bool) {
	values := make([]int, len(dims))
	for i, d := range dims {
		if values[i] = d.size; !d.known {
			return nil, false
		}
	}
	return values, dims != nil
}

// fact is what is known of one value. Its slices are never written to once it is made.
type fact struct {
	elem  tensor.DType
	shape []dim // nil when the rank is unknown
	ints  []dim // the elements of a small integer scalar or vector, or nil
	// item is the element type of the tensors in a sequence.
	item tensor.DType
}

func isIndexType(t tensor.DType) bool { return t == tensor.Int64 || t == tensor.Int32 }

func factOf(t *tensor.Tensor) fact {
	x := fact{elem: t.Type, shape: fixedAll(t.Shape)}
	if isIndexType(t.Type) && t.Rank() <= 1 && t.Len() <= maxInts {
		x.ints = fixedAll(t.Ints())
	}
	return x
}

func (x fact) rank() int {
	if x.shape == nil {
		return -1
	}
	return len(x.shape)
}

// axis counts a negative axis from the end, and reports whether x is known to have it.
func (x fact) axis(axis int) (int, bool) {
	if axis < 0 {
		axis += len(x.shape)
	}
	return axis, 0 <= axis && axis < len(x.shape)
}

// axes is axis for a list, as a set.
func (x fact) axes(list []int) (map[int]bool, bool) {
	set := map[int]bool{}
	for _, a := range list {
		axis, ok := x.axis(a)
		if !ok || set[axis] {
			return nil, false
		}
		set[axis] = true
	}
	return set, x.shape != nil
}

func (x fact) dim(axis int) dim {
	if axis, ok := x.axis(axis); ok {
		return x.shape[axis]
	}
	return dim{}
}

// with returns x's shape with one axis replaced.
func (x fact) with(axis int, d dim) []dim {
	axis, ok := x.axis(axis)
	if !ok {
		return nil
	}
	shape := slices.Clone(x.shape)
	shape[axis] = d
	return shape
}

func (x fact) toType() ir.Type {
	t := ir.Type{Elem: x.elem, Inferred: true}
	if x.shape != nil {
		t.Shape = make([]ir.Dim, len(x.shape))
	}
	for i, d := range x.shape {
		if t.Shape[i] = (ir.Dim{Size: -1, Symbol: d.symbol}); d.known {
			t.Shape[i].Size = d.size
		}
	}
	return t
}

// join returns the dims of all parts as a shape of known rank.
func join(parts ...[]dim) []dim { return append([]dim{}, slices.Concat(parts...)...) }

// broadcast applies NumPy's rule.
func broadcast(a, b []dim) []dim {
	if a == nil || b == nil {
		return nil
	}
	if len(a) < len(b) {
		a, b = b, a
	}
	out := slices.Clone(a)
	for i, e := range b {
		switch d := &out[len(a)-len(b)+i]; {
		case e.is(1) || d.equals(e):
		case d.is(1) || e.known:
			*d = e
		case !d.known:
			*d = either(*d, e)
		}
	}
	return out
}

// either describes a size that is one of two.
func either(d, e dim) dim {
	switch {
	case d.equals(e):
		return d
	case d.symbol == e.symbol:
		return dim{symbol: d.symbol}
	}
	return dim{}
}
