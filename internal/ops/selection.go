package ops

import (
	"cmp"
	"fmt"
	"slices"

	"qtool/internal/tensor"
)

func init() {
	register("TopK", 1, buildTopK)
	register("Unique", 11, buildUnique)
	register("Compress", 9, buildCompress)
	register("NonZero", 9, plainKernel(nonZero))
}

// elementOrder returns a function that compares two elements of t, given their positions.
func elementOrder(c *Call, t *tensor.Tensor) func(i, j int) int {
	switch {
	case t.Type == tensor.Float64:
		return orderOf(valuesAs[float64](c, t))
	case t.Type.IsFloat():
		return orderOf(valuesAs[float32](c, t))
	case t.Type == tensor.Uint64:
		return orderOf(valuesAs[uint64](c, t))
	}
	return orderOf(valuesAs[int64](c, t))
}

func orderOf[T tensor.Number](values []T) func(i, j int) int {
	return func(i, j int) int { return cmp.Compare(values[i], values[j]) }
}

func buildTopK(s *Spec) (Kernel, error) {
	given, fixedK, sign := s.Int("axis", -1), 0, 1
	if s.Opset < 10 {
		s.Require("k")
		fixedK = s.Int("k", 0)
	}
	if s.Bool("largest", true) {
		sign = -1
	}
	// Unsorted results may come in any order, the sorted one included.
	s.Ignore("sorted")
	return func(c *Call) error {
		k, err := scalarOr(c, 1, int64(fixedK))
		if err != nil {
			return err
		}
		axis, err := normAxis(given, c.In[0].Rank())
		if err != nil {
			return err
		}
		return topK(c, axis, int(k), sign)
	}, nil
}

func topK(c *Call, axis, k, sign int) error {
	x := c.In[0]
	outer, size, inner := x.Around(axis)
	if k < 0 || k > size {
		return fmt.Errorf("k is %d for an axis of size %d", k, size)
	}
	shape := c.dims(x.Shape, 0)
	shape[axis] = k
	values, indices := c.Output(0, x.Type, shape...), tensor.Data[int64](c.Output(1, tensor.Int64, shape...))
	if k == 0 {
		return nil
	}
	compare, room := elementOrder(c, x), c.ints(2*k)
	order := func(i, j int) int { return cmp.Or(sign*compare(i, j), i-j) }
	for line := range outer * inner {
		from, to := line/inner*size*inner+line%inner, line/inner*k*inner+line%inner
		for rank, at := range firstK(room, from, inner, size, order) {
			copyElements(values, to+rank*inner, x, at, 1)
			indices[to+rank*inner] = int64((at - from) / inner)
		}
	}
	return nil
}

// firstK returns, in order, the len(room)/2 least of n evenly spaced positions. Whenever room fills, its better
// half is kept, and sets the bar for the positions that follow.
func firstK(room []int, start, step, n int, order func(i, j int) int) []int {
	k, best, bar := len(room)/2, room[:0], -1
	for at := start; at < start+n*step; at += step {
		if bar >= 0 && order(at, bar) > 0 {
			continue
		}
		if best = append(best, at); len(best) == len(room) {
			slices.SortFunc(best, order)
			best, bar = best[:k], best[k-1]
		}
	}
	slices.SortFunc(best, order)
	return best[:k]
}

// flatOrAlong returns a function that gives input 0 with the axis that the node names, or flattened if it names none.
func flatOrAlong(s *Spec) func(c *Call) (*tensor.Tensor, int, error) {
	flat, given := !s.Has("axis"), s.Int("axis", 0)
	return func(c *Call) (*tensor.Tensor, int, error) {
		x := c.In[0]
		if flat {
			x = x.Reshaped(x.Len())
		}
		axis, err := normAxis(given, x.Rank())
		return x, axis, err
	}
}

func buildUnique(s *Spec) (Kernel, error) {
	input, sorted := flatOrAlong(s), s.Bool("sorted", true)
	return func(c *Call) error {
		x, axis, err := input(c)
		if err != nil {
			return err
		}
		groups := equalSlices(c, x, axis)
		if !sorted {
			slices.SortFunc(groups, func(a, b []int) int { return a[0] - b[0] })
		}
		chosen := c.ints(len(groups))
		firsts := tensor.Data[int64](c.Output(1, tensor.Int64, len(groups)))
		inverse := tensor.Data[int64](c.Output(2, tensor.Int64, x.Shape[axis]))
		counts := tensor.Data[int64](c.Output(3, tensor.Int64, len(groups)))
		for g, members := range groups {
			chosen[g], firsts[g], counts[g] = members[0], int64(members[0]), int64(len(members))
			for _, i := range members {
				inverse[i] = int64(g)
			}
		}
		c.remapAxis(0, x, axis, chosen)
		return nil
	}, nil
}

// equalSlices groups the indices along an axis by the values found there, the least values first.
func equalSlices(c *Call, x *tensor.Tensor, axis int) (groups [][]int) {
	outer, size, inner := x.Around(axis)
	compare := elementOrder(c, x)
	order := func(i, j int) int {
		for e := range outer * inner {
			at := e/inner*size*inner + e%inner
			if sign := compare(at+i*inner, at+j*inner); sign != 0 {
				return sign
			}
		}
		return 0
	}
	rest := c.countTo(size)
	slices.SortStableFunc(rest, order)
	for len(rest) > 0 {
		n := 1
		for n < len(rest) && order(rest[0], rest[n]) == 0 {
			n++
		}
		groups, rest = append(groups, rest[:n]), rest[n:]
	}
	return groups
}

// nonZeroPositions lists the elements of t that are true or not zero.
func nonZeroPositions(c *Call, t *tensor.Tensor) []int {
	positions := c.ints(t.Len())[:0]
	for i, set := range tensor.Data[bool](tensor.Cast(t, tensor.Bool)) {
		if set {
			positions = append(positions, i)
		}
	}
	return positions
}

func buildCompress(s *Spec) (Kernel, error) {
	input := flatOrAlong(s)
	return func(c *Call) error {
		x, axis, err := input(c)
		if err != nil {
			return err
		}
		chosen := nonZeroPositions(c, c.In[1])
		within, _ := slices.BinarySearch(chosen, x.Shape[axis])
		c.remapAxis(0, x, axis, chosen[:within])
		return nil
	}, nil
}

func nonZero(c *Call) error {
	x := c.In[0]
	positions := nonZeroPositions(c, x)
	y := tensor.Data[int64](c.Output(0, tensor.Int64, x.Rank(), len(positions)))
	for axis, stride := range c.strides(x.Shape) {
		for i, at := range positions {
			y[axis*len(positions)+i] = int64(at / stride % x.Shape[axis])
		}
	}
	return nil
}
