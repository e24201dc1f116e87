package ops

import (
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

func TestRandomOperatorsFollowTheirDistributions(t *testing.T) {
	const n = 20000
	quarters := reals(slices.Repeat([]float32{0.25}, n)...)
	odds := reals(float32(math.Inf(-1)), 100, 100+float32(math.Log(3))).Reshaped(1, 3)
	for _, c := range []struct {
		workedCase
		elem            tensor.DType
		mean, deviation float64
	}{
		{worked("RandomNormal", ir.Ints("shape", n), ir.Float("mean", 3), ir.Float("scale", 0.5)), tensor.Float32, 3, 0.5},
		{worked("RandomNormalLike", tensor.Cast(quarters, tensor.Float16)), tensor.Float16, 0, 1},
		{worked("RandomUniform", ir.Ints("shape", 2, n/2), ir.Float("low", -1), ir.Float("high", 2)), tensor.Float32, 0.5, math.Sqrt(0.75)},
		{worked("RandomUniformLike", quarters, ir.Int("dtype", int(tensor.Float64))), tensor.Float64, 0.5, math.Sqrt(1.0 / 12)},
		{worked("Bernoulli", quarters, ir.Int("dtype", int(tensor.Bool))), tensor.Bool, 0.25, math.Sqrt(0.1875)},
		{worked("Multinomial", odds, ir.Int("sample_size", n)), tensor.Int32, 1.75, math.Sqrt(0.1875)},
	} {
		out := c.output(t, 0)
		mean, deviation := stat.MeanStdDev(tensor.Data[float64](tensor.Cast(out, tensor.Float64)), nil)
		if out.Type != c.elem || out.Len() != n || math.Abs(mean-c.mean) > 0.03 || math.Abs(deviation-c.deviation) > 0.03 {
			t.Errorf("%s gives %s with mean %.3f and deviation %.3f", c.op, out, mean, deviation)
		}
	}
}

func TestDrawsDependOnlyOnTheSeed(t *testing.T) {
	draws := func(seed float32) []float32 {
		return worked("RandomNormal", ir.Ints("shape", 4), ir.Float("seed", seed)).output(t, 0).Floats()
	}
	first, other, again := draws(1), draws(2), draws(1)
	if !slices.Equal(first, again) || slices.Equal(first, other) {
		t.Errorf("seeds 1, 2 and 1 give %v, %v and %v", first, other, again)
	}
}
