package ops

import (
	"errors"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

func init() {
	register("QuantizeLinear", 10, buildQuantize)
	register("DequantizeLinear", 10, buildDequantize)
	registerIn(ir.MicrosoftDomain, "QuantizeLinear", 1, buildQuantize)
	registerIn(ir.MicrosoftDomain, "DequantizeLinear", 1, buildDequantize)
	register("DynamicQuantizeLinear", 11, plainKernel(runDynamicQuantize))
	registerIn(FusedDomain, "FakeQuantize", 1, plainKernel(runFakeQuantize))
}

// quantGrid lays scales and zero points over a tensor, which it sees as [outer, size, inner].
type quantGrid struct {
	scales, zeros      []float32
	outer, size, inner int
	// block is 0 when there is one scale for each index along the axis.
	block int
}

// quantRun is a stretch of elements with either one scale and zero point, or one of each for every element.
type quantRun struct {
	from, to int
	// first is the index of the first of scales among all.
	first         int
	scales, zeros []float32
}

func (r quantRun) params(i int) (scale, zero float32) {
	i = min(i, len(r.scales)-1)
	return r.scales[i], r.zeros[i]
}

// newQuantGrid reads the scale and zero point from inputs 1 and 2.
func newQuantGrid(c *Call, axis, block int) (g quantGrid, err error) {
	x, scale, zero := c.In[0], c.In[1], c.Input(2)
	g = quantGrid{scales: valuesAs[float32](c, scale), outer: 1, size: 1, inner: x.Len()}
	if zero == nil {
		g.zeros = Scratch[float32](c, len(g.scales))
		clear(g.zeros)
	} else if g.zeros = valuesAs[float32](c, zero); len(g.zeros) != len(g.scales) {
		return g, errors.New("the scale and the zero point differ in size")
	}
	if len(g.scales) == 1 && (block == 0 || scale.Rank() == 0) {
		return g, nil
	}
	if axis, err = normAxis(axis, x.Rank()); err != nil {
		return g, err
	}
	g.outer, g.size, g.inner = x.Around(axis)
	want := x.Shape[axis : axis+1]
	if block > 0 {
		g.block = min(block, max(g.size, 1))
		want = c.dims(x.Shape, 0)
		want[axis] = g.blocks()
	}
	if !slices.Equal(scale.Shape, want) {
		return g, fmt.Errorf("the scale must have shape %v", slices.Clone(want))
	}
	return g, nil
}

func (g quantGrid) blocks() int { return (g.size + g.block - 1) / g.block }

// runs visits the elements in order, in the longest runs that the layout allows.
func (g quantGrid) runs(yield func(quantRun) bool) {
	total := g.outer * g.size * g.inner
	for from := 0; from < total; {
		outer, index := from/(g.size*g.inner), from/g.inner%g.size
		n, first, count := g.inner, index, 1
		switch {
		case g.block == 0 && g.inner == 1:
			n, count = g.size, g.size
		case g.block > 0 && g.inner == 1:
			n, first = min(g.block, g.size-index), outer*g.blocks()+index/g.block
		case g.block > 0:
			first, count = (outer*g.blocks()+index/g.block)*g.inner, g.inner
		}
		if !yield(quantRun{from, from + n, first, g.scales[first:][:count], g.zeros[first:][:count]}) {
			return
		}
		from += n
	}
}

// quantAttributes reads what QuantizeLinear and DequantizeLinear have in common.
func quantAttributes(s *Spec) (axis, block int, output tensor.DType, err error) {
	axis, block, output = s.Int("axis", 1), s.Int("block_size", 0), tensor.DType(s.Int("output_dtype", 0))
	if block < 0 {
		err = errors.New("block_size is negative")
	}
	return axis, block, output, err
}

func buildQuantize(s *Spec) (Kernel, error) {
	axis, block, declared, err := quantAttributes(s)
	rounding, precision := tensor.Rounding{Overflow: !s.Bool("saturate", true)}, tensor.DType(s.Int("precision", 0))
	if precision != tensor.Undefined && precision != tensor.Float32 {
		return nil, fmt.Errorf("unsupported precision %s", precision)
	}
	return func(c *Call) error {
		t := declared
		if zero := c.Input(2); zero != nil {
			t = zero.Type
		} else if t == tensor.Undefined {
			t = tensor.Uint8
		}
		if declared != tensor.Undefined && declared != t {
			return errors.New("output_dtype is not the type of the zero point")
		}
		grid, err := newQuantGrid(c, axis, block)
		if err != nil {
			return err
		}
		out, src := c.Output(0, t, c.In[0].Shape...), valuesAs[float32](c, c.In[0])
		switch {
		case t.IsMinifloat():
			quantizeToFloats(c, out, src, grid, rounding)
		case t.IsInteger() && t.Size() == 1:
			quantizeToBytes(out, src, grid)
		case t == tensor.Int16 || t == tensor.Uint16:
			quantizeToIntegers(tensor.Data[uint16](out), quant.NewFormat(t, false), src, grid)
		case t == tensor.Int32:
			quantizeToIntegers(tensor.Data[int32](out), quant.NewFormat(t, false), src, grid)
		default:
			return unsupportedType(t)
		}
		return nil
	}, err
}

func quantizeToBytes(out *tensor.Tensor, src []float32, grid quantGrid) {
	scheme := quant.NewFormat(out.Type, false)
	for r := range grid.runs {
		if len(r.scales) == 1 {
			kernels.Quantize(out.Bytes[r.from:r.to], src[r.from:r.to], r.scales[0], int32(r.zeros[0]), scheme.Min, scheme.Max)
		} else {
			quantizeRun(out.Bytes, scheme, src, r)
		}
	}
}

func quantizeToIntegers[T tensor.Number](dst []T, scheme quant.Format, src []float32, grid quantGrid) {
	for r := range grid.runs {
		quantizeRun(dst, scheme, src, r)
	}
}

func quantizeRun[T tensor.Number](dst []T, scheme quant.Format, src []float32, r quantRun) {
	for i, x := range src[r.from:r.to] {
		scale, zero := r.params(i)
		dst[r.from+i] = T(scheme.Quantize(x, quant.Params{Scale: scale, Zero: int32(zero)}))
	}
}

func quantizeToFloats(c *Call, out *tensor.Tensor, src []float32, grid quantGrid, rounding tensor.Rounding) {
	scaled := Scratch[float32](c, len(src))
	for r := range grid.runs {
		kernels.Div(scaled[r.from:r.to], src[r.from:r.to], r.scales)
		kernels.Add(scaled[r.from:r.to], scaled[r.from:r.to], r.zeros)
	}
	tensor.EncodeMinifloats(out, scaled, rounding)
}

func buildDequantize(s *Spec) (Kernel, error) {
	axis, block, declared, err := quantAttributes(s)
	return func(c *Call) error {
		x, t := c.In[0], declared
		if zero := c.Input(2); zero != nil && zero.Type != x.Type {
			return errors.New("the input and its zero point differ in type")
		}
		if t == tensor.Undefined {
			t = c.In[1].Type
		}
		if !t.IsFloat() || t.IsMinifloat() {
			return unsupportedType(t)
		}
		grid, err := newQuantGrid(c, axis, block)
		if err != nil {
			return err
		}
		out := c.Output(0, t, x.Shape...)
		dst := resultAs[float32](c, out)
		dequantizeInto(dst, x, grid)
		storeResult(out, dst)
		return nil
	}, err
}

func dequantizeInto(dst []float32, x *tensor.Tensor, grid quantGrid) {
	if !x.Type.IsInteger() || x.Type.Size() > 1 {
		tensor.CastInto(&tensor.Tensor{Type: tensor.Float32, Shape: x.Shape, Bytes: tensor.Reinterpret[byte](dst)}, x)
	}
	for r := range grid.runs {
		run := dst[r.from:r.to]
		if x.Type.IsInteger() && x.Type.Size() == 1 {
			if len(r.scales) == 1 {
				kernels.Dequantize(run, x.Bytes[r.from:r.to], x.Type.IsSigned(), r.scales[0], int32(r.zeros[0]))
				continue
			}
			kernels.Dequantize(run, x.Bytes[r.from:r.to], x.Type.IsSigned(), 1, 0)
		}
		kernels.Sub(run, run, r.zeros)
		kernels.Mul(run, run, r.scales)
	}
}

// runFakeQuantize is QuantizeLinear followed by DequantizeLinear, with one float32 scale and a zero point of
// at most 16 bits.
func runFakeQuantize(c *Call) error {
	scale, zero := c.In[1].Floats()[0], valuesAs[int32](c, c.In[2])[0]
	scheme := quant.NewFormat(c.In[2].Type, false)
	unaryVector(c, tensor.Float32, func(dst, src []float32) {
		kernels.FakeQuantize(dst, src, scale, zero, scheme.Min, scheme.Max)
	})
	return nil
}

func runDynamicQuantize(c *Call) error {
	x := c.In[0]
	if x.Type != tensor.Float32 {
		return unsupportedType(x.Type)
	}
	p := quantizeDynamically(c.Output(0, tensor.Uint8, x.Shape...).Bytes, x.Floats())
	c.Output(1, tensor.Float32).Floats()[0] = p.Scale
	c.Output(2, tensor.Uint8).Bytes[0] = uint8(p.Zero)
	return nil
}

// quantizeDynamically quantizes src to uint8 over its own range, with the float32 arithmetic that ONNX lays down.
func quantizeDynamically(dst []byte, src []float32) quant.Params {
	scheme, p := quant.NewFormat(tensor.Uint8, false), quant.Params{Scale: 1}
	lo, hi := min(kernels.Least(src), 0), max(kernels.Greatest(src), 0)
	if hi > lo {
		p.Scale = (hi - lo) / float32(scheme.Max)
	}
	p.Zero = scheme.Quantize(-lo, p)
	kernels.Quantize(dst, src, p.Scale, p.Zero, scheme.Min, scheme.Max)
	return p
}
