package infer

import (
	"slices"

	"qtool/internal/tensor"
)

func init() {
	first, index := like(0), always(tensor.Int64)
	register("Transpose", gives(transpose, first))
	register("Flatten", gives(flatten, first))
	register("Expand", gives(func(c *call) []dim { return broadcast(c.in(0).shape, c.sizes(1)) }, first))
	register("Tile", gives(tile, first))
	register("Pad", gives(pad, first))
	register("Split", split)
	register("Resize Upsample", gives(resize, first))
	register("DepthToSpace SpaceToDepth", gives(rearrange, first))
	register("GatherElements", gives(func(c *call) []dim { return c.in(1).shape }, first))
	register("GatherND", gives(gatherND, first))
	register("OneHot", gives(oneHot, like(2)))
	register("Range", gives(ofRank(1), common(0)))
	register("TopK", gives(topK, first, index))
	register(`ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
		ReduceSumSquare`, gives(reduce, first))
	register("ArgMax ArgMin", gives(func(c *call) []dim { return reduced(c, []int{c.Int("axis", 0)}) }, index))
}

func reshape(c *call) []dim {
	x, shape := c.in(0), slices.Clone(c.sizes(1))
	for i, d := range shape {
		if d.is(0) && c.Int("allowzero", 0) == 0 {
			shape[i] = x.dim(i)
		}
	}
	free := slices.IndexFunc(shape, func(d dim) bool { return d.is(-1) })
	if free < 0 || x.shape == nil {
		return shape
	}
	// Unknown sizes that are on both sides cancel.
	have, taken := slices.Clone(x.shape), fixed(1)
	for i, d := range shape {
		if j := slices.IndexFunc(have, d.equals); j >= 0 {
			have[j] = fixed(1)
		} else if i != free {
			taken = taken.times(d)
		}
	}
	shape[free] = product(have).over(taken)
	return shape
}

func squeeze(c *call) []dim {
	x := c.in(0)
	axes, known := c.list("axes", 1)
	set, ok := x.axes(axes)
	_, static := numbers(x.shape)
	if !known || !ok || len(axes) == 0 && (!static || c.Input(1) != nil) {
		return nil
	}
	shape := []dim{}
	for i, d := range x.shape {
		if dropped := set[i] || len(axes) == 0 && d.is(1); !dropped {
			shape = append(shape, d)
		}
	}
	return shape
}

func unsqueeze(c *call) []dim {
	rest := c.in(0).shape
	axes, known := c.list("axes", 1)
	out := fact{shape: unknowns(len(rest) + len(axes))}
	set, ok := out.axes(axes)
	if rest == nil || !known || !ok {
		return nil
	}
	for i := range out.shape {
		if out.shape[i] = fixed(1); !set[i] {
			out.shape[i], rest = rest[0], rest[1:]
		}
	}
	return out.shape
}

func transpose(c *call) []dim {
	x, perm := c.in(0), c.Ints("perm")
	if perm == nil {
		shape := slices.Clone(x.shape)
		slices.Reverse(shape)
		return shape
	}
	shape := make([]dim, len(perm))
	for i, axis := range perm {
		shape[i] = x.dim(axis)
	}
	return shape
}

func flatten(c *call) []dim {
	x := c.in(0)
	axis, ok := x.axis(c.Int("axis", 1))
	if !ok && (x.shape == nil || axis != x.rank()) {
		return unknowns(2)
	}
	return []dim{product(x.shape[:axis]), product(x.shape[axis:])}
}

func tile(c *call) []dim {
	shape := slices.Clone(c.sizes(1))
	for i := range shape {
		shape[i] = shape[i].times(c.in(0).dim(i))
	}
	return shape
}

func pad(c *call) []dim {
	shape := slices.Clone(c.in(0).shape)
	pads, ok := c.list("pads", 1)
	if !ok || c.Input(3) != nil || len(pads) != 2*len(shape) {
		return sameRank(c)
	}
	for i := range shape {
		shape[i] = shape[i].plus(fixed(pads[i]).plus(fixed(pads[len(shape)+i])))
	}
	return shape
}

func split(c *call) {
	x, axis, parts := c.in(0), c.Int("axis", 0), len(c.Outputs())
	sizes, ok := c.list("split", 1)
	for i := range parts {
		var d dim
		if ok && len(sizes) == parts {
			d = fixed(sizes[i])
		} else if ok {
			d = x.dim(axis).over(fixed(parts))
		}
		c.out[i] = fact{elem: x.elem, shape: x.with(axis, d)}
	}
}

func resize(c *call) []dim {
	x, scales := c.in(0), c.Input(1)
	if c.Op == "Resize" && c.facts.opset >= 11 {
		scales = c.Input(2)
	}
	shape := sameRank(c)
	switch {
	case c.Attr("axes") != nil || c.Text("keep_aspect_ratio_policy", "stretch") != "stretch":
	case c.length(3) > 0:
		return c.sizes(3)
	case c.Text("coordinate_transformation_mode", "") == "tf_crop_and_resize":
	case scales.IsConst() && scales.Const.Type == tensor.Float32 && scales.Const.Len() == len(shape):
		for i, s := range scales.Const.Floats() {
			if s >= 1 && s <= maxRank && s == float32(int(s)) { // runtimes round other products differently
				shape[i] = x.shape[i].times(fixed(int(s)))
			}
		}
	}
	return shape
}

func rearrange(c *call) []dim {
	x, block := c.in(0), fixed(c.Int("blocksize", 0))
	channels, space := dim.over, dim.times
	if c.Op == "SpaceToDepth" {
		channels, space = space, channels
	}
	return []dim{x.dim(0), channels(x.dim(1), block.times(block)), space(x.dim(2), block), space(x.dim(3), block)}
}

func gatherND(c *call) []dim {
	x, indices := c.in(0), c.in(1)
	used, ok := indices.dim(-1).plus(fixed(c.Int("batch_dims", 0))).value()
	if !ok || indices.rank() < 1 || used < 0 || used > x.rank() {
		return nil
	}
	return join(indices.shape[:indices.rank()-1], x.shape[used:])
}

func oneHot(c *call) []dim {
	x := c.in(0)
	axis, ok := fact{shape: unknowns(x.rank() + 1)}.axis(c.Int("axis", -1))
	if !ok {
		return nil
	}
	return join(x.shape[:axis], unknowns(1), x.shape[axis:])
}

func topK(c *call) []dim {
	k := fact{shape: c.in(1).ints}.dim(0)
	if c.Attr("k") != nil {
		k = fixed(c.Int("k", 0))
	}
	return c.in(0).with(c.Int("axis", -1), k)
}

func reduce(c *call) []dim {
	axes, known := c.list("axes", 1)
	switch {
	case !known && c.Int("keepdims", 1) != 0:
		return sameRank(c)
	case !known:
		return nil
	case len(axes) == 0 && c.Int("noop_with_empty_axes", 0) != 0:
		return sameShape(c)
	}
	return reduced(c, axes)
}

// reduced returns the input's shape after a reduction over axes, or over all when there are none.
func reduced(c *call, axes []int) []dim {
	x := c.in(0)
	set, ok := x.axes(axes)
	if !ok {
		return nil
	}
	shape := []dim{}
	for i, d := range x.shape {
		if len(axes) > 0 && !set[i] {
			shape = append(shape, d)
		} else if c.Int("keepdims", 1) != 0 {
			shape = append(shape, fixed(1))
		}
	}
	return shape
}
