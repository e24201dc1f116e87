package ops

import (
	"fmt"
	"slices"
	"unsafe"

	"qtool/internal/tensor"
)

// ints returns n zeros that live until the kernel returns. Shapes built in it cost no allocation.
func (c *Call) ints(n int) []int {
	if n == 0 {
		return []int{}
	}
	raw := Scratch[int64](c, n)
	clear(raw)
	return unsafe.Slice((*int)(unsafe.Pointer(&raw[0])), n)
}

// dims returns a copy of shape that lives until the kernel returns, with room to append extra more.
func (c *Call) dims(shape []int, extra int) []int {
	return append(c.ints(len(shape) + extra)[:0], shape...)
}

// intsOf returns the values of t, which live until the kernel returns. It is nil for a nil t.
func (c *Call) intsOf(t *tensor.Tensor) []int {
	if t == nil {
		return nil
	}
	out := c.ints(t.Len())
	for i, v := range valuesAs[int64](c, t) {
		out[i] = int(v)
	}
	return out
}

// valuesAs returns t's values as T: t's own storage if it has that type, and otherwise scratch.
func valuesAs[T tensor.Number](c *Call, t *tensor.Tensor) []T {
	if t.Type == tensor.TypeOf[T]() {
		return tensor.Data[T](t)
	}
	if !tensor.Castable(t.Type) {
		panic(unsupportedType(t.Type))
	}
	out := Scratch[T](c, t.Len())
	tensor.CastInto(&tensor.Tensor{Type: tensor.TypeOf[T](), Shape: t.Shape, Bytes: tensor.Reinterpret[byte](out)}, t)
	return out
}

// resultAs returns where to compute out's values as T: its own storage if it has that type, and otherwise
// scratch. Either way, storeResult must follow.
func resultAs[T tensor.Number](c *Call, out *tensor.Tensor) []T {
	if out.Type == tensor.TypeOf[T]() {
		return tensor.Data[T](out)
	}
	return Scratch[T](c, out.Len())
}

func storeResult[T tensor.Number](out *tensor.Tensor, values []T) {
	if t := tensor.TypeOf[T](); out.Type != t {
		tensor.CastInto(out, &tensor.Tensor{Type: t, Shape: out.Shape, Bytes: tensor.Reinterpret[byte](values)})
	}
}

// scalarAs returns the one value that t must hold.
func scalarAs[T tensor.Number](c *Call, t *tensor.Tensor) (T, error) {
	if t.Len() != 1 {
		return 0, fmt.Errorf("wanted a single value but got %s", t)
	}
	return valuesAs[T](c, t)[0], nil
}

// normAxis turns an axis that may count from the end into an index below rank.
func normAxis(axis, rank int) (int, error) {
	if axis < -rank || axis >= rank {
		return 0, fmt.Errorf("axis %d is out of range for rank %d", axis, rank)
	}
	if axis < 0 {
		axis += rank
	}
	return axis, nil
}

// normAxes is normAxis for a list, in which no axis may come twice. It leaves axes unchanged.
func (c *Call) normAxes(axes []int, rank int) ([]int, error) {
	out := c.ints(len(axes))
	for i, axis := range axes {
		var err error
		if out[i], err = normAxis(axis, rank); err != nil {
			return nil, err
		}
		if slices.Contains(out[:i], out[i]) {
			return nil, fmt.Errorf("axis %d is given twice", axis)
		}
	}
	return out, nil
}

// strides returns the distance in elements between neighbours along each axis of a dense shape.
func (c *Call) strides(shape []int) []int {
	out := c.ints(len(shape))
	for i, step := len(shape)-1, 1; i >= 0; i-- {
		out[i] = step
		step *= shape[i]
	}
	return out
}

// broadcast returns the shape to which a and b both stretch under NumPy's rules.
func (c *Call) broadcast(a, b []int) ([]int, error) {
	long, short := a, b
	if len(a) < len(b) {
		long, short = b, a
	}
	out := c.dims(long, 0)
	tail := out[len(long)-len(short):]
	for i, d := range short {
		if tail[i] == 1 {
			tail[i] = d
		} else if d != 1 && d != tail[i] {
			return nil, fmt.Errorf("shapes %v and %v do not broadcast", slices.Clone(a), slices.Clone(b))
		}
	}
	return out, nil
}

// broadcastStrides returns the strides that read a dense shape as though stretched to the given rank:
// they are zero along axes of size 1.
func (c *Call) broadcastStrides(shape []int, rank int) []int {
	out := c.ints(rank)
	for i, step := len(shape)-1, 1; i >= 0; i-- {
		if shape[i] != 1 {
			out[rank-len(shape)+i] = step
		}
		step *= shape[i]
	}
	return out
}
