package rewrite_test

import (
	"math"
	"slices"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

// measure returns the probes' extremes on the test inputs.
func measure(t *testing.T, m *ir.Model, probes []rewrite.Probe) rewrite.Extremes {
	t.Helper()
	seen := evaluate(t, m)
	return func(name string) (lo, hi []float32) {
		at := slices.IndexFunc(probes, func(p rewrite.Probe) bool { return p.Value.Name == name })
		x := seen[name]
		if at < 0 || x == nil {
			return nil, nil
		}
		axis := probes[at].Axis
		channels := x.Shape[x.Rank()+axis]
		lo, hi = slices.Repeat([]float32{math.MaxFloat32}, channels), slices.Repeat([]float32{-math.MaxFloat32}, channels)
		for i, v := range x.Floats() {
			c := channelOf(x, axis, i)
			lo[c], hi[c] = min(lo[c], v), max(hi[c], v)
		}
		return lo, hi
	}
}

func equalize(t *testing.T) pass {
	return func(c *rewrite.Context) error {
		return rewrite.Equalize(c, measure(t, c.Model, rewrite.EqualizeProbes(c)))
	}
}

func equalizeByWeights(c *rewrite.Context) error { return rewrite.Equalize(c, nil) }

func smooth(t *testing.T, opts rewrite.SmoothOptions) pass {
	return func(c *rewrite.Context) error {
		return rewrite.Smooth(c, measure(t, c.Model, rewrite.SmoothProbes(c)), opts)
	}
}

// spread returns how many times the loudest channel of a node's input exceeds the median one.
func spread(t *testing.T, m *ir.Model, node string, axis int) float32 {
	t.Helper()
	v := m.NodesByName()[node].Input(0)
	lo, hi := measure(t, m, []rewrite.Probe{{v, axis}})(v.Name)
	for i := range hi {
		hi[i] = max(hi[i], -lo[i])
	}
	slices.Sort(hi)
	return hi[len(hi)-1] / hi[len(hi)/2]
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
			y := b.Op("Pad", b.Op("Relu", unevenConv(b, x)), ints(0, 0, 1, 1, 0, 0, 1, 1))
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
			return depthwise(b, b.Op("Clip", unevenConv(b, x), f32(0), f32(600)), 8)
		}},
		"a reader that is no layer": {false, func(b *builder, x *value) *value {
			y := unevenConv(b, x)
			return b.Op("Mul", depthwise(b, y, 8), b.Op("Tanh", y))
		}},
		"padding with ones": {false, func(b *builder, x *value) *value {
			return depthwise(b, b.Op("Pad", unevenConv(b, x), ints(0, 0, 1, 1, 0, 0, 1, 1), f32(1)), 8)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, p := range []pass{equalize(t), equalizeByWeights} {
				if got := spread(t, apply(t, build(13, image, c.body), rewrite.FoldAffine, p), "reader", -3); (got < 4) != c.evened {
					t.Errorf("the spread is %v", got)
				}
			}
		})
	}
}

func TestEqualizeLeavesKeptAndUnmeasuredRegions(t *testing.T) {
	unmeasured := func(c *rewrite.Context) error {
		return rewrite.Equalize(c, func(string) (lo, hi []float32) { return nil, nil })
	}
	for _, passes := range [][]pass{{rewrite.FoldAffine, keeping("Relu"), equalize(t)}, {rewrite.FoldAffine, unmeasured}} {
		m := build(13, image, func(b *builder, x *value) *value { return depthwise(b, b.Op("Relu", unevenConv(b, x)), 8) })
		if got := spread(t, apply(t, m, passes...), "reader", -3); got < 10 {
			t.Errorf("the spread is %v", got)
		}
	}
}

func unevenNorm(b *builder, x *value) *value {
	return b.Op("LayerNormalization", x, uneven(8), b.Weight(8))
}

// reader is a linear layer whose weights make up for the loud channel, as trained ones do.
func reader(b *builder, x *value) *value {
	w := b.Random(1, 8, 8)
	for i := range 8 {
		w.Floats()[8+i] /= 25
	}
	y := b.Op("MatMul", x, w)
	y.Producer().Name = "reader"
	return b.Op("Add", y, b.Weight(8))
}

func postNorm(b *builder, x *value) *value {
	y := unevenNorm(b, x)
	return b.Op("Add", linear(b, b.Op("Tanh", reader(b, y)), 8, 8), y)
}

