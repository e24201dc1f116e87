package ops

import (
	"math"
	"slices"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() {
	register("Softmax", 1, softmaxFamily(kernels.Softmax, softmaxRow))
	register("LogSoftmax", 1, softmaxFamily(kernels.LogSoftmax, logSoftmaxRow))
	register("Hardmax", 1, softmaxFamily(hardmaxRow[float32], hardmaxRow[float64]))
}

func logSoftmaxRow(dst, src []float64) {
	total := reduceLogSumExp(src)
	for i, x := range src {
		dst[i] = x - total
	}
}

func softmaxRow(dst, src []float64) {
	logSoftmaxRow(dst, src)
	for i, x := range dst {
		dst[i] = math.Exp(x)
	}
}

func hardmaxRow[T tensor.Number](dst, src []T) {
	best := argExtreme(src, true, false)
	clear(dst)
	dst[best] = 1
}

// readSoftmaxRows returns a function that gives the size of a row, and how far apart its elements lie.
// Before opset 13 a row spans the axis and all those after it.
func readSoftmaxRows(s *Spec) func(x *tensor.Tensor) (size, inner int, err error) {
	flattens := s.Opset < 13
	given := s.Int("axis", -1)
	if flattens {
		given = s.Int("axis", 1)
	}
	return func(x *tensor.Tensor) (size, inner int, err error) {
		axis, err := normAxis(given, x.Rank())
		if err != nil {
			return 0, 0, err
		}
		_, size, inner = x.Around(axis)
		if flattens {
			return size * inner, 1, nil
		}
		return size, inner, nil
	}
}

// softmaxFamily builds an operator that maps each row along an axis.
func softmaxFamily(vector func(dst, src []float32), float func(dst, src []float64)) Builder {
	return func(s *Spec) (Kernel, error) {
		rows := readSoftmaxRows(s)
		return func(c *Call) error {
			x := c.In[0]
			size, inner, err := rows(x)
			if err != nil {
				return err
			}
			switch t := x.Type; {
			case fitsFloat32(t):
				softmaxAlong(c, size, inner, vector)
			case t.IsFloat():
				softmaxAlong(c, size, inner, float)
			default:
				return unsupportedType(t)
			}
			return nil
		}, nil
	}
}

// softmaxAlong maps rows of the given size whose elements lie inner apart.
func softmaxAlong[T tensor.Number](c *Call, size, inner int, mapRow func(dst, src []T)) {
	unaryVector(c, c.In[0].Type, func(dst, src []T) {
		if len(src) == 0 {
			return
		}
		if inner == 1 {
			for at := 0; at < len(src); at += size {
				mapRow(dst[at:][:size], src[at:][:size])
			}
			return
		}
		rows, outer := Scratch[T](c, len(src)), len(src)/(size*inner)
		transposeMatrices(c, rows, src, outer, size, inner)
		for row := range slices.Chunk(rows, size) {
			mapRow(row, row)
		}
		transposeMatrices(c, dst, rows, outer, inner, size)
	})
}

func transposeMatrices[T tensor.Number](c *Call, dst, src []T, count, rows, cols int) {
	from := tensor.Tensor{Type: tensor.TypeOf[T](), Bytes: tensor.Reinterpret[byte](src)}
	to := tensor.Tensor{Type: from.Type, Bytes: tensor.Reinterpret[byte](dst)}
	c.copyStrided(&to, &from, []int{count, cols, rows}, []int{rows * cols, 1, cols}, 0)
}
