package ops

import (
	"errors"
	"fmt"
	"slices"

	"qtool/internal/tensor"
)

// The operators here copy elements of any type from one place to another.

func init() {
	register("Transpose", 1, buildTranspose)
	register("Concat", 4, buildConcat)
	register("Split", 2, buildSplit)
	register("Slice", 1, buildSlice)
	register("Gather", 1, buildGather)
	register("Expand", 8, plainKernel(runExpand))
	register("Tile", 6, plainKernel(runTile))
	register("Trilu", 14, buildTrilu)
}

func buildTranspose(s *Spec) (Kernel, error) {
	given := s.Ints("perm")
	return func(c *Call) error {
		x := c.In[0]
		perm, err := c.normAxes(given, x.Rank())
		if given == nil {
			perm = c.ints(x.Rank())
			for i := range perm {
				perm[i] = len(perm) - 1 - i
			}
		}
		if err != nil || len(perm) != x.Rank() {
			return fmt.Errorf("%v is not a permutation of the axes", given)
		}
		if shape := c.pick(x.Shape, perm); keepsOrder(x.Shape, perm) {
			c.View(0, 0, shape...)
		} else {
			c.permute(c.Output(0, x.Type, shape...), x, perm)
		}
		return nil
	}, nil
}

// keepsOrder reports whether a permutation moves only axes of size 1, and so no element.
func keepsOrder(shape, perm []int) bool {
	last := -1
	for _, axis := range perm {
		if shape[axis] == 1 {
			continue
		}
		if axis < last {
			return false
		}
		last = axis
	}
	return true
}

func buildConcat(s *Spec) (Kernel, error) {
	s.Require("axis")
	given := s.Int("axis", 0)
	return func(c *Call) error { return concatenate(c, c.In, given) }, nil
}

// concatenate makes output 0 from parts joined along an axis.
func concatenate(c *Call, parts []*tensor.Tensor, axis int) error {
	// Like ONNX Runtime, it passes over empty parts whose other sizes differ, such as a cache not yet begun.
	first := parts[max(slices.IndexFunc(parts, func(t *tensor.Tensor) bool { return t.Len() > 0 }), 0)]
	axis, err := normAxis(axis, first.Rank())
	if err != nil {
		return err
	}
	shape := c.dims(first.Shape, 0)
	shape[axis] = 0
	for _, t := range parts {
		fits := t.Rank() == len(shape) && slices.Equal(t.Shape[:axis], shape[:axis]) && slices.Equal(t.Shape[axis+1:], shape[axis+1:])
		if t.Type != first.Type || !fits && t.Len() > 0 {
			return fmt.Errorf("cannot join %s and %s along axis %d", first, t, axis)
		}
		if fits {
			shape[axis] += t.Shape[axis]
		}
	}
	out := c.Output(0, first.Type, shape...)
	outer, size, inner := out.Around(axis)
	at := 0
	for _, t := range parts {
		if t.Len() > 0 {
			n := t.Shape[axis] * inner
			copyRows(out, at, size*inner, t, 0, n, outer, n)
			at += n
		}
	}
	return nil
}

// copyRows copies rows of n elements between two tensors, in each of which they have a start and a stride.
func copyRows(dst *tensor.Tensor, to, dstStride int, src *tensor.Tensor, from, srcStride, rows, n int) {
	for row := 0; row < rows && n > 0; row++ {
		copyElements(dst, to+row*dstStride, src, from+row*srcStride, n)
	}
}

func buildSplit(s *Spec) (Kernel, error) {
	given, givenSizes := s.Int("axis", 0), s.intsArgument("split", 1, 13)
	parts, uneven := len(s.Node.Outputs()), s.Opset >= 18
	if parts == 0 || s.Int("num_outputs", parts) != parts {
		return nil, errors.New("num_outputs is not the number of outputs")
	}
	return func(c *Call) error {
		x := c.In[0]
		axis, err := normAxis(given, x.Rank())
		if err != nil {
			return err
		}
		size, sizes := x.Shape[axis], givenSizes(c)
		if len(sizes) == 0 && (uneven || size%parts == 0) {
			sizes = c.chunks(size, (size+parts-1)/parts, parts)
		}
		if len(sizes) != parts || !addsUpTo(sizes, size) {
			return fmt.Errorf("cannot split an axis of size %d into %d parts of sizes %v", size, parts, sizes)
		}
		splitInto(c, x, axis, sizes, func(i int, shape []int) *tensor.Tensor { return c.Output(i, x.Type, shape...) })
		return nil
	}, nil
}

// chunks returns the sizes of n parts of total, each of which takes up to size of what is left.
func (c *Call) chunks(total, size, n int) []int {
	sizes := c.ints(n)
	for i := range sizes {
		sizes[i] = min(size, total)
		total -= sizes[i]
	}
	return sizes
}

func addsUpTo(sizes []int, total int) bool {
	for _, size := range sizes {
		if size < 0 || size > total {
			return false
		}
		total -= size
	}
	return total == 0
}

// splitInto cuts x along axis, and fills the tensors that newPart makes.
func splitInto(c *Call, x *tensor.Tensor, axis int, sizes []int, newPart func(i int, shape []int) *tensor.Tensor) {
	outer, size, inner := x.Around(axis)
	shape, at := c.dims(x.Shape, 0), 0
	for i, part := range sizes {
		shape[axis] = part
		copyRows(newPart(i, shape), 0, part*inner, x, at, size*inner, outer, part*inner)
		at += part * inner
	}
}

