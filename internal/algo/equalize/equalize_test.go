package equalize_test

import (
	"slices"
	"testing"

	"qtool/internal/algo/balance"
	"qtool/internal/algo/equalize"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/observe"
	"qtool/internal/quant"
	"qtool/internal/rewrite"
	"qtool/internal/rewrite/rewritetest"
	"qtool/internal/tensor"
)

type (
	builder = irtest.Builder
	value   = ir.Value
)

var (
	image  = []int{-1, 4, 6, 6}
	tokens = []int{-1, 5, 8}
	padded = ir.Ints("pads", 1, 1, 1, 1)
)

func conv(b *builder, x *value, out, in int, attrs ...any) *value {
	return b.Op("Conv", append([]any{x, b.Weight(out, in, 3, 3), b.Weight(out)}, attrs...)...)
}

// byData equalizes with every node in the scheme, if there is one.
func byData(t *testing.T, scheme *balance.Scheme) rewritetest.Pass {
	return func(c *rewrite.Context) error {
		schemes := balance.Schemes{}
		for n := range c.Model.Nodes() {
			if scheme != nil {
				schemes[n] = *scheme
			}
		}
		equalize.Apply(c, schemes, balance.Parts{rewritetest.Observe(t, c.Model, equalize.Targets(c)...)})
		return nil
	}
}

func byWeights(c *rewrite.Context) error {
	equalize.Apply(c, nil, nil)
	return nil
}

// uneven returns factors for 8 channels, one of them loud and one dead.
func uneven(shape ...int) *tensor.Tensor {
	return tensor.Of([]float32{1, 25, 1, 0, 1, 1, 1, 1}, shape...)
}

func unevenConv(b *builder, x *value) *value {
	return b.Op("Mul", conv(b, x, 8, 4, padded), uneven(8, 1, 1))
}

func depthwise(b *builder, x *value, channels int) *value {
	y := conv(b, x, channels, 1, ir.Int("group", channels), padded)
	y.Producer().Name = "reader"
	return y
}

func TestEqualize(t *testing.T) {
	for name, c := range map[string]struct {
		evened bool
		body   func(b *builder, x *value) *value
	}{
		"through Relu, Pad and a pool": {true, func(b *builder, x *value) *value {
			y := b.Op("Pad", b.Op("Relu", unevenConv(b, x)), tensor.Vector[int64](0, 0, 1, 1, 0, 0, 1, 1))
			return depthwise(b, b.Op("MaxPool", y, ir.Ints("kernel_shape", 2, 2)), 8)
		}},
		"two readers": {true, func(b *builder, x *value) *value {
			y := b.Op("PRelu", unevenConv(b, x), b.Weight(8, 1, 1))
			return b.Op("Add", depthwise(b, y, 8), b.Op("ConvTranspose", y, b.Weight(8, 4, 1, 1), ir.Int("group", 2)))
		}},
		"residual": {true, func(b *builder, x *value) *value {
			y := b.Op("Relu", unevenConv(b, x))
			return depthwise(b, b.Op("Add", y, b.Op("Conv", y, b.Random(0.01, 8, 8, 1, 1))), 8)
		}},
		"concatenation": {true, func(b *builder, x *value) *value {
			y := unevenConv(b, x)
			return depthwise(b, b.Op("Concat", conv(b, x, 3, 4, padded), y, ir.Int("axis", 1)), 11)
		}},
		"Relu6": {false, func(b *builder, x *value) *value {
			return depthwise(b, b.Op("Clip", unevenConv(b, x), tensor.Scalar[float32](0), tensor.Scalar[float32](600)), 8)
		}},
		"a reader that is not linear": {false, func(b *builder, x *value) *value {
			y := unevenConv(b, x)
			return b.Op("Mul", depthwise(b, y, 8), b.Op("Tanh", y))
		}},
		"padding with ones": {false, func(b *builder, x *value) *value {
			return depthwise(b, b.Op("Pad", unevenConv(b, x), tensor.Vector[int64](0, 0, 1, 1, 0, 0, 1, 1), tensor.Scalar[float32](1)), 8)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, p := range []rewritetest.Pass{byData(t, nil), byWeights} {
				if got := rewritetest.Spread(t, rewritetest.Apply(t, rewritetest.Build(13, image, c.body), rewrite.FoldAffine, p), "reader", -3); (got < 4) != c.evened {
					t.Errorf("the spread is %v", got)
				}
			}
		})
	}
}

