package awq_test

import (
	"slices"
	"testing"

	"qtool/internal/algo/algotest"
	"qtool/internal/algo/awq"
	"qtool/internal/algo/tie"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/kernels"
	"qtool/internal/quant"
	"qtool/internal/rewrite"
	"qtool/internal/rewrite/rewritetest"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
)

const width, costly = 32, 5

// rescale scales the input of the last of two MatMuls, once the first has its codes, and checks the float result.
func rescale(t *testing.T, costOfOne float32, change func(weights []*tie.Weight)) (first *tie.Weight, factors []float32) {
	t.Helper()
	m := rewritetest.Build(17, []int{4, width}, func(b *irtest.Builder, x *ir.Value) *ir.Value {
		return b.Op("MatMul", b.Op("MatMul", x, b.Weight(width, width)), b.Weight(width, 64))
	})
	weights := tie.Weights(m, algotest.Plan(m, tensor.Uint4, quant.PerBlock, ""))
	first = weights[0]
	cost := slices.Repeat([]float32{1}, width)
	cost[costly] = costOfOne
	rewritetest.Apply(t, m, func(c *rewrite.Context) (err error) {
		if first.Codes, err = rounding.Nearest(first.Matrix(), first.Grid(), 1); err != nil {
			return err
		}
		change(weights)
		scaler := awq.Scaler{Context: c, Weights: weights}
		if factors = scaler.Factors(weights[1:], cost); factors != nil {
			_, err = scaler.Scale(weights[1:], factors)
		}
		return err
	})
	return first, factors
}

func TestACostlyInputIsEnlarged(t *testing.T) {
	first, factors := rescale(t, 400, func([]*tie.Weight) {})
	if factors == nil || factors[costly] < 2 || factors[costly] != slices.Max(factors) {
		t.Fatalf("got the factors %v", factors)
	}
	var d kernels.Differences
	d.Compare(first.Matrix().Floats(), first.Codes.Dequantize(first.Matrix()).Floats())
	if d.Noise > 0.01*d.Signal {
		t.Errorf("the source's codes did not follow its weights: the noise is %g of the signal", d.Noise/d.Signal)
	}
}

func TestWhatMustOrMayStayIsNotScaled(t *testing.T) {
	if _, factors := rescale(t, 1, func([]*tie.Weight) {}); factors != nil {
		t.Errorf("even costs get the factors %v", factors)
	}
	for name, change := range map[string]func(w []*tie.Weight){
		"a tied source":        func(w []*tie.Weight) { w[0].Tied = w[1:] },
		"a tied reader":        func(w []*tie.Weight) { w[1].Tied = w[:1] },
		"a per-channel source": func(w []*tie.Weight) { w[0].Scheme = w[0].Scheme.Format.PerChannel(1) },
	} {
		if _, factors := rescale(t, 400, change); factors != nil {
			t.Errorf("%s gets the factors %v", name, factors)
		}
	}
}
