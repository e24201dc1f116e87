package rewrite_test

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"qtool/internal/algo/balance"
	"qtool/internal/algo/equalize"
	"qtool/internal/algo/smooth"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/rewrite"
	"qtool/internal/rewrite/rewritetest"
	"qtool/internal/tensor"
)

// randomModel wires the operators that the passes look for at random. Every axis but the batch has size 4,
// so that a pass that mistakes one for another still finds a fit.
func randomModel(seed uint64) *ir.Model {
	random := rand.New(rand.NewPCG(seed, 0))
	return build(14, []int{2, 4, 4, 4}, func(b *builder, x *value) *value {
		made := []*value{x}
		operand := func() *value { return b.Weight([][]int{nil, {1}, {4}, {4, 1}, {4, 1, 1}}[random.IntN(5)]...) }
		earlier := func() *value { return made[random.IntN(len(made))] }
		steps := []func() *value{
			func() *value { return conv(b, x, 4, 4, padded) },
			func() *value { return conv(b, x, 4, 1, padded, ir.Int("group", 4)) },
			func() *value { return b.Op("Conv", x, b.Weight(4, 4, 1, 1)) },
			func() *value { return b.Op("ConvTranspose", x, b.Weight(4, 2, 3, 3), padded, ir.Int("group", 2)) },
			func() *value { return linear(b, x, 4, 4) },
			func() *value { return b.Op("MatMul", x, b.Weight(4, 4)) },
			func() *value { return batchNorm(b, x, 4) },
			func() *value { return b.Op("Mul", x, operand()) },
			func() *value { return b.Op("Div", x, operand()) },
			func() *value { return b.Op("Add", operand(), x) },
			func() *value { return b.Op("Sub", operand(), x) },
			func() *value { return b.Op("Add", x, earlier()) },
			func() *value { return b.Op("Mul", earlier(), x) },
			func() *value { return b.Op("MatMul", x, earlier()) },
			func() *value { return b.Op("LeakyRelu", x, ir.Float("alpha", 0.3)) },
			func() *value { return b.Op("HardSigmoid", x) },
			func() *value { return hardSwish(b, x) },
			func() *value { return b.Op("Transpose", x, ir.Ints("perm", 0, 3, 1, 2)) },
			func() *value { return b.Op("MaxPool", x, padded, ir.Ints("kernel_shape", 3, 3)) },
			func() *value {
				return b.Op("AveragePool", x, padded, ir.Ints("kernel_shape", 3, 3), ir.Int("count_include_pad", random.IntN(2)))
			},
			func() *value {
				return b.Op("Conv", b.Op("Concat", earlier(), x, ir.Int("axis", 1)), b.Weight(4, 8, 1, 1))
			},
			func() *value { return b.Op("Reshape", x, b.Op("Shape", earlier())) },
		}
		for range 2 + random.IntN(7) {
			x = steps[random.IntN(len(steps))]()
			made = append(made, x)
		}
		return x
	})
}

func equalizeByWeights(c *rewrite.Context) error {
	equalize.Apply(c, nil, nil)
	return nil
}

// balanceByData works the regions and the linear inputs through the algorithms that use them.
func balanceByData(t *testing.T) pass {
	return func(c *rewrite.Context) error {
		equalize.Apply(c, nil, balance.Parts{rewritetest.Observe(t, c.Model, equalize.Targets(c)...)})
		smooth.Apply(c, nil, balance.Parts{rewritetest.Observe(t, c.Model, smooth.Targets(c, nil)...)}, func(*ir.Node) *float64 { return nil })
		return nil
	}
}

var withoutData = []pass{
	rewrite.InlineFunctions, rewrite.LiftConstants, rewrite.FoldConstants, upgradeTo(21), rewrite.RemoveNoOps, rewrite.NormalizeGemm, rewrite.FoldBatchNorm, rewrite.FoldBias, rewrite.FoldPad,
	rewrite.DropUnitDilations, rewrite.FuseComposites, rewrite.FuseActivations, rewrite.FoldAffine, everywhere(rewrite.ExpandHardSwish), equalizeByWeights,
}

func TestRandomModelsKeepTheirResult(t *testing.T) {
	for seed := range uint64(300) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			apply(t, randomModel(seed), append(withoutData[seed%2*5:], balanceByData(t))...)
		})
	}
}

// FuzzPasses checks that no model that loads, however malformed, makes a pass panic or break the graph.
func FuzzPasses(f *testing.F) {
	for seed := range uint64(8) {
		f.Add(must(onnxio.Encode(randomModel(seed))))
	}
	f.Add(must(onnxio.Encode(withFunctions())))
	f.Add(must(onnxio.Encode(build(9, tokens, func(b *builder, x *value) *value {
		return branches(b, tensor.Scalar(true), func(b *builder) *value { return tanhGelu(b, x) }, func(b *builder) *value { return layerNorm(b, x) })
	}))))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := onnxio.Decode(data)
		if err != nil {
			return
		}
		c := rewrite.NewContext(m)
		for i, p := range withoutData {
			if p(c) != nil {
				return
			}
			if m.Graph.Prune(); m.Check() != nil {
				t.Fatalf("after pass %d: %v", i, m.Check())
			}
		}
	})
}
