package ops

import "qtool/internal/tensor"

// outside is the entry of an index map that stands for the fill value.
const outside = -1

// remap makes output i by choosing, along each axis, the indices of src that its map lists. A nil map keeps
// the axis as it is. Fill holds the bytes of the element used where a map says outside; nil means zero.
func (c *Call) remap(i int, src *tensor.Tensor, maps [][]int, fill []byte) {
	shape := c.dims(src.Shape, 0)
	for axis, m := range maps {
		if m != nil {
			shape[axis] = len(m)
		}
	}
	dst := c.Output(i, src.Type, shape...)
	for len(maps) > 0 && maps[len(maps)-1] == nil {
		maps = maps[:len(maps)-1]
	}
	switch src.Type.Size() {
	case 1:
		remapAs[uint8](dst, src, maps, fill)
	case 2:
		remapAs[uint16](dst, src, maps, fill)
	case 4:
		remapAs[uint32](dst, src, maps, fill)
	case 8:
		remapAs[uint64](dst, src, maps, fill)
	default:
		panic(unsupportedType(src.Type))
	}
}

// remapAxis is remap for one axis.
func (c *Call) remapAxis(i int, src *tensor.Tensor, axis int, indices []int) {
	maps := make([][]int, axis+1)
	maps[axis] = indices
	c.remap(i, src, maps, nil)
}

func remapAs[T tensor.Number](dst, src *tensor.Tensor, maps [][]int, fill []byte) {
	var value T
	if fill != nil {
		value = tensor.Reinterpret[T](fill)[0]
	}
	if dst.Len() > 0 {
		remapBlock(tensor.Data[T](dst), tensor.Data[T](src), src.Shape, maps, value)
	}
}

func remapBlock[T any](dst, src []T, shape []int, maps [][]int, fill T) {
	if len(maps) == 0 {
		copy(dst, src)
		return
	}
	m, count := maps[0], shape[0]
	if len(shape) == 1 {
		remapRow(dst, src, m, fill)
		return
	}
	if m != nil {
		count = len(m)
	}
	dstStep, srcStep := len(dst)/count, tensor.Count(shape[1:])
	for i := range count {
		out, from := dst[i*dstStep:][:dstStep], i
		if m != nil {
			from = m[i]
		}
		switch {
		case from == outside:
			repeatInto(out, []T{fill})
		case m != nil && i > 0 && m[i-1] == from:
			copy(out, dst[(i-1)*dstStep:])
		default:
			remapBlock(out, src[from*srcStep:][:srcStep], shape[1:], maps[1:], fill)
		}
	}
}

func remapRow[T any](dst, src []T, m []int, fill T) {
	for i, from := range m {
		if from == outside {
			dst[i] = fill
		} else {
			dst[i] = src[from]
		}
	}
}

// An edgeRule says which of n elements is read at an index that may lie beyond them.
type edgeRule func(i, n int) int

func edgeConstant(i, n int) int {
	if i < 0 || i >= n {
		return outside
	}
	return i
}

func edgeRepeat(i, n int) int { return min(max(i, 0), n-1) }

func edgeWrap(i, n int) int { return (i%n + n) % n }

// edgeReflect mirrors about the centres of the outermost elements.
func edgeReflect(i, n int) int {
	i = edgeWrap(i, max(2*n-2, 1))
	return min(i, 2*n-2-i)
}

// edgeMirror mirrors about the outer sides of the outermost elements.
func edgeMirror(i, n int) int {
	i = edgeWrap(i, 2*n)
	return min(i, 2*n-1-i)
}
