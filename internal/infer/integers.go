package infer

import (
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// These operators carry the contents of small integer tensors, so that computed shapes are understood.
func init() {
	register("Identity", func(c *call) { c.out[0] = c.in(0) })
	register("Constant", func(c *call) {
		if t := c.ConstantValue(); t != nil {
			c.out[0] = factOf(t)
		}
	})
	register("Cast", cast(stated("to", always(tensor.Undefined))))
	register("CastLike", cast(like(1)))
	register("Shape", shapeOf)
	register("Size", func(c *call) {
		if c.out[0] = (fact{elem: tensor.Int64, shape: []dim{}}); c.in(0).shape != nil {
			c.out[0].ints = []dim{product(c.in(0).shape)}
		}
	})
	register("Add", arithmetic(dim.plus))
	register("Sub", arithmetic(func(d, e dim) dim { return d.plus(e.times(fixed(-1))) }))
	register("Mul", arithmetic(dim.times))
	register("Div", arithmetic(dim.over))
	register("Gather", gather)
	register("Concat", concat)
	register("Slice", slice)
	register("Reshape", keepingInts(reshape))
	register("Squeeze", keepingInts(squeeze))
	register("Unsqueeze", keepingInts(unsqueeze))
	register("ConstantOfShape", func(c *call) {
		c.out[0] = fact{elem: tensor.Float32, shape: c.sizes(0)}
		if t := ir.AttrOr[*tensor.Tensor](c.Node, "value", nil); t != nil {
			c.out[0].elem = t.Type
		}
	})
}

func keepingInts(shape shapeRule) rule {
	return func(c *call) { c.out[0] = fact{elem: c.in(0).elem, shape: shape(c), ints: c.in(0).ints} }
}

func cast(elem elemRule) rule {
	return func(c *call) {
		x, to := c.in(0), elem(c)
		wraps := to == tensor.Int32 && slices.ContainsFunc(x.ints, overflowsInt32)
		if c.out[0] = (fact{elem: to, shape: x.shape}); isIndexType(to) && !wraps {
			c.out[0].ints = x.ints
		}
	}
}

func overflowsInt32(d dim) bool { return d.size < math.MinInt32 || d.size > math.MaxInt32 }

func shapeOf(c *call) {
	x := c.in(0)
	if c.out[0] = (fact{elem: tensor.Int64, shape: unknowns(1)}); x.shape != nil {
		first, count := span(c.Int("start", 0), c.Int("end", x.rank()), 1, x.rank())
		c.out[0].shape, c.out[0].ints = []dim{fixed(count)}, x.shape[first:][:count]
	}
}

func arithmetic(op func(d, e dim) dim) rule {
	return func(c *call) {
		gives(broadcastAll, common(0))(c)
		a, b := c.in(0).ints, c.in(1).ints
		if len(a) == 0 || len(b) == 0 {
			return
		}
		ints := make([]dim, max(len(a), len(b)))
		for i := range ints {
			ints[i] = op(a[i%len(a)], b[i%len(b)])
		}
		if c.out[0].elem == tensor.Int64 || !slices.ContainsFunc(ints, overflowsInt32) {
			c.out[0].ints = ints
		}
	}
}

func gather(c *call) {
	x, indices := c.in(0), c.in(1)
	c.out[0].elem = x.elem
	if axis, ok := x.axis(c.Int("axis", 0)); ok && indices.shape != nil {
		c.out[0].shape = join(x.shape[:axis], indices.shape, x.shape[axis+1:])
	}
	if list, ok := numbers(indices.ints); ok && x.ints != nil {
		for _, i := range list {
			c.out[0].ints = append(c.out[0].ints, fact{shape: x.ints}.dim(i))
		}
	}
}

func concat(c *call) {
	out := fact{elem: common(0)(c)}
	axis, total := c.Int("axis", 0), fixed(0)
	for i := range c.Inputs() {
		x := c.in(i)
		total = total.plus(x.dim(axis))
		// Runtimes pass over an empty input whatever its other sizes, so it says nothing of them.
		if out.shape == nil && !x.dim(axis).is(0) {
			out.shape = x.shape
		}
		if length := c.length(i); length >= 0 && len(out.ints)+length <= maxInts {
			out.ints = append(out.ints, c.sizes(i)...)
		}
	}
	out.shape = out.with(axis, total)
	c.out[0] = out
}

// span clamps a slice of an axis as ONNX does, and returns its first index and its length.
func span(start, end, step, size int) (first, count int) {
	clamp := func(i, lo, hi int) int {
		if i < 0 {
			i += size
		}
		return min(max(i, lo), hi)
	}
	if step > 0 {
		first = clamp(start, 0, size)
		step = min(step, size+1)
		return first, max(0, clamp(end, 0, size)-first+step-1) / step
	}
	first = clamp(start, 0, size-1)
	step = -max(step, -size-1)
	return first, max(0, first-clamp(end, -1, size-1)+step-1) / step
}

func slice(c *call) {
	x := c.in(0)
	c.out[0] = fact{elem: x.elem, shape: sameRank(c)}
	starts, startsKnown := c.list("starts", 1)
	ends, endsKnown := c.list("ends", 2)
	axes, axesKnown := c.list("axes", 3)
	steps, stepsKnown := c.list("", 4)
	if axesKnown && len(axes) == 0 {
		for i := range min(max(len(starts), c.length(1)), maxRank) {
			axes = append(axes, i)
		}
	}
	if _, ok := x.axes(axes); !ok || len(axes) == 0 {
		return
	}
	if stepsKnown && len(steps) == 0 {
		steps = slices.Repeat([]int{1}, len(axes))
	}
	known := startsKnown && endsKnown && len(starts) == len(axes) && len(ends) == len(axes) && len(steps) == len(axes)
	out := fact{elem: x.elem, shape: x.shape}
	for i, axis := range axes {
		d := x.dim(axis)
		// Runtimes disagree on a backward slice that ends at the largest integer.
		if !known || !d.known || steps[i] == 0 || steps[i] < 0 && ends[i] >= math.MaxInt32 {
			out.shape = out.with(axis, dim{})
			continue
		}
		first, count := span(starts[i], ends[i], steps[i], d.size)
		out.shape = out.with(axis, fixed(count))
		for j := 0; j < count && x.ints != nil; j++ {
			out.ints = append(out.ints, x.ints[first+j*steps[i]])
		}
	}
	c.out[0] = out
}
