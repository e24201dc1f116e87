package ops

import (
	"errors"
	"math"
	"slices"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// reduceOp turns a row into one value. Like binaryOp it has a form for each kind of type, but integers for
// which it has none are reduced as floats.
type reduceOp struct {
	vector   func(row []float32) float32
	float    func(row []float64) float64
	signed   func(row []int64) int64
	unsigned func(row []uint64) uint64
	// extreme marks Max and Min, whose value for an empty row is the least or greatest of the type.
	extreme bool
}

func init() {
	for _, e := range []struct {
		op string
		// axesInput is the opset in which the axes became an input.
		axesInput int
		reduceOp
	}{
		{"ReduceSum", 13, reduceOp{vector: kernels.Sum, float: reduceSum[float64], signed: reduceSum[int64], unsigned: reduceSum[uint64]}},
		{"ReduceMean", 18, reduceOp{vector: kernels.Mean, float: reduceMean[float64], signed: reduceMean[int64], unsigned: reduceMean[uint64]}},
		{"ReduceProd", 18, reduceOp{float: reduceProduct[float64], signed: reduceProduct[int64], unsigned: reduceProduct[uint64]}},
		{"ReduceL1", 18, reduceOp{float: reduceL1[float64], signed: reduceL1[int64], unsigned: reduceSum[uint64]}},
		{"ReduceSumSquare", 18, reduceOp{float: reduceSquares[float64], signed: reduceSquares[int64], unsigned: reduceSquares[uint64]}},
		{"ReduceL2", 18, reduceOp{float: func(row []float64) float64 { return math.Sqrt(reduceSquares(row)) }}},
		{"ReduceLogSum", 18, reduceOp{float: func(row []float64) float64 { return math.Log(reduceSum(row)) }}},
		{"ReduceLogSumExp", 18, reduceOp{float: reduceLogSumExp}},
		{"ReduceMax", 18, reduceOp{vector: reduceWith(float32(math.Inf(-1)), slices.Max[[]float32]), extreme: true,
			float: reduceWith(math.Inf(-1), slices.Max[[]float64]), signed: reduceWith(math.MinInt64, slices.Max[[]int64]), unsigned: reduceWith(0, slices.Max[[]uint64])}},
		{"ReduceMin", 18, reduceOp{vector: reduceWith(float32(math.Inf(1)), slices.Min[[]float32]), extreme: true,
			float: reduceWith(math.Inf(1), slices.Min[[]float64]), signed: reduceWith(math.MaxInt64, slices.Min[[]int64]), unsigned: reduceWith(math.MaxUint64, slices.Min[[]uint64])}},
	} {
		register(e.op, 1, func(s *Spec) (Kernel, error) { return e.build(s, e.axesInput), nil })
	}
	register("ArgMax", 1, func(s *Spec) (Kernel, error) { return buildArgExtreme(s, true), nil })
	register("ArgMin", 1, func(s *Spec) (Kernel, error) { return buildArgExtreme(s, false), nil })
}

func reduceSum[T tensor.Number](row []T) (sum T) {
	for _, x := range row {
		sum += x
	}
	return sum
}

func reduceMean[T tensor.Number](row []T) T { return reduceSum(row) / T(len(row)) }

func reduceProduct[T tensor.Number](row []T) T {
	product := T(1)
	for _, x := range row {
		product *= x
	}
	return product
}

func reduceL1[T tensor.Number](row []T) (sum T) {
	for _, x := range row {
		sum += max(x, -x)
	}
	return sum
}

func reduceSquares[T tensor.Number](row []T) (sum T) {
	for _, x := range row {
		sum += x * x
	}
	return sum
}

func reduceLogSumExp(row []float64) float64 {
	if len(row) == 0 {
		return math.Inf(-1)
	}
	peak, sum := slices.Max(row), 0.0
	if math.IsInf(peak, 0) {
		return peak
	}
	for _, x := range row {
		sum += math.Exp(x - peak)
	}
	return peak + math.Log(sum)
}

// reduceWith gives a function of rows a value for the empty one.
func reduceWith[T any](empty T, f func(row []T) T) func(row []T) T {
	return func(row []T) T {
		if len(row) == 0 {
			return empty
		}
		return f(row)
	}
}

func (op reduceOp) build(s *Spec, axesInput int) Kernel {
	givenAxes, keep, noneMeansNone := s.intsArgument("axes", 1, axesInput), s.Bool("keepdims", true), s.Bool("noop_with_empty_axes", false)
	return func(c *Call) error {
		x := c.In[0]
		axes, err := c.normAxes(givenAxes(c), x.Rank())
		if err != nil {
			return err
		}
		if len(axes) == 0 && !noneMeansNone {
			axes = c.otherAxes(nil, x.Rank())
		}
		slices.Sort(axes)
		rows := c.axesLast(x, axes)
		op.compute(c, c.Output(0, x.Type, c.reducedShape(x.Shape, axes, keep)...), &rows)
		return nil
	}
}

func (op reduceOp) compute(c *Call, out, rows *tensor.Tensor) {
	switch t := rows.Type; {
	case fitsFloat32(t) && op.vector != nil:
		reduceRows(c, out, rows, op.vector)
	case t.IsSigned() && op.extreme && rows.Len() == 0:
		lo, hi := t.Limits()
		reduceRows(c, out, rows, func(row []int64) int64 { return min(max(op.signed(row), lo), hi) })
	case t.IsSigned() && op.signed != nil:
		reduceRows(c, out, rows, op.signed)
	case isUnsignedOrBool(t) && op.unsigned != nil:
		reduceRows(c, out, rows, op.unsigned)
	default:
		reduceRows(c, out, rows, op.float)
	}
}

// reduceRows fills out from a tensor that holds one row for each of its elements.
func reduceRows[From, To tensor.Number](c *Call, out, rows *tensor.Tensor, reduce func(row []From) To) {
	dst, src := resultAs[To](c, out), valuesAs[From](c, rows)
	n := len(src) / max(len(dst), 1)
	for i := range dst {
		dst[i] = reduce(src[i*n:][:n])
	}
	storeResult(out, dst)
}

// otherAxes lists the axes below rank that are not among the given ones, with room to append those.
func (c *Call) otherAxes(axes []int, rank int) []int {
	others := c.dims(nil, rank)
	for axis := range rank {
		if !slices.Contains(axes, axis) {
			others = append(others, axis)
		}
	}
	return others
}

// axesLast returns x with the given axes moved to the end, in scratch if that moves any element.
func (c *Call) axesLast(x *tensor.Tensor, axes []int) tensor.Tensor {
	perm := append(c.otherAxes(axes, x.Rank()), axes...)
	moved := tensor.Tensor{Type: x.Type, Shape: c.pick(x.Shape, perm), Bytes: x.Bytes}
	if !keepsOrder(x.Shape, perm) {
		moved.Bytes = Scratch[byte](c, len(x.Bytes))
		c.permute(&moved, x, perm)
	}
	return moved
}

func (c *Call) reducedShape(shape, axes []int, keep bool) []int {
	if !keep {
		return c.pick(shape, c.otherAxes(axes, len(shape)))
	}
	shape = c.dims(shape, 0)
	for _, axis := range axes {
		shape[axis] = 1
	}
	return shape
}

func buildArgExtreme(s *Spec, largest bool) Kernel {
	given, keep, last := []int{s.Int("axis", 0)}, s.Bool("keepdims", true), s.Bool("select_last_index", false)
	return func(c *Call) error {
		x := c.In[0]
		axes, err := c.normAxes(given, x.Rank())
		if err != nil {
			return err
		}
		out, rows := c.Output(0, tensor.Int64, c.reducedShape(x.Shape, axes, keep)...), c.axesLast(x, axes)
		switch t := x.Type; {
		case x.Len() == 0 && out.Len() > 0:
			return errors.New("the axis is empty")
		case fitsFloat32(t):
			argExtremes[float32](c, out, &rows, largest, last)
		case t.IsFloat():
			argExtremes[float64](c, out, &rows, largest, last)
		case t.IsSigned():
			argExtremes[int64](c, out, &rows, largest, last)
		default:
			argExtremes[uint64](c, out, &rows, largest, last)
		}
		return nil
	}
}

func argExtremes[T tensor.Number](c *Call, out, rows *tensor.Tensor, largest, last bool) {
	reduceRows(c, out, rows, func(row []T) int64 { return int64(argExtreme(row, largest, last)) })
}

// argExtreme returns the index of the largest or smallest value: of equals, the first unless last is set.
func argExtreme[T tensor.Number](row []T, largest, last bool) (best int) {
	for i, x := range row {
		if b := row[best]; largest && x > b || !largest && x < b || last && x == b {
			best = i
		}
	}
	return best
}
