package smooth_test

import (
	"math"
	"testing"

	"qtool/internal/algo/balance"
	"qtool/internal/algo/smooth"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/quant"
	"qtool/internal/rewrite"
	"qtool/internal/rewrite/rewritetest"
	"qtool/internal/tensor"
)

type (
	builder = irtest.Builder
	value   = ir.Value
)

var tokens = []int{-1, 5, 8}

// smoothing smooths with one strength. The node named reader has the scheme, if there is one.
func smoothing(t *testing.T, scheme *balance.Scheme, strength *float64) rewritetest.Pass {
	return func(c *rewrite.Context) error {
		schemes := balance.Schemes{}
		if scheme != nil {
			schemes[c.Model.NodesByName()["reader"]] = *scheme
		}
		stats := rewritetest.Observe(t, c.Model, smooth.Targets(c, schemes)...)
		smooth.Apply(c, schemes, balance.Parts{stats}, func(*ir.Node) *float64 { return strength })
		return nil
	}
}

// uneven returns gains for 8 channels, one of them loud and one dead.
func uneven() *tensor.Tensor { return tensor.Vector[float32](1, 25, 1, 0, 1, 1, 1, 1) }

func unevenNorm(b *builder, x *value) *value {
	return b.Op("LayerNormalization", x, uneven(), b.Weight(8))
}

// reader is a linear node whose weights make up for the loud channel, as trained ones do.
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
	return b.Op("Add", b.Op("Add", b.Weight(8), b.Op("MatMul", b.Op("Tanh", reader(b, y)), b.Weight(8, 8))), y)
}

func TestSmooth(t *testing.T) {
	for _, c := range []struct {
		name, want string
		body       func(b *builder, x *value) *value
	}{
		{"LayerNormalization", "LayerNormalization MatMul Add MatMul Add", func(b *builder, x *value) *value {
			y := unevenNorm(b, x)
			return b.Op("Add", reader(b, y), b.Op("MatMul", y, b.Random(0.01, 8, 8)))
		}},
		{"gain alone", "Mul MatMul Add", func(b *builder, x *value) *value { return reader(b, b.Op("Mul", uneven(), x)) }},
		{"gated", "Sigmoid Mul Mul MatMul Add", func(b *builder, x *value) *value {
			return reader(b, b.Op("Mul", b.Op("Sigmoid", x), b.Op("Mul", x, uneven())))
		}},
		{"residual", "LayerNormalization Mul MatMul Add Tanh MatMul Add Add", postNorm},
		{"no source", "Mul Abs Mul MatMul Add", func(b *builder, x *value) *value { return reader(b, b.Op("Abs", b.Op("Mul", x, uneven()))) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := rewritetest.Apply(t, rewritetest.Build(17, tokens, c.body), smoothing(t, nil, nil))
			rewritetest.WantOps(t, m, c.want)
			if rewritetest.Spread(t, m, "reader", -1) > 4 {
				t.Errorf("the spread is %v", rewritetest.Spread(t, m, "reader", -1))
			}
		})
	}
}

func TestSmoothCentresChannels(t *testing.T) {
	m := rewritetest.Apply(t, rewritetest.Build(17, tokens, postNorm), smoothing(t, nil, nil))
	v := m.NodesByName()["reader"].Input(0)
	lo, hi := rewritetest.Extremes(t, m, v, -1)
	if math.Abs(float64(lo[1]+hi[1])) > 0.1*float64(hi[1]) {
		t.Errorf("the loud channel spans %v to %v", lo[1], hi[1])
	}
}

func TestSmoothKeepsWidelySharedWeightsShared(t *testing.T) {
	m := rewritetest.Apply(t, rewritetest.Build(17, tokens, func(b *builder, x *value) *value {
		w := b.Weight(8, 8)
		for range 3 {
			x = b.Op("MatMul", unevenNorm(b, x), w)
		}
		return x
	}), smoothing(t, nil, new(0.5)))
	if uses := m.NodesByName()["MatMul"].Input(1).NumUses(); uses != 3 {
		t.Errorf("the weight has %d readers, want 3", uses)
	}
}

func TestSmoothKeepsTiedWeightsTwins(t *testing.T) {
	decoder := func(b *builder, x *value) *value {
		table := b.Weight(32, 8)
		branch := func(b *builder) []*value {
			rows := b.Op("Gather", table, b.Op("ArgMax", x, ir.Int("axis", 2), ir.Int("keepdims", 0)))
			return []*value{b.Op("MatMul", unevenNorm(b, b.Op("Add", x, rows)), b.Op("Transpose", table))}
		}
		always := b.Op("Greater", b.Op("ReduceL1", x), tensor.Scalar[float32](0))
		return b.Op("If", always, b.Subgraph("then_branch", branch), b.Subgraph("else_branch", branch))
	}
	for want, body := range map[int]func(*builder, *value) *value{
		4: decoder,
		// Another reader of the table would keep its old values in the file.
		0: func(b *builder, x *value) *value {
			y := decoder(b, x)
			return b.Op("Mul", y, b.Op("ReduceL1", b.Op("Mul", b.Graph.Initializers()[0], b.Op("ReduceL1", x))))
		},
	} {
		m := rewritetest.Apply(t, rewritetest.Build(17, tokens, body), rewrite.FoldConstants, smoothing(t, nil, new(0.5)))
		twins, originals, scaled := rewrite.FindTwins(m), map[*value]bool{}, 0
		for n := range m.Nodes() {
			weight, activation := n.Input(1), n.Input(0)
			if n.Is("Gather") {
				weight, activation = n.Input(0), n.Output(0)
			}
			if n.Is("Gather", "MatMul") {
				originals[twins.First(weight)] = true
				if activation.Origin != nil {
					scaled++
				}
			}
		}
		if scaled != want || len(originals) != 1 {
			t.Errorf("%d readers are smoothed, want %d; they have %d different tables", scaled, want, len(originals))
		}
	}
}

func TestSmoothFollowsStrengthAndScheme(t *testing.T) {
	for name, c := range map[string]struct {
		scheme      *balance.Scheme
		strength    float64
		least, most float32
	}{
		"full strength":      {nil, 1, 1, 1.1},
		"switched off":       {nil, 0, 10, 100},
		"16-bit activations": {&balance.Scheme{Activation: quant.NewFormat(tensor.Uint16, false)}, 1, 10, 100},
		"per-tensor weights": {&balance.Scheme{Weight: quant.NewFormat(tensor.Int8, true).PerTensor()}, 1, 10, 100},
	} {
		m := rewritetest.Build(17, tokens, func(b *builder, x *value) *value { return reader(b, unevenNorm(b, x)) })
		if got := rewritetest.Spread(t, rewritetest.Apply(t, m, smoothing(t, c.scheme, &c.strength)), "reader", -1); got < c.least || got > c.most {
			t.Errorf("%s: the spread is %v, want %v to %v", name, got, c.least, c.most)
		}
	}
}