func TestEqualizeLeavesKeptAndUnmeasuredRegions(t *testing.T) {
	unmeasured := func(c *rewrite.Context) error {
		equalize.Apply(c, nil, balance.Parts{new(observe.Stats)})
		return nil
	}
	keepRelu := func(c *rewrite.Context) error {
		c.Keep = func(n *ir.Node) bool { return n.Op == "Relu" }
		return nil
	}
	for _, passes := range [][]rewritetest.Pass{{rewrite.FoldAffine, keepRelu, byData(t, nil)}, {rewrite.FoldAffine, unmeasured}} {
		m := rewritetest.Build(13, image, func(b *builder, x *value) *value { return depthwise(b, b.Op("Relu", unevenConv(b, x)), 8) })
		if got := rewritetest.Spread(t, rewritetest.Apply(t, m, passes...), "reader", -3); got < 10 {
			t.Errorf("the spread is %v", got)
		}
	}
}

// scaledChain has two MatMuls, the first with its output channels multiplied by gains and moved by shifts.
func scaledChain(gains, shifts []float32) *ir.Model {
	return rewritetest.Build(17, tokens, func(b *builder, x *value) *value {
		w := b.Random(0.3, 8, 8)
		for i := range w.Floats() {
			w.Floats()[i] *= gains[i%8]
		}
		return b.Op("MatMul", b.Op("Relu", b.Op("Add", b.Op("MatMul", x, w), tensor.Vector(shifts...))), b.Weight(8, 8))
	})
}

// columnPeaks returns the largest weight of each output channel of the first MatMul.
func columnPeaks(m *ir.Model) []float32 {
	peaks := make([]float32, 8)
	for i, w := range m.NodesByName()["MatMul"].Input(1).Const.Floats() {
		peaks[i%8] = max(peaks[i%8], w, -w)
	}
	return peaks
}

func TestEqualizeSuitsTheScheme(t *testing.T) {
	model := func() *ir.Model { return scaledChain([]float32{1, 25, 1, 1, 1, 1, 1, 1}, make([]float32, 8)) }
	before := columnPeaks(model())
	wide := balance.Scheme{Activation: quant.NewFormat(tensor.Uint16, false)}
	if got := columnPeaks(rewritetest.Apply(t, model(), byData(t, &wide))); !slices.Equal(got, before) {
		t.Errorf("with 16-bit activations, the weights went from %v to %v", before, got)
	}
	perTensor := balance.Scheme{Activation: wide.Activation, Weight: quant.NewFormat(tensor.Int8, true).PerTensor()}
	got := columnPeaks(rewritetest.Apply(t, model(), byData(t, &perTensor)))
	if ratio := func(p []float32) float32 { return slices.Max(p) / slices.Min(p) }; ratio(got) > ratio(before)/3 {
		t.Errorf("with one scale, the peaks went from %v to only %v", before, got)
	}
}

func TestAChannelThatSeldomFiresIsNotEnlarged(t *testing.T) {
	m := scaledChain([]float32{1, 25, 1, 1, 1, 1, 1, 25}, make([]float32, 8))
	sums := m.NodesByName()["Add"]
	_, hi := rewritetest.Extremes(t, m, sums.Output(0), -1)
	sums.Input(1).Const.Floats()[7] = 0.01 - hi[7]
	before := columnPeaks(m)
	after := columnPeaks(rewritetest.Apply(t, m, byData(t, nil)))
	if seldom, quiet := after[7]/before[7], after[0]/before[0]; seldom > 4 || quiet < 2*seldom {
		t.Errorf("the channel that seldom fires grew %v times, and a quiet one %v times", seldom, quiet)
	}
}
