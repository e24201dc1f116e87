package ops

import (
	"fmt"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// maxOperands is the most arrays that one walk reads: Where has three.
const maxOperands = 3

// runs walks a shape in row-major order, one run of elements at a time, keeping the position in several
// strided operands. Axes that are contiguous in every operand are merged, so runs are as long as can be.
//
//	for r := c.runs(shape, a, b); r.more(); r.next() { ... }
type runs struct {
	// n is the length of every run, and pos the number of elements before this one.
	n, pos int
	// at is where each operand's run starts, and step the distance between its elements.
	at, step [maxOperands]int

	// The innermost axis above the runs has its own counter and strides, since most steps are along it.
	left   int
	stride [maxOperands]int

	total        int
	shape, index []int
	// strides holds maxOperands entries for each axis of shape, innermost first.
	strides []int
}

func (c *Call) runs(shape []int, strides ...[]int) runs {
	r := runs{total: tensor.Count(shape), shape: c.ints(len(shape) + 2)[:0], strides: c.ints(maxOperands * (len(shape) + 2))}
	for axis := len(shape) - 1; axis >= 0; axis-- {
		if shape[axis] == 1 {
			continue
		}
		last := len(r.shape) - 1
		merges := last >= 0
		for k, s := range strides {
			merges = merges && s[axis] == r.strides[last*maxOperands+k]*r.shape[last]
		}
		if merges {
			r.shape[last] *= shape[axis]
			continue
		}
		r.shape = append(r.shape, shape[axis])
		for k, s := range strides {
			r.strides[(last+1)*maxOperands+k] = s[axis]
		}
	}
	for len(r.shape) < 2 {
		r.shape = append(r.shape, 1)
	}
	r.n, r.step = r.shape[0], [maxOperands]int(r.strides)
	r.shape, r.strides = r.shape[1:], r.strides[maxOperands:]
	r.left, r.stride = r.shape[0], [maxOperands]int(r.strides)
	r.index = c.ints(len(r.shape))
	return r
}

func (r *runs) more() bool { return r.pos < r.total }

func (r *runs) next() {
	r.pos += r.n
	r.at[0] += r.stride[0]
	r.at[1] += r.stride[1]
	r.at[2] += r.stride[2]
	if r.left--; r.left == 0 {
		r.carry()
	}
}

// carry goes back to the start of each axis that has run out, and one step along the first that has not.
func (r *runs) carry() {
	r.left = r.shape[0]
	r.move(0, -r.left)
	for axis := 1; axis < len(r.shape); axis++ {
		if r.index[axis]++; r.index[axis] < r.shape[axis] {
			r.move(axis, 1)
			return
		}
		r.index[axis] = 0
		r.move(axis, 1-r.shape[axis])
	}
}

func (r *runs) move(axis, steps int) {
	for k, stride := range r.strides[axis*maxOperands:][:maxOperands] {
		r.at[k] += steps * stride
	}
}

// copyStrided fills dst densely with the elements of src that a walk over shape meets, starting at element
// offset. Strides may be zero or negative.
func (c *Call) copyStrided(dst, src *tensor.Tensor, shape, strides []int, offset int) {
	r := c.runs(shape, strides)
	r.at[0] = offset
	switch src.Type.Size() {
	case 1:
		copyRuns(tensor.Data[uint8](dst), tensor.Data[uint8](src), &r)
	case 2:
		copyRuns(tensor.Data[uint16](dst), tensor.Data[uint16](src), &r)
	case 4:
		if !c.copyTransposed(tensor.Data[float32](dst), tensor.Data[float32](src), &r) {
			copyRuns(tensor.Data[uint32](dst), tensor.Data[uint32](src), &r)
		}
	case 8:
		copyRuns(tensor.Data[uint64](dst), tensor.Data[uint64](src), &r)
	default:
		panic(unsupportedType(src.Type))
	}
}

// copyTransposed does the work of copyRuns a matrix at a time, if the source is contiguous along some other
// axis than that of the runs.
func (c *Call) copyTransposed(dst, src []float32, r *runs) bool {
	if r.step[0] <= 1 || r.total == 0 {
		return false
	}
	// The axis of the source's rows counts as 1 in the walk over matrices.
	rank := len(r.shape)
	shape, from, to := c.ints(rank), c.ints(rank), c.ints(rank)
	cols, dstStride := 0, 0
	for k, step := 0, r.n; k < rank; k++ {
		axis := rank - 1 - k
		shape[axis], from[axis], to[axis] = r.shape[k], r.strides[k*maxOperands], step
		if from[axis] == 1 && cols == 0 {
			cols, dstStride, shape[axis] = shape[axis], step, 1
		}
		step *= r.shape[k]
	}
	if cols == 0 {
		return false
	}
	for m := c.runs(shape, from, to); m.more(); m.next() {
		for i := range m.n {
			kernels.Transpose(dst[m.at[1]+i*m.step[1]:], dstStride, src[r.at[0]+m.at[0]+i*m.step[0]:], r.step[0], r.n, cols)
		}
	}
	return true
}

func copyRuns[T any](dst, src []T, r *runs) {
	for ; r.more(); r.next() {
		out, at, step := dst[r.pos:][:r.n], r.at[0], r.step[0]
		if step == 1 {
			copy(out, src[at:])
			continue
		}
		if step == 0 && r.n > 32 {
			repeatInto(out, src[at:at+1])
			continue
		}
		for i := range out {
			out[i] = src[at]
			at += step
		}
	}
}

// permute fills dst with the elements of src, whose axis perm[i] becomes axis i.
func (c *Call) permute(dst, src *tensor.Tensor, perm []int) {
	c.copyStrided(dst, src, c.pick(src.Shape, perm), c.pick(c.strides(src.Shape), perm), 0)
}

// pick returns the values at the given indices.
func (c *Call) pick(values, indices []int) []int {
	out := c.ints(len(indices))
	for i, index := range indices {
		out[i] = values[index]
	}
	return out
}

// copyElements copies n elements of any type from position from of src to position to of dst.
func copyElements(dst *tensor.Tensor, to int, src *tensor.Tensor, from, n int) {
	width := src.Type.Size()
	copy(dst.Bytes[to*width:(to+n)*width], src.Bytes[from*width:(from+n)*width])
}

// repeatInto fills dst with copies of pattern, such as the bytes of one element.
func repeatInto[T any](dst, pattern []T) {
	for n := copy(dst, pattern); n > 0 && n < len(dst); {
		n += copy(dst[n:], dst[:n])
	}
}

func unsupportedType(t tensor.DType) error { return fmt.Errorf("unsupported element type %s", t) }