func buildSlice(s *Spec) (Kernel, error) {
	givenStarts, givenEnds, givenAxes := s.intsArgument("starts", 1, 10), s.intsArgument("ends", 2, 10), s.intsArgument("axes", 3, 10)
	return func(c *Call) error {
		x, starts, ends, axes, steps := c.In[0], givenStarts(c), givenEnds(c), givenAxes(c), c.intsOf(c.Input(4))
		if len(axes) == 0 {
			axes = c.ints(len(starts))
			for i := range axes {
				axes[i] = i
			}
		}
		if len(steps) == 0 {
			steps = c.ints(len(starts))
			repeatInto(steps, []int{1})
		}
		if n := len(starts); len(ends) != n || len(axes) != n || len(steps) != n || slices.Contains(steps, 0) {
			return errors.New("starts, ends, axes and steps must be equally long, and no step may be 0")
		}
		axes, err := c.normAxes(axes, x.Rank())
		if err != nil {
			return err
		}
		shape, strides, offset := c.dims(x.Shape, 0), c.strides(x.Shape), 0
		for i, axis := range axes {
			first, count := sliceAxis(shape[axis], starts[i], ends[i], steps[i])
			offset += first * strides[axis]
			shape[axis] = count
			strides[axis] *= steps[i]
		}
		c.copyStrided(c.Output(0, x.Type, shape...), x, shape, strides, offset)
		return nil
	}, nil
}

// sliceAxis returns the first index that a slice takes from an axis, and how many it takes.
func sliceAxis(size, start, end, step int) (first, count int) {
	if step > 0 {
		start, end = clampIndex(start, size, 0, size), clampIndex(end, size, 0, size)
	} else {
		start, end = clampIndex(start, size, 0, size-1), clampIndex(end, size, -1, size-1)
	}
	sign := signOf(int64(step))
	if signOf(int64(end-start)) != sign {
		return 0, 0
	}
	return start, (end-start-int(sign))/step + 1
}

func buildGather(s *Spec) (Kernel, error) {
	given := s.Int("axis", 0)
	return func(c *Call) error {
		x, indices := c.In[0], c.In[1]
		axis, err := normAxis(given, x.Rank())
		if err != nil {
			return err
		}
		if !indices.Type.IsInteger() {
			return unsupportedType(indices.Type)
		}
		shape := append(append(c.dims(x.Shape[:axis], x.Rank()+indices.Rank()), indices.Shape...), x.Shape[axis+1:]...)
		out := c.Output(0, x.Type, shape...)
		outer, size, inner := x.Around(axis)
		picks := c.intsOf(indices)
		for i, index := range picks {
			if index < -size || index >= size {
				return fmt.Errorf("index %d is out of range for an axis of size %d", index, size)
			}
			picks[i] = clampIndex(index, size, 0, size)
		}
		for o := 0; o < outer && len(out.Bytes) > 0; o++ {
			for i, index := range picks {
				copyElements(out, (o*len(picks)+i)*inner, x, (o*size+index)*inner, inner)
			}
		}
		return nil
	}, nil
}

func runExpand(c *Call) error {
	x := c.In[0]
	shape, err := c.broadcast(x.Shape, c.intsOf(c.In[1]))
	if err != nil {
		return err
	}
	if CheckedBytes(1, shape...) == x.Len() {
		c.View(0, 0, shape...)
	} else {
		c.copyStrided(c.Output(0, x.Type, shape...), x, shape, c.broadcastStrides(x.Shape, len(shape)), 0)
	}
	return nil
}

// runTile reads each axis as two: the repeats, with a stride of zero, and then the axis itself.
func runTile(c *Call) error {
	x, repeats := c.In[0], c.intsOf(c.In[1])
	if len(repeats) != x.Rank() {
		return errors.New("needs one number of repeats for each axis")
	}
	shape, walk, strides := c.ints(x.Rank()), c.ints(2*x.Rank()), c.ints(2*x.Rank())
	for axis, stride := range c.strides(x.Shape) {
		shape[axis] = CheckedBytes(1, repeats[axis], x.Shape[axis])
		walk[2*axis], walk[2*axis+1], strides[2*axis+1] = repeats[axis], x.Shape[axis], stride
	}
	c.copyStrided(c.Output(0, x.Type, shape...), x, walk, strides, 0)
	return nil
}

func buildTrilu(s *Spec) (Kernel, error) {
	upper := s.Bool("upper", true)
	return func(c *Call) (err error) {
		x := c.In[0]
		if x.Rank() < 2 {
			return errors.New("needs at least two axes")
		}
		var k int64
		if given := c.Input(1); given != nil {
			if k, err = scalarAs[int64](c, given); err != nil {
				return err
			}
		}
		out := c.Output(0, x.Type, x.Shape...)
		clear(out.Bytes)
		_, rows, cols := x.Around(x.Rank() - 2)
		diagonal := min(max(int(k), -rows), cols)
		for at, row := 0, 0; at < x.Len(); at, row = at+cols, (row+1)%rows {
			from, to := 0, min(max(row+diagonal+1, 0), cols)
			if upper {
				from, to = min(max(row+diagonal, 0), cols), cols
			}
			copyElements(out, at+from, x, at+from, to-from)
		}
		return nil
	}, nil
}