func TestSmooth(t *testing.T) {
	for _, c := range []shape{
		{"LayerNormalization", "LayerNormalization MatMul Add MatMul Add", func(b *builder, x *value) *value {
			y := unevenNorm(b, x)
			return b.Op("Add", reader(b, y), b.Op("MatMul", y, b.Random(0.01, 8, 8)))
		}},
		{"gain alone", "Mul MatMul Add", func(b *builder, x *value) *value { return reader(b, b.Op("Mul", uneven(8), x)) }},
		{"gated", "Sigmoid Mul Mul MatMul Add", func(b *builder, x *value) *value {
			return reader(b, b.Op("Mul", b.Op("Sigmoid", x), b.Op("Mul", x, uneven(8))))
		}},
		{"residual", "LayerNormalization Mul MatMul Add Tanh MatMul Add Add", postNorm},
		{"no source", "Mul Abs Mul MatMul Add", func(b *builder, x *value) *value { return reader(b, b.Op("Abs", b.Op("Mul", x, uneven(8)))) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := apply(t, build(17, tokens, c.body), smooth(t, rewrite.SmoothOptions{}))
			if wantOps(t, m, c.want); spread(t, m, "reader", -1) > 4 {
				t.Errorf("the spread is %v", spread(t, m, "reader", -1))
			}
		})
	}
}

func TestSmoothCentresChannels(t *testing.T) {
	m := apply(t, build(17, tokens, postNorm), smooth(t, rewrite.SmoothOptions{NoNewNodes: true}))
	wantOps(t, m, "LayerNormalization MatMul Add Tanh MatMul Add Add")
	v := m.NodesByName()["reader"].Input(0)
	lo, hi := measure(t, m, []rewrite.Probe{{v, -1}})(v.Name)
	if math.Abs(float64(lo[1]+hi[1])) > 0.1*float64(hi[1]) {
		t.Errorf("the loud channel spans %v to %v", lo[1], hi[1])
	}
}

func TestSmoothKeepsWidelySharedWeightsShared(t *testing.T) {
	m := apply(t, build(17, tokens, func(b *builder, x *value) *value {
		w := b.Weight(8, 8)
		for range 3 {
			x = b.Op("MatMul", unevenNorm(b, x), w)
		}
		return x
	}), smooth(t, rewrite.SmoothOptions{Strength: 0.5}))
	if uses := m.NodesByName()["MatMul"].Input(1).NumUses(); uses != 3 {
		t.Errorf("the weight has %d readers, want 3", uses)
	}
}

func TestSmoothOverride(t *testing.T) {
	model := func() *ir.Model {
		return build(17, tokens, func(b *builder, x *value) *value { return reader(b, unevenNorm(b, x)) })
	}
	for strength, evened := range map[float64]bool{-1: false, 1: true} {
		override := func(n *ir.Node) (float64, bool) { return strength, n.Name == "reader" }
		m := apply(t, model(), smooth(t, rewrite.SmoothOptions{Strength: 0.5, Override: override}))
		if got := spread(t, m, "reader", -1); (got < 1.1) != evened {
			t.Errorf("strength %v: the spread is %v", strength, got)
		}
	}
}

// grained runs a pass with every weighted layer of one grain.
func grained(g rewrite.Grain, run pass) pass {
	return func(c *rewrite.Context) error {
		c.Grains = map[*ir.Node]rewrite.Grain{}
		for n := range c.Model.Nodes() {
			c.Grains[n] = g
		}
		return run(c)
	}
}

// scaledChain has two MatMuls, the first with its output channels multiplied by gains and moved by shifts.
func scaledChain(gains, shifts []float32) *ir.Model {
	return build(17, tokens, func(b *builder, x *value) *value {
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

func TestBalancingSuitsTheGrain(t *testing.T) {
	model := func() *ir.Model { return scaledChain([]float32{1, 25, 1, 1, 1, 1, 1, 1}, make([]float32, 8)) }
	before := columnPeaks(model())
	for _, g := range []rewrite.Grain{rewrite.Wide, rewrite.ByTensor} {
		if got := columnPeaks(apply(t, model(), grained(g, smooth(t, rewrite.SmoothOptions{Strength: 0.5})))); !slices.Equal(got, before) {
			t.Errorf("grain %d: smoothing changed the weights from %v to %v", g, before, got)
		}
	}
	if got := columnPeaks(apply(t, model(), grained(rewrite.Wide, equalize(t)))); !slices.Equal(got, before) {
		t.Errorf("with wide activations, equalising changed the weights from %v to %v", before, got)
	}
	got := columnPeaks(apply(t, model(), grained(rewrite.ByTensor, equalize(t))))
	if ratio := func(p []float32) float32 { return slices.Max(p) / slices.Min(p) }; ratio(got) > ratio(before)/3 {
		t.Errorf("with one scale, the peaks went from %v to only %v", before, got)
	}
}

func TestAChannelThatSeldomFiresIsNotEnlarged(t *testing.T) {
	m := scaledChain([]float32{1, 25, 1, 1, 1, 1, 1, 25}, make([]float32, 8))
	sums := m.NodesByName()["Add"]
	_, hi := measure(t, m, []rewrite.Probe{{sums.Output(0), -1}})(sums.Output(0).Name)
	sums.Input(1).Const.Floats()[7] = 0.01 - hi[7]
	before := columnPeaks(m)
	after := columnPeaks(apply(t, m, equalize(t)))
	if seldom, quiet := after[7]/before[7], after[0]/before[0]; seldom > 4 || quiet < 2*seldom {
		t.Errorf("the channel that seldom fires grew %v times, and a quiet one %v times", seldom, quiet)
	}
}
