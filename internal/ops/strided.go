package ops

import (
	"fmt"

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

	total        int
	shape, index []int
	// strides holds maxOperands entries for each axis of shape, innermost first.
	strides []int
}

func (c *Call) runs(shape []int, strides ...[]int) runs {
	r := runs{total: tensor.Count(shape), shape: c.ints(len(shape) + 1)[:0], strides: c.ints(maxOperands * (len(shape) + 1))}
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
	if len(r.shape) == 0 {
		r.shape = append(r.shape, 1)
	}
	r.n, r.step = r.shape[0], [maxOperands]int(r.strides)
	r.shape, r.strides = r.shape[1:], r.strides[maxOperands:]
	r.index = c.ints(len(r.shape))
	return r
}

func (r *runs) more() bool { return r.pos < r.total }

func (r *runs) next() {
	r.pos += r.n
	for axis, size := range r.shape {
		moves := 1
		if r.index[axis]++; r.index[axis] == size {
			r.index[axis], moves = 0, 1-size
		}
		for k, stride := range r.strides[axis*maxOperands:][:maxOperands] {
			r.at[k] += moves * stride
		}
		if moves == 1 {
			return
		}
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
		copyRuns(tensor.Data[uint32](dst), tensor.Data[uint32](src), &r)
	case 8:
		copyRuns(tensor.Data[uint64](dst), tensor.Data[uint64](src), &r)
	default:
		panic(unsupportedType(src.Type))
	}
}

func copyRuns[T any](dst, src []T, r *runs) {
	for ; r.more(); r.next() {
		out, at, step := dst[r.pos:][:r.n], r.at[0], r.step[0]
		if step == 1 {
			copy(out, src[at:])
			continue
		}
		for i := range out {
			out[i] = src[at]
			at += step
		}
	}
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
