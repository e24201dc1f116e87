package ops

import (
	"fmt"
	"math"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() {
	register("MaxPool", 1, buildMaxPool)
	register("AveragePool", 1, inFloat32(buildAveragePool))
	register("LpPool", 2, inFloat32(buildLpPool))
	register("GlobalAveragePool", 1, inFloat32(func(*Spec) (Kernel, error) { return globalPool(kernels.Mean), nil }))
	register("GlobalMaxPool", 1, inFloat32(func(*Spec) (Kernel, error) { return globalPool(kernels.Greatest), nil }))
	register("GlobalLpPool", 2, inFloat32(buildGlobalLpPool))
}

func readPool(s *Spec) (*windowAttrs, error) {
	s.Require("kernel_shape")
	a, err := readWindow(s)
	a.ceil = s.Bool("ceil_mode", false)
	return a, err
}

// pooled places the window on input 0, and makes output 0.
func (a *windowAttrs) pooled(c *Call) (w placedWindow, channels int, y *tensor.Tensor, err error) {
	x := c.In[0]
	if w, err = a.place(x.Shape, a.kernel); err != nil {
		return w, 0, nil, err
	}
	return w, x.Shape[0] * x.Shape[1], c.Output(0, x.Type, w.shapeOf(c, x.Shape[0], x.Shape[1], false)...), nil
}

func buildMaxPool(s *Spec) (Kernel, error) {
	attrs, err := readPool(s)
	columnMajor, wantIndices := s.Bool("storage_order", false), s.Node.Output(1) != nil
	return func(c *Call) error {
		x := c.In[0]
		if !tensor.Castable(x.Type) || !x.Type.IsFloat() && x.Type.Bits() != 8 {
			return unsupportedType(x.Type)
		}
		w, channels, y, err := attrs.pooled(c)
		switch {
		case err != nil:
			return err
		case wantIndices || x.Type == tensor.Float64:
			maxPoolIndexed(c, &w.Window, y, columnMajor)
		default:
			wide := resultAs[float32](c, y)
			kernels.MaxPool(wide, valuesAs[float32](c, x), channels, &w.Window, c.Threads, c.floatScratch)
			storeResult(y, wide)
		}
		return nil
	}, err
}

// maxPoolIndexed also writes where in the whole input each maximum first occurs.
func maxPoolIndexed(c *Call, w *kernels.Window, y *tensor.Tensor, columnMajor bool) {
	x, largest := valuesAs[float64](c, c.In[0]), resultAs[float64](c, y)
	indices := tensor.Data[int64](c.Output(1, tensor.Int64, y.Shape...))
	for i := range largest {
		base, best, where := i/w.Outputs()*w.Inputs(), math.Inf(-1), -1
		w.Each(i%w.Outputs(), func(_, in int) {
			if v := x[base+in]; v > best || where < 0 && v == best {
				best, where = v, in
			}
		})
		if columnMajor && where >= 0 {
			i0, i1, i2 := where/(w[1].In*w[2].In), where/w[2].In%w[1].In, where%w[2].In
			where = (i2*w[1].In+i1)*w[0].In + i0
		}
		largest[i], indices[i] = best, int64(base+where)
	}
	storeResult(y, largest)
}

func buildAveragePool(s *Spec) (Kernel, error) {
	attrs, err := readPool(s)
	countOf := windowCounter(s)
	return func(c *Call) error {
		w, channels, out, err := attrs.pooled(c)
		if err != nil || out.Len() == 0 {
			return err
		}
		y, counts := tensor.Data[float32](out), countOf(c, &w)
		kernels.SumPool(y, tensor.Data[float32](c.In[0]), channels, &w.Window, c.Threads, c.floatScratch)
		for ; len(y) > 0; y = y[len(counts):] {
			kernels.Div(y[:len(counts)], y[:len(counts)], counts)
		}
		return nil
	}, err
}

// windowCounter returns what gives an AveragePool's divisors. Before opset 19 the standard is silent on a window that
// hangs over the padding, and with count_include_pad ONNX Runtime divides by the whole kernel.
func windowCounter(s *Spec) func(*Call, *placedWindow) []float32 {
	countPadding, old := s.Bool("count_include_pad", false), s.Opset < 19
	return func(c *Call, w *placedWindow) []float32 {
		counts := windowCounts(c, w, countPadding)
		for i := 0; countPadding && old && i < len(counts); i++ {
			counts[i] = float32(w.Taps())
		}
		return counts
	}
}

// windowCounts returns the divisor of each output. What a rounded-up window has beyond the padding never counts.
func windowCounts(c *Call, w *placedWindow, countPadding bool) []float32 {
	counted := w.Window
	if countPadding {
		for i := range counted {
			counted[i].In, counted[i].Pad = counted[i].In+counted[i].Pad+w.after[i], 0
		}
	}
	counts := Scratch[float32](c, w.Outputs())
	for out := range counts {
		n := 0
		counted.Each(out, func(_, _ int) { n++ })
		counts[out] = float32(max(n, 1))
	}
	return counts
}

func buildLpPool(s *Spec) (Kernel, error) {
	attrs, err := readPool(s)
	p := float64(s.Int("p", 2))
	return func(c *Call) error {
		w, _, out, err := attrs.pooled(c)
		if err != nil {
			return err
		}
		x, y := tensor.Data[float32](c.In[0]), tensor.Data[float32](out)
		for i := range y {
			channel, sum := x[i/w.Outputs()*w.Inputs():], 0.0
			w.Each(i%w.Outputs(), func(_, in int) { sum += math.Pow(math.Abs(float64(channel[in])), p) })
			y[i] = float32(math.Pow(sum, 1/p))
		}
		return nil
	}, err
}

func globalPool(reduce func(channel []float32) float32) Kernel {
	return func(c *Call) error {
		x := c.In[0]
		if x.Rank() < 2 {
			return fmt.Errorf("input %s has no channels", x)
		}
		shape := c.dims(x.Shape, 0)
		for i := range shape[2:] {
			shape[2+i] = 1
		}
		values, size := tensor.Data[float32](x), tensor.Count(x.Shape[2:])
		y := tensor.Data[float32](c.Output(0, tensor.Float32, shape...))
		for i := range y {
			y[i] = reduce(values[i*size:][:size])
		}
		return nil
	}
}

func buildGlobalLpPool(s *Spec) (Kernel, error) {
	p := float64(s.Int("p", 2))
	return globalPool(func(channel []float32) float32 {
		var sum float64
		for _, v := range channel {
			sum += math.Pow(math.Abs(float64(v)), p)
		}
		return float32(math.Pow(sum, 1/p))
	}), nil
}
